"""The old_metrics metric."""

from typing import ClassVar

import numpy as np

from formrisk.api import Metric, OutputKind, Scored


class OldMetricsMetric(Metric):
    """The mean risk that is predicted over the true defect area. Undefined on a healthy part."""

    kinds: ClassVar[tuple[OutputKind, ...]] = ("binary",)
    higher_is_better: ClassVar[bool] = True

    def score(self, nodes: Scored) -> float | None:
        defect_mm2 = nodes.area * nodes.truth
        return float(np.average(nodes.prediction, weights=defect_mm2)) if defect_mm2.any() else None
