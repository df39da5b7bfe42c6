"""The prediction for one part under one recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from formrisk.core.arrays import Array, Arrays, Floats, Ints, transform_points
from formrisk.core.inputs import Reading
from formrisk.core.labels import Output, reduce_for_display
from formrisk.core.surface import Design, Grid
from formrisk.geometry.sheet import compute_affected_fraction, get_sheet_area
from formrisk.inference.diagnostics.hotspots import Hotspot, compute_severity
from formrisk.inference.diagnostics.trust import TrustReport
from formrisk.inference.explanation.explanation_records import Explanation, Remedy
from formrisk.inference.revisions.comparison import Comparison

MAX_RELATIVE_MATCH_DISTANCE = 0.05


@dataclass(frozen=True, eq=False)
class Prediction:
    """A prediction. Indexing, as in `prediction["defect"]`, returns the arrays of prediction.npz."""

    name: str
    grid: Grid  # in the CAD frame
    cad_to_machine: Floats
    outputs: Mapping[str, Output]
    values: Arrays
    spread: Arrays  # the standard deviation among fits, where there are several
    uncalibrated: Arrays  # where the calibration was fitted on the bundle's held-out predictions
    hotspots: Sequence[Hotspot]
    trust: TrustReport
    summary_nodes: Ints  # (N,) whose value counts for each node; on a thin solid, those of the labelled skin
    design: Design  # in the machine frame
    recipe: Mapping[str, Reading]  # the process channels that the model uses
    hotspot_threshold: float  # the minimum severity inside a hotspot
    is_threshold_set: bool  # false if the threshold is relative to this map's peak
    explanation: Explanation | None = None  # set by `predict`, and not by `optimize`
    comparison: Comparison | None = None  # with the first scenario of the same call

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    @property
    def arrays(self) -> dict[str, Array]:
        derived = {f"{name}_spread": array for name, array in self.spread.items()}
        derived |= {f"{name}_uncalibrated": array for name, array in self.uncalibrated.items()}
        # If a target has the same name as a derived array, the target takes precedence.
        return {"xyz": self.grid.xyz, **self.values} | {
            name: array for name, array in derived.items() if name not in self.values
        }

    @property
    def remedies(self) -> Sequence[Remedy]:
        """The changes that reduce a hotspot. The first reduces the whole part's expected defect area most."""
        return self.explanation.search.remedies if self.explanation else ()

    @property
    def target(self) -> str:
        return self.trust.basis.target

    @property
    def output(self) -> Output:
        return self.outputs[self.target]

    @property
    def field(self) -> Floats:
        """The target, reduced to one scalar per node."""
        values, output = self.values[self.target], self.output
        if output.kind == "categorical":
            return compute_severity(output, values, None, self.grid.area).display_values
        return reduce_for_display(values, bool(output.times), bool(output.components))

    @property
    def figures(self) -> dict[str, float]:
        """Summary statistics of the whole part. Scenarios are compared by the first entry."""
        field, area = self.field[self.summary_nodes], get_sheet_area(self.grid)
        if self.output.kind == "continuous":
            mean = float(np.average(field, weights=area))
            return {"mean": mean, "min": float(field.min()), "max": float(field.max())}
        fraction = compute_affected_fraction(self.grid, field)
        return {
            "expected_area_percent": 100 * fraction,
            "expected_area_mm2": fraction * float(area.sum()),
            "peak_risk": float(field.max()),
        }

    def compute_change_from(self, other: "Prediction") -> Floats:
        """Return this field minus the field of `other` at its nearest node in the machine frame.

        The result is NaN where `other` has no node nearby.
        """
        size_mm = float(np.sqrt(self.grid.area.sum()))

        def compute_match_coordinates(prediction: Prediction) -> Floats:
            # Including the normal separates the two sides of a thin wall.
            normal = prediction.grid.normal @ prediction.cad_to_machine[:3, :3].T
            return np.hstack(
                [
                    transform_points(prediction.cad_to_machine, prediction.grid.xyz),
                    normal * self.grid.spacing_mm,
                ]
            )

        distance_mm, nearest = KDTree(compute_match_coordinates(other)).query(compute_match_coordinates(self))
        is_near = distance_mm <= max(MAX_RELATIVE_MATCH_DISTANCE * size_mm, 2 * self.grid.spacing_mm)
        return np.where(is_near, self.field - other.field[nearest], np.nan).astype(np.float32)
