"""Lists the plausible layouts of a number of heater zones. A manifest can express each of them."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.records import record
from formrisk.intake.process.heater_layout import HeaterLayout

_MAX_ZONE_ASPECT_RATIO = 3.5
_MAX_BAND_COUNT = 12  # of zones in a single row or column, which can be narrower than that ratio allows
_CORNERS = ("top_left", "top_right", "bottom_left", "bottom_right")
_SIDE_PAIRS = (("left", "right"), ("right", "left"), ("top", "bottom"), ("bottom", "top"))
# By the number of strips: their sides in the order of their numbers, and how many can precede the grid.
_STRIP_ORDERS: dict[int, list[tuple[str, ...]]] = {
    0: [()],
    1: [pair[:1] for pair in _SIDE_PAIRS],
    2: list(_SIDE_PAIRS),
    4: [first + second for first, second in product(_SIDE_PAIRS, repeat=2) if first[0] not in second],
}
_LEADING_STRIP_COUNTS = {0: (0,), 1: (0, 1), 2: (0, 1, 2), 4: (0,)}
# The prior weights of the kinds of layout. The arrangements of one kind divide its weight.
_STRIP_COUNT_WEIGHTS = {0: 8.0, 1: 1.0, 2: 3.0, 4: 1.0}
_SHORT_LINE_WEIGHT = 1.0
_ALIGNED_STRIPS_FACTOR = 4
_STRIP_WIDTH_FRACTION = 0.8  # of a zone's shorter side
_ROUNDING_MM = 5

LayoutKeys = dict[str, Any]


@record
class Arrangement:
    """A layout without a size or a position."""

    keys: LayoutKeys  # of `HeaterLayout`
    grid_footprints: Floats  # (Z, 4) for a grid that spans -0.5 to 0.5, with strips that are 1 wide
    log_prior: float
    # Equal for arrangements that differ only in the sides of their strips, which hardly reach the sheet.
    grid_id: int

    def build_footprints(self, centre_mm: Floats, bank_size_mm: Floats) -> Floats:
        """Return the footprints (Z, 4) of a bank whose size includes its strips."""
        grid_centre_mm, grid_size_mm, strip_width_mm = self._fit_bank(centre_mm, bank_size_mm)
        within_grid = np.clip(self.grid_footprints, -0.5, 0.5)
        return np.asarray(
            grid_centre_mm.repeat(2)
            + within_grid * grid_size_mm.repeat(2)
            + (self.grid_footprints - within_grid) * strip_width_mm
        )

    def build_layout_keys(self, centre_mm: Floats, bank_size_mm: Floats) -> LayoutKeys:
        """Return `heaters.layout` for `build_footprints`, with rounded dimensions."""
        grid_centre_mm, grid_size_mm, strip_width_mm = self._fit_bank(centre_mm, bank_size_mm)
        dimensions = {"size_mm": [max(_round_length(size), _ROUNDING_MM) for size in grid_size_mm]}
        dimensions["centre_mm"] = [_round_length(position) for position in grid_centre_mm]
        strips = {"strip_width_mm": max(_round_length(strip_width_mm), 1)} if strip_width_mm else {}
        return self.keys | strips | dimensions

    def _fit_bank(self, centre_mm: Floats, bank_size_mm: Floats) -> tuple[Floats, Floats, float]:
        """Return the grid's centre and size, and the width of a strip, which is 0 if there is none."""
        ranges = self.grid_footprints.reshape(-1, 2, 2)
        low_counts, high_counts = -0.5 - ranges.min(axis=(0, 2)), ranges.max(axis=(0, 2)) - 0.5
        if not (strip_counts := low_counts + high_counts).any():
            return centre_mm, bank_size_mm, 0.0
        line_counts = strip_counts + np.array([self.keys["columns"], self.keys["rows"]])
        width_mm = _STRIP_WIDTH_FRACTION * float((bank_size_mm / line_counts).min())
        return (
            centre_mm + (low_counts - high_counts) * width_mm / 2,
            bank_size_mm - strip_counts * width_mm,
            width_mm,
        )


def _round_length(length_mm: float) -> int:
    return _ROUNDING_MM * round(length_mm / _ROUNDING_MM)


