"""The old_losses loss."""

from typing import ClassVar

import jax
from jax import Array
from pydantic import Field

from formrisk.api import Loss, OutputKind


class OldLossesLoss(Loss):
    """Cross-entropy in which a missed defect costs more than a false alarm."""

    kinds: ClassVar[tuple[OutputKind, ...]] = ("binary",)

    miss_cost: float = Field(3.0, gt=0, description="The cost of a miss, when a false alarm costs one.")

    def __call__(self, raw: Array, truth: Array, share: Array) -> Array:
        misses, alarms = truth * jax.nn.softplus(-raw), (1 - truth) * jax.nn.softplus(raw)
        return share @ (self.miss_cost * misses + alarms)  # `share` is zero on masked and padded nodes
