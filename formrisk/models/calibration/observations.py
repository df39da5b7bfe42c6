"""Reduces the training runs to the small arrays on which the likelihood is evaluated."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from formrisk.core.arrays import Array, Bools, Floats, Ints
from formrisk.core.forming_response import BRIDGING, THINNING, FormingResponse
from formrisk.core.labels import Label, Marks, is_element_name
from formrisk.core.records import record
from formrisk.core.surface import Grid
from formrisk.geometry.neighbourhoods import (
    compute_area_per_mark_mm2,
    compute_neighbourhood_mean,
    compute_patch_radius_mm,
    sample_region,
)
from formrisk.models.calibration.emulator import Emulator, build_emulator
from formrisk.simulation.margins import to_quantity

MAX_CLASSES = 6  # rarer defect types share one further class
MARK_ERROR_FRACTION = 0.5  # the RMS distance of a mark from its defect, in patch radii
# Sampling errors average out over the runs, so a run of a large training set needs fewer nodes.
_AREA_NODE_BUDGET, _AREA_NODE_RANGE = 6144, (192, 512)
_MEASUREMENT_NODE_COUNT = 384
_NODES_PER_MARK = 16
_MAX_MARKS_PER_RUN = 48
# Neighbouring nodes share the solver's error, so a dense measurement counts as this many values.
_MAX_INDEPENDENT_VALUES = 30
_THICKNESS_RATIO_RANGE = (0.6, 1.6)  # of a measured thickness to the simulated one
_MIN_THICKNESS_CORRELATION = 0.3


@record
class TrainingRun:
    response: FormingResponse
    defects: Label | None  # the main output of the binary target
    labels: Mapping[str, Label]  # every output, for its measurements

    @property
    def marks(self) -> Marks:
        return get_marks(self.response.grid, self.defects)


class AreaRows(NamedTuple):
    """A weighted sample of each of C runs' inspected nodes, to integrate the expected number of marks."""

    margins: Any  # (C, M, 2, mechanisms, n)
    expected_marks: Any  # (C, n) if the area that each row represents were defective
    inspected_fraction: Any  # (C,)


class MarkRows(NamedTuple):
    """For each of J marks, a sample of the nodes at which its defect could be."""

    run: Any  # (J,)
    margins: Any  # (J, M, 2, mechanisms, k)
    is_reached: Any  # (J, k)
    classes: Any  # (J, classes) the types that the mark can have
    weight: Any  # (J,)
    area_fraction: Any  # (J,) of the part, that one mark stands for


class MeasurementRows(NamedTuple):
    """Q measured fields of one mechanism's quantity."""

    run: Any  # (Q,)
    margins: Any  # (Q, M, n)
    values: Any  # (Q, n) mm
    value_count: Any  # (Q,) of independent values


class Observations(NamedTuple):
    """Arrays are padded with rows of zero weight, so that folds of similar size share one compilation."""

    emulators: Emulator  # (C, ...)
    setup: Any  # (C,) index into `Parameters.constants`
    run_weight: Any  # (C,)
    areas: AreaRows
    marks: MarkRows
    gaps: MeasurementRows
    thicknesses: MeasurementRows


def get_marks(grid: Grid, label: Label | None) -> Marks:
    """Return the marks of a run. A binary label that was not built from marks is sampled."""
    if label is None:
        return Marks(np.zeros(0, int), (), 0.0)
    if label.marks:
        return label.marks
    nodes = sample_region(grid, np.flatnonzero(label.positive_mask))
    return Marks(nodes, ("",) * len(nodes), 0.0)


def list_classes(runs: Sequence[TrainingRun]) -> list[str]:
    """Return the suffixes of the commonest defect types. A final empty one stands for all others."""
    counts = Counter(suffix for run in runs for suffix in run.marks.suffixes if suffix)
    suffixes = sorted(sorted(counts, key=lambda suffix: (-counts[suffix], suffix))[:MAX_CLASSES])
    return suffixes if 0 < len(counts) <= MAX_CLASSES else [*suffixes, ""]


def find_reference_limit_mm(runs: Sequence[TrainingRun]) -> float:
    """Return the median of the runs' assumed thickness limits, or 0 if the manifest sets them all."""
    limits_mm = [run.response.limits[THINNING] for run in runs if not run.response.is_limit_set[THINNING]]
    return float(np.median(limits_mm)) if limits_mm else 0.0


