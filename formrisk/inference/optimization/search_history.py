"""The trials of a search, and their objective."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from formrisk.core.arrays import Floats

BatchFunction = Callable[[Floats], Floats]  # from points (n, channels) to (n,)

# The median recipe needs no search, so a trial is penalised unless its risk is lower by this margin.
MEDIAN_MARGIN = 0.05
_SHORTFALL_PENALTY, _SHORTFALL_SLOPE = 0.5, 2.0


@dataclass(frozen=True)
class SearchHistory:
    points: Floats  # (n, channels), the start first
    risk: Floats
    penalty: Floats
    median_index: int | None = None  # of the median recipe's trial, if that is not the start

    @property
    def objective(self) -> Floats:
        return self.add_shortfall_penalty(self.risk) + self.penalty

    @property
    def best_index(self) -> int:
        return int(self.objective.argmin())

    def add_shortfall_penalty(self, risk: Floats) -> Floats:
        """Return `risk`, increased where it does not beat the median recipe by `MEDIAN_MARGIN`."""
        if self.median_index is None:
            return risk
        shortfall = risk - self.risk[self.median_index] + MEDIAN_MARGIN
        return risk + np.where(shortfall > 0, _SHORTFALL_PENALTY + _SHORTFALL_SLOPE * shortfall, 0)

    def evaluate_points(
        self, points: Floats, compute_risk: BatchFunction, compute_penalty: BatchFunction
    ) -> "SearchHistory":
        if not len(points):
            return self
        return replace(
            self,
            points=np.vstack([self.points, points]),
            risk=np.concatenate([self.risk, compute_risk(points)]),
            penalty=np.concatenate([self.penalty, compute_penalty(points)]),
        )

    def filter_untried(self, points: Floats, pending_points: list[Floats] | None = None) -> Floats:
        seen = {point.tobytes() for point in [*self.points, *(pending_points or [])]}
        return np.array(
            list({point.tobytes(): point for point in points if point.tobytes() not in seen}.values())
        )
