"""Metrics for one case. All scored nodes have equal weight. An undefined score is None, never zero."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from formrisk.core.arrays import Floats
from formrisk.core.examples import Scored
from formrisk.core.labels import OutputKind, is_positive
from formrisk.core.plugin_contracts import Metric
from formrisk.evaluation.statistics.intervals import Bounds

PROBABILITY_CLIP = 1e-7


class BinaryScoreMetric(Metric):
    """Base class for metrics of a binary target that range from 0 (worst) to 1 (best)."""

    kinds: ClassVar[tuple[OutputKind, ...]] = ("binary",)
    higher_is_better: ClassVar[bool] = True
    bounds: ClassVar[Bounds] = (0, 1)


class BinaryErrorMetric(Metric):
    """Base class for error metrics of a binary target, for which 0 is best."""

    kinds: ClassVar[tuple[OutputKind, ...]] = ("binary",)
    higher_is_better: ClassVar[bool] = False
    bounds: ClassVar[Bounds] = (0, None)


class CutoffMetric(Metric):
    """Base class for metrics that first threshold the predicted probabilities."""

    cutoff: float = Field(
        0.5, ge=0, le=1, description="The minimum probability at which a node is predicted as a defect."
    )


class BinaryCrossEntropy(BinaryErrorMetric):
    """The mean log loss, with probabilities clipped to [1e-7, 1 - 1e-7]."""

    def score(self, nodes: Scored) -> float | None:
        # float32 cannot represent 1 - 1e-7.
        risk = np.clip(nodes.prediction.astype(float), PROBABILITY_CLIP, 1 - PROBABILITY_CLIP)
        truth = nodes.truth.astype(float)
        return float(-np.mean(truth * np.log(risk) + (1 - truth) * np.log1p(-risk)))


class Brier(BinaryErrorMetric):
    """The mean squared difference between the predicted probability and the label."""

    bounds: ClassVar[Bounds] = (0, 1)

    def score(self, nodes: Scored) -> float | None:
        return float(np.mean(np.square(_compute_errors(nodes))))


class CalibrationError(BinaryErrorMetric):
    """The expected calibration error: the mean of |predicted - observed frequency| over equal-width bins."""

    bounds: ClassVar[Bounds] = (0, 1)

    bins: int = Field(10, ge=1, le=1000, description="The number of bins between 0 and 1.")

    def score(self, nodes: Scored) -> float | None:
        bin_indices = np.clip((nodes.prediction.astype(float) * self.bins).astype(int), 0, self.bins - 1)
        return float(
            np.abs(np.bincount(bin_indices, weights=_compute_errors(nodes))).sum() / len(bin_indices)
        )


class AveragePrecision(BinaryScoreMetric):
    """The step-wise area under the precision-recall curve. Ties are grouped. Undefined with no positives."""

    def score(self, nodes: Scored) -> float | None:
        positive_risks = np.sort(nodes.prediction[is_positive(nodes.truth)])
        if not len(positive_risks):
            return None
        # The mean, over the positive nodes, of the precision at a cutoff equal to that node's risk.
        true_positive_counts = len(positive_risks) - np.searchsorted(positive_risks, positive_risks)
        predicted_positive_counts = len(nodes.truth) - np.searchsorted(
            np.sort(nodes.prediction), positive_risks
        )
        return float(np.mean(true_positive_counts / predicted_positive_counts))


class RecallAtFalsePositiveRate(BinaryScoreMetric):
    """The highest recall among the cutoffs whose false positive rate is at most `rate`."""

    rate: float = Field(0.05, ge=0, lt=1, description="The maximum false positive rate.")

    def score(self, nodes: Scored) -> float | None:
        is_defect = is_positive(nodes.truth)
        positive_risks, negative_risks = nodes.prediction[is_defect], np.sort(nodes.prediction[~is_defect])
        if not len(positive_risks) or not len(negative_risks):
            return None
        # The 1e-9 compensates for rounding: 0.29 * 100 is less than 29 in floating point.
        max_false_positives = min(int(self.rate * len(negative_risks) + 1e-9), len(negative_risks) - 1)
        return float(np.mean(positive_risks > negative_risks[-1 - max_false_positives]))


class IntersectionOverUnion(BinaryScoreMetric, CutoffMetric):
    """The intersection over union of the predicted and true defect nodes. Undefined if both are empty."""

    def score(self, nodes: Scored) -> float | None:
        is_defect, is_predicted = is_positive(nodes.truth), nodes.prediction >= self.cutoff
        union_count = np.count_nonzero(is_defect | is_predicted)
        return float(np.count_nonzero(is_defect & is_predicted) / union_count) if union_count else None


class Dice(IntersectionOverUnion):
    """The Dice coefficient of the predicted and true defect nodes. Undefined if both are empty."""

    def score(self, nodes: Scored) -> float | None:
        iou = super().score(nodes)
        return None if iou is None else 2 * iou / (1 + iou)


class FieldError(Metric):
    """Base class for errors in the unit of the target. In a time series, each (node, time) counts once."""

    kinds: ClassVar[tuple[OutputKind, ...]] = ("continuous",)
    higher_is_better: ClassVar[bool] = False
    bounds: ClassVar[Bounds] = (0, None)
    takes_times: ClassVar[bool] = True


class MeanAbsoluteError(FieldError):
    """The mean absolute error, in the unit of the target."""

    def score(self, nodes: Scored) -> float | None:
        return float(np.abs(_compute_errors(nodes)).mean())


class RootMeanSquareError(FieldError):
    """The root mean square error, in the unit of the target."""

    def score(self, nodes: Scored) -> float | None:
        return float(np.sqrt(np.mean(np.square(_compute_errors(nodes)))))


class Percentile95Error(FieldError):
    """The 95th percentile of the absolute error, in the unit of the target."""

    def score(self, nodes: Scored) -> float | None:
        return float(np.quantile(np.abs(_compute_errors(nodes)), 0.95))


class HotspotError(FieldError):
    """The mean absolute error at the nodes with the most extreme true values, in the unit of the target."""

    share: float = Field(0.05, gt=0, le=1, description="The fraction of the nodes that forms the hotspot.")
    side: Literal["either", "high", "low"] = Field(
        "either", description="The highest values, the lowest, or those farthest from the part's median."
    )

    def score(self, nodes: Scored) -> float | None:
        truth = nodes.truth.astype(float)
        deviation = truth - np.median(truth, axis=0)
        if self.side == "either":
            deviation = np.abs(deviation)
        elif self.side == "low":
            deviation = -deviation
        # All time steps use one threshold, so that a uniform initial state is not a hotspot.
        is_in_tail = deviation >= np.quantile(deviation, 1 - self.share)
        is_extreme = is_in_tail & (deviation > deviation.min())
        return float(np.abs(_compute_errors(nodes))[is_extreme if is_extreme.any() else is_in_tail].mean())


class FaceAccuracy(Metric):
    """The fraction of CAD faces classified correctly, by the area-weighted mean over each face's nodes."""

    kinds: ClassVar[tuple[OutputKind, ...]] = ("categorical",)
    higher_is_better: ClassVar[bool] = True
    bounds: ClassVar[Bounds] = (0, 1)

    def score(self, nodes: Scored) -> float | None:
        faces, face_indices = np.unique(nodes.cad_face, return_inverse=True)
        predicted_area, true_area = np.zeros((2, len(faces), nodes.prediction.shape[1]))
        np.add.at(predicted_area, face_indices, nodes.prediction * nodes.area[:, None])
        np.add.at(true_area, (face_indices, nodes.truth), nodes.area)
        return float(np.mean(predicted_area.argmax(axis=1) == true_area.argmax(axis=1)))


def _compute_errors(nodes: Scored) -> Floats:
    return np.subtract(nodes.prediction, nodes.truth, dtype=float)
