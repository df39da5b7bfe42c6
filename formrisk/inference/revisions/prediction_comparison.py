"""Compares two predictions hotspot by hotspot, with the changes of geometry and recipe between them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from formrisk.core.arrays import Bools, Floats, Ints, transform_points
from formrisk.core.errors import InputError
from formrisk.core.inputs import Reading
from formrisk.core.messages import Message
from formrisk.geometry.sheet import compute_affected_area, compute_coverage, label_patches
from formrisk.geometry.topology import lengths
from formrisk.inference.diagnostics.hotspots import classify_nodes, compute_severity
from formrisk.inference.diagnostics.local_shape import LocalShape
from formrisk.inference.prediction import Prediction
from formrisk.inference.revisions.comparison import (
    STATUSES,
    Comparison,
    HotspotChange,
    HotspotState,
    NearestChange,
    Point,
    RecipeChange,
    Status,
)
from formrisk.inference.revisions.design_pair import DesignPair
from formrisk.inference.revisions.hotspot_matching import ABSENT_RATIO, Patch, PatchGroup, match_patches

_TOLERANCE, _MAX_TOLERANCE = 0.1, 0.7  # of a peak or an integral, relative to the larger one
_REGRID_ERROR_NODES = 1.5  # that another grid can add or remove at the peak; it matters for a small hotspot
_ROUNDING_TOLERANCE = 1e-6  # relative, of a process value whose unit was converted


def compare_predictions(before: Prediction, after: Prediction) -> Comparison:
    """Match the hotspots of `after` with those of `before`. Both must be predictions of the same target."""
    return _PredictionPair(before, after, DesignPair(before.design, after.design)).compare()


def attach_comparisons(predictions: Sequence[Prediction]) -> list[Prediction]:
    """Return `predictions`, in which each one after the first has its comparison with the first."""
    first, *others = predictions
    get_design_pair = lru_cache(maxsize=1)(lambda design: DesignPair(first.design, design))
    return [first] + [
        replace(other, comparison=_PredictionPair(first, other, get_design_pair(other.design)).compare())
        for other in others
    ]


class _PredictionPair:
    """Each sequence attribute is indexed by side: 0 is `before`, and 1 is `after`."""

    def __init__(self, before: Prediction, after: Prediction, pair: DesignPair) -> None:
        if (before.target, before.output) != (after.target, after.output):
            raise InputError(Message("revisions.different_targets", before=before.target, after=after.target))
        self.predictions, self.pair = (before, after), pair
        values = [
            prediction.values[before.target][prediction.summary_nodes] for prediction in self.predictions
        ]
        fields = [
            compute_severity(before.output, array, None, before.grid.area, values[0]) for array in values
        ]
        self.display_values = [field.display_values for field in fields]
        # Shrinkage towards the prior adds a floor to every risk.
        self.background = float(min(field.severity.min() for field in fields))
        self.severities = [
            field.severity * (prediction.summary_nodes == np.arange(len(prediction.grid)))
            for field, prediction in zip(fields, self.predictions, strict=True)
        ]
        self.kinds = [
            classify_nodes(before.target, prediction.outputs, prediction.values)
            for prediction in self.predictions
        ]
        self.is_threshold_set = before.is_threshold_set or after.is_threshold_set

    def compare(self) -> Comparison:
        before, after = self.predictions
        patches = [
            Patch(side, hotspot.rank, hotspot.nodes, self._get_height(side, hotspot.nodes))
            for side, prediction in enumerate(self.predictions)
            for hotspot in prediction.hotspots
        ]
        groups = sorted(match_patches(self.pair, patches), key=lambda group: -group.patches[0].height)
        changes = sorted(map(self._compare_group, groups), key=lambda change: STATUSES.index(change.status))
        return Comparison(
            before=before.name,
            after=after.name,
            hotspots=tuple(changes),
            recipe_changes=_list_recipe_changes(before, after),
            changed_fraction=self._compute_coverage([values > 0 for values in self.pair.displacements_mm]),
            max_displacement_mm=float(max(values.max() for values in self.pair.displacements_mm)),
            matched_fraction=self._compute_coverage([nodes >= 0 for nodes in self.pair.counterparts]),
            skin_offset_mm=self.pair.skin_offset_mm,
        )

    def _get_height(self, side: int, nodes: Ints) -> float:
        return max(float(self.severities[side][nodes].max(initial=0)) - self.background, 0.0)

    def _compute_coverage(self, masks: Sequence[Bools]) -> float:
        grids = [prediction.grid for prediction in self.predictions]
        return float(np.mean(list(map(compute_coverage, grids, masks))))

    def _compare_group(self, group: PatchGroup) -> HotspotChange:
        threshold = max(self.predictions[patch.side].hotspot_threshold for patch in group.patches)
        side, node = group.patches[0].side, int(group.patches[0].nodes[0])
        displacement_mm = max(
            float(values[core].max(initial=0))
            for values, core in zip(self.pair.displacements_mm, group.cores, strict=True)
        )
        shapes = dict.fromkeys((0, 1), self.pair.designs[side].probe.measure_node(node))
        if displacement_mm:
            other_probe = self.pair.designs[1 - side].probe
            shapes[1 - side] = other_probe.measure_point(*self.pair.find_corresponding_point(side, node))
        before, after = (self._measure_state(group, index, threshold, shapes[index]) for index in (0, 1))
        return HotspotChange(
            status=self._classify_change(group, before, after, threshold),
            before=before,
            after=after,
            threshold=threshold,
            displacement_mm=displacement_mm,
            nearest_change=None if displacement_mm else self._find_nearest_change(side, node),
        )

    def _measure_state(
        self, group: PatchGroup, side: int, threshold: float, shape: LocalShape
    ) -> HotspotState | None:
        if not len(region := group.regions[side]):
            return None
        grid, severity = self.predictions[side].grid, np.zeros(len(self.severities[side]))
        severity[region] = self.severities[side][region]
        peak_node = region[severity[region].argmax()]
        return HotspotState(
            ranks=tuple(sorted(patch.rank for patch in group.patches if patch.side == side)),
            xyz_mm=_round_point(grid.xyz[peak_node]),
            peak=float(self.display_values[side][peak_node]),
            kind=str(self.kinds[side][peak_node]),
            area_mm2=float(compute_affected_area(grid, (severity >= threshold) & (severity > 0)).sum()),
            integral=float(compute_affected_area(grid, (severity - self.background).clip(0)).sum()),
            shape=shape,
        )

    def _classify_change(
        self, group: PatchGroup, before: HotspotState | None, after: HotspotState | None, threshold: float
    ) -> Status:
        """Return the status from the values in the region alone, so that no other hotspot affects it."""
        if before is None or after is None:
            return "new" if before is None else "gone"
        before_height, after_height = (self._get_height(side, group.regions[side]) for side in (0, 1))
        low_height, high_height = sorted((before_height, after_height))
        integral, tolerance = max(before.integral, after.integral), _TOLERANCE
        if integral and not self.pair.is_same_grid:
            node_count = integral / (high_height * self.pair.spacing_mm**2)
            tolerance = min(tolerance + _REGRID_ERROR_NODES / node_count, _MAX_TOLERANCE)
        is_peak_changed = high_height - low_height > tolerance * high_height
        if self.is_threshold_set:
            is_absent = low_height + self.background < threshold
        else:
            is_absent = low_height < ABSENT_RATIO * high_height
        if is_peak_changed and is_absent:
            return "new" if after_height > before_height else "gone"
        if abs(after.integral - before.integral) > tolerance * integral:
            return "worse" if after.integral > before.integral else "better"
        if is_peak_changed:
            return "worse" if after_height > before_height else "better"
        return "unchanged"

    def _find_nearest_change(self, side: int, node: int) -> NearestChange | None:
        candidates = []
        machine_to_cad = np.linalg.inv(self.predictions[1].cad_to_machine)
        for design, displacement_mm in zip(self.pair.designs, self.pair.displacements_mm, strict=True):
            if (is_changed := displacement_mm > 0).any():
                distances_mm = lengths(design.xyz - self.pair.designs[side].xyz[node])
                nearest = np.where(is_changed, distances_mm, np.inf).argmin()
                labels = label_patches(design.grid, is_changed)
                candidates.append(
                    NearestChange(
                        float(distances_mm[nearest]),
                        _round_point(transform_points(machine_to_cad, design.xyz[[nearest]])[0]),
                        float(displacement_mm[labels == labels[nearest]].max()),
                    )
                )
        return min(candidates, key=lambda change: change.distance_mm, default=None)


def _round_point(xyz: Floats) -> Point:
    x_mm, y_mm, z_mm = (round(float(value), 3) for value in xyz)
    return x_mm, y_mm, z_mm


def _list_recipe_changes(before: Prediction, after: Prediction) -> tuple[RecipeChange, ...]:
    changes = [
        RecipeChange(name, before.recipe.get(name, Reading(None)), after.recipe.get(name, Reading(None)))
        for name in {**before.recipe, **after.recipe}
    ]
    changes.sort(key=_compute_relative_change, reverse=True)
    return tuple(change for change in changes if _compute_relative_change(change) > _ROUNDING_TOLERANCE)


def _compute_relative_change(change: RecipeChange) -> float:
    before, after = change.before.value, change.after.value
    if before == after:
        return 0
    if before is None or after is None or isinstance(before, str) or isinstance(after, str):
        return math.inf
    return abs(after - before) / max(abs(before), abs(after))