def build_observations(
    runs: Sequence[TrainingRun], setup_ids: Sequence[int], classes: Sequence[str]
) -> Observations:
    member_count = max(len(run.response.coordinates) for run in runs)
    run_count = _round_up(len(runs))
    area_node_count = int(np.clip(_AREA_NODE_BUDGET // run_count, *_AREA_NODE_RANGE))
    reference_limit_mm = find_reference_limit_mm(runs)
    emulators, setups, areas, marks, gaps, thicknesses = [], [], [], [], [], []
    for index, run in enumerate(runs):
        builder = _RowBuilder(run, index, member_count)
        emulators.append(build_emulator(run.response, member_count, reference_limit_mm))
        setups.append(setup_ids.index(run.response.setup_id))
        areas.append(builder.build_area_rows(area_node_count))
        marks += builder.build_mark_rows(classes)
        gaps += builder.build_gap_rows()
        thicknesses += builder.build_thickness_rows()
    padding = run_count - len(runs)
    no_marks = MarkRows(
        0,
        np.zeros((member_count, *areas[0].margins.shape[1:3], _NODES_PER_MARK)),
        np.zeros(_NODES_PER_MARK),
        np.ones(len(classes)),
        0.0,
        1.0,
    )
    no_values = MeasurementRows(
        0, np.zeros((member_count, _MEASUREMENT_NODE_COUNT)), np.ones(_MEASUREMENT_NODE_COUNT), 0.0
    )
    no_area = AreaRows(0 * areas[0].margins, 0 * areas[0].expected_marks, 0.0)
    return Observations(
        _stack_rows(emulators, emulators[0], run_count),
        np.pad(setups, (0, padding)),
        np.pad(np.ones(len(runs)), (0, padding)),
        _stack_rows(areas, no_area, run_count),
        _stack_rows(marks, no_marks, _round_up(max(len(marks), 8 * run_count))),
        _stack_rows(gaps, no_values, run_count if gaps else 1),
        _stack_rows(thicknesses, no_values, run_count if thicknesses else 1),
    )


def _round_up(count: int) -> int:
    """Return the next of 4, 6, 8, 12, 16, 24, 32 and so on."""
    power = 1 << max(count - 1, 3).bit_length()
    return power * 3 // 4 if 4 <= power * 3 // 4 >= count else power


def _stack_rows(rows: Sequence[Any], padding_row: Any, row_count: int) -> Any:
    padded = [*rows, *[padding_row] * (row_count - len(rows))]
    return type(padding_row)(*(np.array(column) for column in zip(*padded, strict=True)))


def sample_systematically(weights: Floats, count: int) -> Ints:
    """Return `count` indices, each with a frequency that is proportional to its weight."""
    cumulative = np.cumsum(weights, dtype=float)
    return np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])


def sample_mark_nodes(grid: Grid, marks: Marks, node_count: int) -> tuple[Ints, Ints]:
    """Return the indices (J,) of some `marks`, and nodes (J, node_count) where each defect could be."""
    selected = np.unique(sample_systematically(np.ones(len(marks.nodes)), _MAX_MARKS_PER_RUN))
    impulses = np.zeros((len(grid), len(selected)))
    impulses[marks.nodes[selected], np.arange(len(selected))] = 1
    error_mm = max(MARK_ERROR_FRACTION * compute_patch_radius_mm(grid), grid.spacing_mm)
    kernels = np.maximum(compute_neighbourhood_mean(grid, impulses, error_mm), 0) * grid.area[:, None]
    return selected, np.array([sample_systematically(kernel, node_count) for kernel in kernels.T])


def select_measured_gaps(run: TrainingRun) -> tuple[Floats, Bools]:
    """Return the scan's gap (N,) in mm, and the nodes where the softest or stiffest member could differ."""
    response, deviations = run.response, (label.deviation_mm for label in run.labels.values())
    if (deviation_mm := next((values for values in deviations if values is not None), None)) is None:
        return np.zeros(len(response.grid)), np.zeros(len(response.grid), bool)
    can_bridge = response.margins[:, 0, BRIDGING].max(axis=0) > -1
    mask = np.isfinite(deviation_mm) & can_bridge & (np.abs(response.gap_sign) > 0.7)
    return deviation_mm * np.sign(response.gap_sign), mask & response.is_reached


def count_independent_values(grid: Grid, mask: Bools) -> float:
    patch_count = grid.area[mask].sum() / compute_area_per_mark_mm2(grid)
    return float(np.clip(patch_count, 1, _MAX_INDEPENDENT_VALUES))


