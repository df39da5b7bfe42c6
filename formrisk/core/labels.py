"""Target outputs and their ground-truth labels on the grid."""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, Literal

import numpy as np

from formrisk.core.arrays import Array, Arrays, Bools, Floats, Ints
from formrisk.core.messages import Text
from formrisk.core.records import record, value_record

OutputKind = Literal["binary", "continuous", "categorical"]


def is_positive(values: Array) -> Bools:
    """Return where binary label values mark a defect."""
    return values >= 0.5


@value_record
class Output:
    """One predicted quantity. A target named `defect` has the outputs `defect` and `defect.<suffix>`."""

    kind: OutputKind
    unit: str = ""
    classes: tuple[str, ...] = ()  # sorted; categorical values index into it
    magnitude: bool = False  # whether it is the main output's magnitude, and so at least its absolute value
    times: tuple[float, ...] = ()  # seconds, increasing: a continuous output that is a time series
    components: tuple[str, ...] = ()  # ("x", "y", "z"): a continuous output that is a vector in the CAD frame

    @property
    def axes(self) -> tuple[int, ...]:
        """The shape of one node's label: (), (T,), (3,) or (T, 3)."""
        return tuple(len(axis) for axis in (self.times, self.components) if axis)

    @property
    def predicted_axes(self) -> tuple[int, ...]:
        """The shape of one node's prediction."""
        return (len(self.classes),) if self.kind == "categorical" else self.axes


@record
class Marks:
    """Points that an inspector placed on or near defects. A measured outline counts as several points."""

    nodes: Ints  # (J,)
    suffixes: tuple[str, ...]  # (J,) of the output for each mark's type; empty if it has none
    radius_mm: float  # by which a point was dilated to give the label; 0 if no mark was


@record
class Label:
    """The ground truth of one output for one case, on the N grid nodes."""

    output: Output
    values: Array  # (N, *output.axes) float32, 0 or 1 when binary; int32 when categorical. 0 outside the mask
    mask: Bools  # (N,) the nodes that are trained on and scored
    # The evidence from which a main output was built, for models that describe how it arises.
    marks: Marks | None = None
    deviation_mm: Floats | None = None  # (N,) of the scan, along the normal; NaN where it was not observed

    @property
    def positive_mask(self) -> Bools:
        """(N,) the scored nodes that a binary label marks as defective."""
        return self.mask & is_positive(self.values)

    def get_masked_values(self) -> Array:
        """Return `values` with zeros outside `mask`."""
        return np.where(self.mask.reshape(-1, *[1] * (self.values.ndim - 1)), self.values, 0)


@record
class Labels:
    """The labels that one target builds for one case."""

    by_suffix: Mapping[str, Label]  # the main output has the suffix ""
    source: Text  # a description, such as "points dilated by 20 mm along the surface"
    grade: Literal["synthetic", "weak", "reviewed"]
    details: Mapping[str, Any] = field(default_factory=dict)  # plain JSON values, such as snap distances


def to_scalar_outputs(outputs: Mapping[str, Output]) -> dict[str, Output]:
    """Split each time series or vector output into one scalar output per element, as in `temperature[3]`."""
    return {
        element_name: replace(output, times=(), components=())
        for name, output in outputs.items()
        for element_name in _build_element_names(name, output)
    }


def to_scalar_labels(labels: Mapping[str, Label]) -> dict[str, Label]:
    """Split `labels` to match the outputs of `to_scalar_outputs`."""
    return {
        element_name: replace(label, output=output, values=values)
        for name, label in labels.items()
        for (element_name, output), values in zip(
            to_scalar_outputs({name: label.output}).items(),
            label.values.reshape(len(label.mask), -1).T,
            strict=True,
        )
    }


def join_scalar_predictions(values: Arrays, outputs: Mapping[str, Output]) -> dict[str, Array]:
    """Invert `to_scalar_outputs` for predictions, omitting outputs that are incomplete in `values`."""
    predictions = {}
    for name, output in outputs.items():
        if all(element_name in values for element_name in _build_element_names(name, output)):
            elements = [values[element_name] for element_name in _build_element_names(name, output)]
            predictions[name] = (
                np.stack(elements, axis=-1).reshape(-1, *output.axes) if output.axes else elements[0]
            )
    return predictions


def reduce_for_display(values: Array, has_times: bool, has_components: bool) -> Array:
    """Return one scalar per node for a colour map: the last time step, and the norm of a vector."""
    values = values[:, -1] if has_times else values
    return np.linalg.norm(values, axis=-1) if has_components else values


def is_element_name(name: str) -> bool:
    """Return whether `name` is that of one element of a time series or a vector: see `to_scalar_outputs`."""
    return name.endswith("]")


def _build_element_names(name: str, output: Output) -> list[str]:
    return [f"{name}[{i}]" for i in range(int(np.prod(output.axes)))] if output.axes else [name]
