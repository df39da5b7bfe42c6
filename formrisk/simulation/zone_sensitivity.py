"""Linearises a run without footprints around its uniform sheet, so that a layout needs no further solve."""

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.forming_response import BRIDGING, MECHANISMS, OVERHEATING, THINNING
from formrisk.core.zone_heating import ZoneHeating
from formrisk.simulation.heating import compute_zone_anomalies
from formrisk.simulation.margins import LOG_THICKNESS_UNIT, TEMPERATURE_UNIT_K
from formrisk.simulation.recipe import FormingConstants, Oven, Recipe

# The solver's response to a local decrease of 1 in the logarithm of the modulus, by regression over
# random smooth temperature fields on the demo's tools.
_THINNING_PER_STRAIN = 0.45  # of the logarithmic thickness strain
_BRIDGING_MARGINS = -8.0  # where a gap is nearest to its limit


def build_zone_heating(
    recipe: Recipe, constants: FormingConstants, machine_xy: Floats, source_xy: Floats, thickness_mm: Floats
) -> ZoneHeating | None:
    """Return None unless the recipe has several zones and no layout.

    `machine_xy` has the nodes of the flat sheet. `source_xy` and `thickness_mm` are as in `FormingResult`.
    """
    oven = recipe.heating
    if (
        not isinstance(oven, Oven)
        or any(bank.footprints_mm is not None for bank in oven.banks)
        or len(zone_counts := {len(bank.settings) for bank in oven.banks}) != 1
        or zone_counts == {1}
    ):
        return None
    rise_k = max(constants.forming_temperature_c - oven.ambient_temperature_c, 0)
    strain = np.log(recipe.sheet_thickness_mm / thickness_mm)
    log_softening = rise_k / constants.softening_k
    sensitivities = np.zeros((len(MECHANISMS), len(strain)), np.float32)
    sensitivities[THINNING] = (
        _THINNING_PER_STRAIN * np.maximum(strain, 0) / LOG_THICKNESS_UNIT * log_softening
    )
    sensitivities[BRIDGING] = _BRIDGING_MARGINS * log_softening
    sensitivities[OVERHEATING] = rise_k / TEMPERATURE_UNIT_K
    return ZoneHeating(
        compute_zone_anomalies(oven, recipe.sheet_thickness_mm, constants),
        np.array([machine_xy.min(axis=0), machine_xy.max(axis=0)]),
        np.nan_to_num(source_xy).astype(np.float32),
        np.where(np.isfinite(strain), sensitivities, 0),
    )
