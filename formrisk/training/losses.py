"""Mask-aware losses. Each is a weighted sum over nodes, so masking a node equals deleting it."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from pydantic import Field, NonNegativeFloat, PositiveFloat

from formrisk.core.labels import OutputKind
from formrisk.core.plugin_contracts import Loss


class BinaryCrossEntropyLoss(Loss):
    """Unweighted binary cross-entropy, which the true probability minimises."""

    kinds: ClassVar[tuple[OutputKind, ...]] = ("binary",)

    def __call__(self, raw: Any, truth: Any, share: Any) -> Any:
        return share @ optax.sigmoid_binary_cross_entropy(raw, truth)


class FocalLoss(Loss):
    """Cross-entropy that down-weights well-classified nodes. Its outputs are not calibrated."""

    kinds: ClassVar[tuple[OutputKind, ...]] = ("binary",)

    gamma: NonNegativeFloat = Field(2.0, description="Exponent that down-weights well-classified nodes.")

    def __call__(self, raw: Any, truth: Any, share: Any) -> Any:
        # Computed in log space, because x**gamma has no finite gradient at x = 0 for gamma < 1.
        modulation = jnp.exp(self.gamma * jax.nn.log_sigmoid(raw * (1 - 2 * truth)))
        return share @ (modulation * optax.sigmoid_binary_cross_entropy(raw, truth))


class DiceLoss(Loss):
    """One minus the soft overlap of predicted and true defect area."""

    kinds: ClassVar[tuple[OutputKind, ...]] = ("binary",)

    smoothing: PositiveFloat = Field(
        0.005,
        description="Area fraction added to numerator and denominator, for parts with no defect.",
    )

    def __call__(self, raw: Any, truth: Any, share: Any) -> Any:
        risk = jax.nn.sigmoid(raw)
        return 1 - (2 * share @ (risk * truth) + self.smoothing) / (share @ (risk + truth) + self.smoothing)


class HuberLoss(Loss):
    """Quadratic for errors below `delta` and linear for larger errors."""

    kinds: ClassVar[tuple[OutputKind, ...]] = ("continuous",)

    delta: PositiveFloat = Field(0.25, description="Quadratic-to-linear threshold, in standard deviations.")

    def __call__(self, raw: Any, truth: Any, share: Any) -> Any:
        return share @ optax.huber_loss(raw, truth, delta=self.delta) / self.delta


class CrossEntropyLoss(Loss):
    """Cross-entropy over classes."""

    kinds: ClassVar[tuple[OutputKind, ...]] = ("categorical",)

    def __call__(self, raw: Any, truth: Any, share: Any) -> Any:
        return share @ optax.softmax_cross_entropy_with_integer_labels(raw, truth)


def error_cost(error: Any, spread: Any, share: Any) -> Any:
    """Return the default Huber loss of `error` (N, ...) / `spread`, with node weights `share` (N,)."""
    values_per_node = error.size // len(error)
    return HuberLoss()(
        error.ravel() / spread, jnp.zeros(error.size), jnp.repeat(share, values_per_node) / values_per_node
    )