@lru_cache(maxsize=4)
def list_arrangements(zone_count: int, aspect_ratio: float) -> tuple[Arrangement, ...]:
    """Return distinct arrangements for a sheet that is `aspect_ratio` times as long in X as in Y."""
    kinds = [
        (weight, list(_list_grids_with_strips(zone_count, strip_count, aspect_ratio)))
        for strip_count, weight in _STRIP_COUNT_WEIGHTS.items()
    ]
    kinds.append((_SHORT_LINE_WEIGHT, list(_list_grids_with_short_lines(zone_count, aspect_ratio))))
    if not any(shapes for _, shapes in kinds):  # some large counts fit no plausible grid
        kinds = [(1.0, [{"rows": 1, "columns": zone_count}])]
    entries: dict[bytes, tuple[LayoutKeys, Floats, int]] = {}
    weights: list[float] = []
    grid_ids: dict[bytes, int] = {}
    for weight, shapes in kinds:
        for shape, start, serpentine in product(shapes, _CORNERS, (False, True)):
            keys = shape | {"start": start, "serpentine": serpentine}
            strip_width = 1 if keys.keys() & {"strips_before", "strips_after"} else None
            footprints = HeaterLayout(**keys, size_mm=(1, 1), strip_width_mm=strip_width).build_footprints()
            is_strip = (np.abs(footprints) > 1).any(axis=1, keepdims=True)
            grid_id = grid_ids.setdefault(np.where(is_strip, 0, footprints).tobytes(), len(grid_ids))
            entries.setdefault(footprints.tobytes(), (keys, footprints, grid_id))
        factors = [_weigh_strip_order(keys) for keys, *_ in list(entries.values())[len(weights) :]]
        weights += (weight * np.array(factors) / max(sum(factors), 1)).tolist()
    log_priors = np.log(np.array(weights) / sum(weights)).tolist()
    return tuple(
        Arrangement(keys, footprints, log_prior, grid_id)
        for (keys, footprints, grid_id), log_prior in zip(entries.values(), log_priors, strict=True)
    )


def _weigh_strip_order(keys: LayoutKeys) -> int:
    """Return a larger prior factor if the strips are numbered from the same corner as the grid."""
    sides = [*keys.get("strips_before", ()), *keys.get("strips_after", ())]
    return _ALIGNED_STRIPS_FACTOR if len(sides) > 1 and sides[0] in keys["start"] else 1


def _has_plausible_zones(row_count: int, column_count: int, aspect_ratio: float) -> bool:
    return 1 / _MAX_ZONE_ASPECT_RATIO <= aspect_ratio * row_count / column_count <= _MAX_ZONE_ASPECT_RATIO


def _list_grids_with_strips(zone_count: int, strip_count: int, aspect_ratio: float) -> Iterator[LayoutKeys]:
    grid_count = zone_count - strip_count
    for row_count in (count for count in range(1, grid_count + 1) if grid_count % count == 0):
        column_count = grid_count // row_count
        is_banded = min(row_count, column_count) == 1 and not strip_count and zone_count <= _MAX_BAND_COUNT
        if not (is_banded or _has_plausible_zones(row_count, column_count, aspect_ratio)):
            continue
        for order, sides, leading_count in product(
            ("rows", "columns"), _STRIP_ORDERS[strip_count], _LEADING_STRIP_COUNTS[strip_count]
        ):
            strips = {"strips_before": sides[:leading_count], "strips_after": sides[leading_count:]}
            yield {"rows": row_count, "columns": column_count, "order": order} | {
                key: list(key_sides) for key, key_sides in strips.items() if key_sides
            }


def _list_grids_with_short_lines(zone_count: int, aspect_ratio: float) -> Iterator[LayoutKeys]:
    """Yield grids whose first and last row, or column, have fewer zones, such as [2, 3, 3, 3, 2]."""
    for full_count in range(3, zone_count):
        for short_count in sorted({full_count - 1, (full_count + 1) // 2}):
            line_count, remainder = divmod(zone_count - 2 * short_count, full_count)
            if line_count > 0 and not remainder:
                counts = [short_count, *[full_count] * line_count, short_count]
                if _has_plausible_zones(len(counts), full_count, aspect_ratio):
                    yield {"rows": counts}
                if _has_plausible_zones(full_count, len(counts), aspect_ratio):
                    yield {"columns": counts}
