"""Deliberately defective models that the quality and robustness checks must detect."""

from typing import ClassVar

import flax.linen as nn
import jax
import numpy as np

from formrisk.api import Estimator, Network


class IndexDependentEstimator(Estimator):
    """Predicts a risk that depends on the sample index, so it is not permutation equivariant."""

    kinds: ClassVar = ("graph",)

    def fit(self, examples, labels, seed):
        return {"highest": np.array([0.5])}

    def predict(self, state, example, outputs):
        risk = example.samples.readout(np.linspace(0, state["highest"][0], len(example.samples)))
        return dict.fromkeys(outputs, risk)


class _Detached(nn.Module):
    @nn.compact
    def __call__(self, case):
        return jax.lax.stop_gradient(nn.Dense(4)(case.features))


class ZeroGradientNetwork(Network):
    kinds: ClassVar = ("graph",)

    def module(self):
        return _Detached()
