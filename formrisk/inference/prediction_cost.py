"""Reduces a predicted field to one number to minimise."""

from typing import Literal

import numpy as np

from formrisk.core.arrays import Array, Arrays, Ints
from formrisk.core.labels import Output
from formrisk.core.records import record
from formrisk.core.surface import Grid
from formrisk.geometry.sheet import SheetGrid, compute_affected_fraction, get_sheet_area

OptimizationGoal = Literal["lower", "higher", "zero"]
WORST_AREA_FRACTION = 0.05


def compute_prediction_cost(output: Output, values: Array, grid: SheetGrid, goal: str) -> float:
    """Return the cost to minimise.

    It is the expected defective fraction of the sheet for a binary output. For a continuous output it is
    the mean over the worst `WORST_AREA_FRACTION` of the area.
    """
    if output.kind == "binary":
        return compute_affected_fraction(grid, values)
    area = get_sheet_area(grid)
    scalars = np.linalg.norm(values, axis=-1) if output.components else values
    costs = {"lower": scalars, "higher": -scalars, "zero": np.abs(scalars)}[goal]
    node_costs = costs.reshape(len(area), -1).max(axis=1)
    order = np.argsort(-node_costs, kind="stable")
    worst_nodes = order[: np.searchsorted(np.cumsum(area[order]), WORST_AREA_FRACTION * area.sum()) + 1]
    return float(np.average(node_costs[worst_nodes], weights=area[worst_nodes]))


@record
class PredictionCost:
    target: str
    output: Output
    summary_nodes: Ints  # as in `Prediction`
    goal: str = "lower"

    def compute_cost(self, values: Arrays, grid: Grid) -> float:
        """Return the cost of `values`, which has the predicted field of each output."""
        return compute_prediction_cost(self.output, values[self.target][self.summary_nodes], grid, self.goal)
