"""The simulated plant's heater banks and recipes, and the resulting sheet temperature."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from formrisk.core.arrays import Floats

ROOM_C = 22.0
# Each zone's x_min, x_max, y_min, y_max: five columns by three rows, then a strip along each long side.
ZONES_MM = np.array(
    [
        *((x, x + 110, y, y + 110) for y in (-165, -55, 55) for x in range(-275, 275, 110)),
        (-275, 275, -235, -165),
        (-275, 275, 165, 235),
    ],
    float,
)
# The temperature at which each invented grade has the reference stiffness.
FORMING_C = {"ABS-G1": 160.0, "ABS-HT": 164.0}
_UPPER_BLUR_MM, _LOWER_BLUR_MM = 28.0, 45.0  # the lower bank is further away, to allow for sheet sag


@dataclass(frozen=True)
class FormingRecipe:
    """The process conditions of one run."""

    upper_c: Floats  # (17,)
    lower_c: Floats  # (17,)
    heating_s: float
    vacuum_kpa: float
    sheet_mm: float
    grade: str
    humidity_percent: float  # recorded, but has no effect on the simulation


def sample_recipe(rng: np.random.Generator, hot_zone_count: int, cold_zone_count: int) -> FormingRecipe:
    """Return the standard recipe with random noise, and with some zones over the part too hot or too cold."""
    offset_c = np.zeros(len(ZONES_MM))
    offset_zones = rng.permutation(15)[: hot_zone_count + cold_zone_count]
    offset_c[offset_zones] = rng.uniform(45, 80, len(offset_zones)) * np.repeat(
        [1, -1], [hot_zone_count, cold_zone_count]
    )
    return FormingRecipe(
        upper_c=np.round(340 + offset_c + rng.normal(0, 5, len(offset_c))),
        lower_c=np.round(
            300 + offset_c * rng.uniform(0.5, 1, len(offset_c)) + rng.normal(0, 5, len(offset_c))
        ),
        heating_s=round(rng.normal(60, 0.7), 1),
        vacuum_kpa=round(rng.normal(80, 3), 1),
        sheet_mm=round(rng.normal(3, 0.03), 2),
        grade=str(rng.choice(list(FORMING_C))),
        humidity_percent=round(rng.uniform(30, 65)),
    )


def compute_sheet_temperature_c(recipe: FormingRecipe, xy: Floats) -> Floats:
    """Return the sheet temperature at `xy`.

    It is a first-order response to the heater temperatures, weighted by view factor. The time constant is
    proportional to the sheet thickness.
    """
    heater_c = (
        _compute_view_factors(xy, _UPPER_BLUR_MM) @ recipe.upper_c
        + _compute_view_factors(xy, _LOWER_BLUR_MM) @ recipe.lower_c
    ) / 2
    return ROOM_C + (heater_c - ROOM_C) * -np.expm1(-recipe.heating_s / (31.5 * recipe.sheet_mm))


def _compute_view_factors(xy: Floats, blur_mm: float) -> Floats:
    """Return the normalised view factor (n, 17) from each point to each zone."""
    cdf = ndtr((ZONES_MM - xy[:, None, [0, 0, 1, 1]]) / blur_mm)
    weight = (cdf[..., 1] - cdf[..., 0]) * (cdf[..., 3] - cdf[..., 2])
    return weight / weight.sum(axis=1, keepdims=True)
