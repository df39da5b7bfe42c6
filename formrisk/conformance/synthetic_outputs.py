"""Synthetic ground truth for each output kind, and predictions that are correct, noisy or wrong."""

import numpy as np

from formrisk.core.arrays import Array
from formrisk.core.labels import OutputKind

NODE_COUNT = 96
CLASSES = ("a", "b", "c")


def build_truth(kind: OutputKind, node_count: int = NODE_COUNT) -> Array:
    values = np.random.default_rng(0).normal(size=node_count)
    if kind == "categorical":
        return np.digitize(values, (-0.5, 0.5)).astype(np.int32)
    return (values > 0.6 if kind == "binary" else values).astype(np.float32)


def build_raw_prediction(kind: OutputKind, truth: Array, confidence: float, noise: float = 0) -> Array:
    """Return logits or values that are correct if `confidence` is positive and wrong if it is negative.

    `noise` is the standard deviation of added Gaussian noise.
    """
    if kind == "continuous":
        raw = truth if confidence > 0 else truth * confidence - 1
    else:
        raw = confidence * (2 * (np.eye(len(CLASSES))[truth] if kind == "categorical" else truth) - 1)
    return (raw + noise * np.random.default_rng(1).normal(size=raw.shape)).astype(np.float32)