class _RowBuilder:
    def __init__(self, run: TrainingRun, index: int, member_count: int) -> None:
        self.run, self.index, self.member_count = run, index, member_count
        self.response, self.grid = run.response, run.response.grid
        self.mean_margins = run.response.margins[:, 0].mean(axis=0, dtype=np.float32)

    def _select_margins(self, nodes: Ints) -> Array:
        margins = np.zeros((self.member_count, *self.response.margins.shape[1:3], len(nodes)), np.float32)
        margins[: len(self.response.margins)] = self.response.margins[..., nodes]
        return margins

    def build_area_rows(self, node_count: int) -> AreaRows:
        grid, is_reached = self.grid, self.response.is_reached
        mask = self.run.defects.mask if self.run.defects else np.zeros(len(grid), bool)
        area = grid.area * mask * is_reached
        if grid.sheet:  # A defect of a thin wall is marked once, even if both skins were inspected.
            is_wall = grid.sheet.area < grid.area
            area = area * np.where(is_wall & mask[grid.sheet.opposite_nodes[:, 0]], 0.5, 1)
        # Defects are rare, so the nodes where a mechanism is most severe are sampled most densely.
        quantiles = rankdata(np.where(is_reached, -self.mean_margins, np.inf), axis=1) / len(grid)
        importance = (1 / (0.02 + quantiles)).sum(axis=0)
        weights = area * importance
        if not weights.any():
            return AreaRows(self._select_margins(np.zeros(node_count, int)), np.zeros(node_count), 0.0)
        # Sorting by the dominant mechanism and its severity stratifies the sample.
        order = np.lexsort((quantiles.min(axis=0), quantiles.argmin(axis=0)))
        nodes = order[sample_systematically(weights[order], node_count)]
        row_area = weights.sum() / node_count / importance[nodes]
        return AreaRows(self._select_margins(nodes), row_area / compute_area_per_mark_mm2(grid), 1.0)

    def build_mark_rows(self, classes: Sequence[str]) -> list[MarkRows]:
        marks, grid = self.run.marks, self.grid
        if not len(marks.nodes):
            return []
        selected, mark_nodes = sample_mark_nodes(grid, marks, _NODES_PER_MARK)
        rows = []
        for mark, nodes in zip(selected, mark_nodes, strict=True):
            suffix = marks.suffixes[mark]
            class_name = suffix if suffix in classes else ""
            rows.append(
                MarkRows(
                    self.index,
                    self._select_margins(nodes),
                    self.response.is_reached[nodes],
                    np.array([not suffix or name == class_name for name in classes]),
                    len(marks.nodes) / len(selected),
                    compute_area_per_mark_mm2(grid) / grid.area.sum(),
                )
            )
        return rows

    def build_gap_rows(self) -> list[MeasurementRows]:
        return self._build_measurement_rows(BRIDGING, *select_measured_gaps(self.run))

    def build_thickness_rows(self) -> list[MeasurementRows]:
        """Return the first output in mm whose values resemble the simulated thickness."""
        simulated_mm = to_quantity(np, THINNING, self.mean_margins[THINNING], self.response.limits[THINNING])
        for name, label in sorted(self.run.labels.items()):
            if is_element_name(name):  # the thickness during forming also resembles the final one
                continue
            mask, output = label.mask & self.response.is_reached, label.output
            if output.kind != "continuous" or output.unit != "mm" or output.magnitude or mask.sum() < 3:
                continue
            measured_mm, (low, high) = label.values[mask], _THICKNESS_RATIO_RANGE
            if (
                measured_mm.min() > 0
                and low < np.median(measured_mm / simulated_mm[mask]) < high
                and np.ptp(measured_mm) * np.ptp(simulated_mm[mask]) > 0
                and np.corrcoef(measured_mm, simulated_mm[mask])[0, 1] > _MIN_THICKNESS_CORRELATION
            ):
                return self._build_measurement_rows(THINNING, label.values, mask)
        return []

    def _build_measurement_rows(self, mechanism: int, values: Floats, mask: Array) -> list[MeasurementRows]:
        if not (mask := mask & self.response.is_reached).any():
            return []
        nodes = sample_systematically(self.grid.area * mask, _MEASUREMENT_NODE_COUNT)
        value_count = count_independent_values(self.grid, mask)
        margins = self._select_margins(nodes)[:, 0, mechanism]
        return [MeasurementRows(self.index, margins, values[nodes], value_count)]
