"""Finds the connected patches with the most severe values in a predicted field."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from formrisk.core.arrays import Array, Arrays, Floats, Ints
from formrisk.core.labels import Output
from formrisk.core.output_names import SEED_SUFFIX, build_output_name, get_output_suffix, get_target_name
from formrisk.core.surface import Grid
from formrisk.geometry.sheet import find_patch_peaks, label_patches

MAX_HOTSPOTS = 100
MIN_HOTSPOT_RISK = 0.01  # the minimum default threshold, so that a low-risk part has no hotspots


@dataclass(frozen=True)
class Hotspot:
    """A connected patch of the sheet. The position (mm, CAD frame) and CAD face are those of its peak."""

    rank: int
    x_mm: float
    y_mm: float
    z_mm: float
    cad_face: int
    cad_face_name: str
    area_mm2: float
    peak: float  # a risk; for a continuous output, the value farthest from the part's median
    spread: float | None  # the standard deviation between fits, at the peak
    kind: str  # the most probable defect type or class
    nodes: Ints = field(compare=False, repr=False)  # of the grid, by descending severity: the peak is first


@dataclass(frozen=True)
class SeverityField:
    """A prediction reduced to one scalar per node."""

    severity: Floats  # non-negative; used for ranking
    display_values: Floats  # reported as the value of a peak
    std: Floats | None
    min_threshold: float  # the lower limit of the default threshold


def compute_severity(
    output: Output, values: Array, std: Array | None, area: Floats, reference_values: Array | None = None
) -> SeverityField:
    """Return the severity of each node.

    It is the risk for a binary output, and the probability of any class except the most common for a
    categorical one. For a continuous output it is the absolute deviation from the median of the part, or from
    zero for a magnitude or vector. Vectors use their norm, and time series use the time of the largest
    deviation.

    `reference_values` is another map, whose median or most common class applies. `area` is then its area.
    """
    reference_values = values if reference_values is None else reference_values
    node_indices = np.arange(len(values))
    if output.kind == "binary":
        return SeverityField(values, values, std, MIN_HOTSPOT_RISK)
    if output.kind == "categorical":
        majority_class = int((area @ reference_values).argmax())
        minority_probability = 1 - values[:, majority_class]
        return SeverityField(
            minority_probability,
            minority_probability,
            None if std is None else std[:, majority_class],
            MIN_HOTSPOT_RISK,
        )

    def to_time_series(array: Array) -> Array:
        return (np.linalg.norm(array, axis=-1) if output.components else array).reshape(len(array), -1)

    series = to_time_series(values)
    is_magnitude = output.magnitude or output.components
    deviation = np.abs(series - (0 if is_magnitude else np.median(to_time_series(reference_values), axis=0)))
    peak_indices = node_indices, deviation.argmax(axis=1)
    return SeverityField(
        deviation[peak_indices],
        series[peak_indices],
        None if std is None else to_time_series(std)[peak_indices],
        0,
    )


def classify_nodes(target: str, outputs: Mapping[str, Output], values: Arrays) -> Array:
    """Return the most probable class or defect type of each node."""
    if classes := outputs[target].classes:
        return np.array(classes)[values[target].argmax(axis=1)]
    type_outputs = [
        name for name in values if get_target_name(name) == target != name and outputs[name].kind == "binary"
    ]
    type_outputs = [name for name in type_outputs if name != build_output_name(target, SEED_SUFFIX)]
    if not type_outputs:
        return np.full(len(values[target]), "")
    suffixes = np.array([get_output_suffix(name) for name in type_outputs])
    return suffixes[np.argmax([values[name] for name in type_outputs], axis=0)]


def select_threshold(field: SeverityField, threshold: float | None) -> float:
    """Return `threshold`, or by default half of the peak severity."""
    return float(max(field.severity.max() / 2, field.min_threshold)) if threshold is None else threshold


def find_hotspots(
    grid: Grid, face_names: tuple[str, ...], field: SeverityField, kinds: Array, threshold: float | None
) -> list[Hotspot]:
    """Return the connected patches whose severity is at least `threshold`, by descending peak severity."""
    severity = field.severity
    in_hotspot = (severity >= select_threshold(field, threshold)) & (severity > 0)
    peak_nodes, area_mm2 = find_patch_peaks(grid, in_hotspot, severity)
    patch_labels = label_patches(grid, in_hotspot)
    descending_nodes = np.argsort(-severity, kind="stable")
    return [
        Hotspot(
            rank=rank,
            x_mm=round(float(grid.xyz[node, 0]), 3),
            y_mm=round(float(grid.xyz[node, 1]), 3),
            z_mm=round(float(grid.xyz[node, 2]), 3),
            cad_face=int(grid.cad_face[node]),
            cad_face_name=face_names[grid.cad_face[node]],
            area_mm2=float(area_mm2[rank - 1]),
            peak=float(field.display_values[node]),
            spread=None if field.std is None else float(field.std[node]),
            kind=str(kinds[node]),
            nodes=descending_nodes[patch_labels[descending_nodes] == patch_labels[node]],
        )
        for rank, node in enumerate(peak_nodes[:MAX_HOTSPOTS], 1)
    ]
