"""Display labels and descriptions of the metrics. A plugin's metric is displayed under its own name."""

from collections.abc import Mapping, Sequence
from typing import Any

Metric = Mapping[str, Any]  # an entry of the resolved manifest

_WORD_LABELS = {"bce": "BCE", "ap": "AP", "iou": "IoU", "mae": "MAE", "rmse": "RMSE", "fpr": "FPR"}
_WORD_LABELS |= {"dice": "Dice", "brier": "Brier", "p95": "P95", "mm": "(mm)"}
_PRIMARY_METRIC_TYPES = ("ap", "mae", "face_accuracy")
_METRIC_TYPES_IN_TARGET_UNIT = ("mae", "rmse", "p95_error", "hotspot_error")
_DESCRIPTIONS = {
    "ap": "Average precision: how well defect nodes are ranked above the other nodes; 1 is perfect. It is "
    "undefined for a part with no defect.",
    "bce": "Binary cross-entropy: the mean loss of the node probabilities. Confident wrong predictions have "
    "the highest loss.",
    "iou": "Intersection over union of the true and predicted defect nodes, at the saved cutoff {cutoff}. "
    "It is undefined if both sets are empty.",
    "dice": "Like IoU at the cutoff {cutoff}, but the intersection is counted twice.",
    "recall_at_fpr": "The fraction of defect nodes detected at a false positive rate of at most {rate}.",
    "brier": "The mean squared difference between the predicted probability and the target.",
    "calibration_error": "The difference between predicted probabilities and observed defect frequencies.",
    "localisation_mm": "The geodesic distance from the node with the highest risk to the nearest defect.",
    "defects_found": "The fraction of a part's separate defects that are detected at the cutoff {cutoff}.",
    "false_alarms": "The number of separate false positive regions of a part, at the cutoff {cutoff}.",
    "mae": "The mean absolute error.",
    "rmse": "The root mean squared error, which gives more weight to large errors.",
    "p95_error": "The 95th percentile of the absolute error over the nodes.",
    "hotspot_error": "The mean absolute error at the nodes where the true value is most extreme.",
    "face_accuracy": "The fraction of CAD faces that are classified correctly.",
}


def format_metric_label(name: str) -> str:
    return " ".join(_WORD_LABELS.get(word, word) for word in name.split("_"))


def describe_metric(metric: Metric) -> dict[str, Any]:
    return {
        **metric,
        "label": format_metric_label(metric["name"]),
        "description": _DESCRIPTIONS.get(metric["type"], "").format_map(metric),
        "in_target_unit": metric["type"] in _METRIC_TYPES_IN_TARGET_UNIT,
    }


def select_primary_metric(metrics: Sequence[Metric], names: Sequence[str]) -> str:
    """Return the metric among `names` that is displayed first for a target."""
    types_by_name = {metric["name"]: metric["type"] for metric in metrics}
    return next((name for name in names if types_by_name.get(name) in _PRIMARY_METRIC_TYPES), names[0])
