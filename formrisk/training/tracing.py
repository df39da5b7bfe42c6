"""Runs networks and losses under JAX for the conformance checks, with minimal compilation time."""

from collections.abc import Callable, Mapping
from functools import partial
from hashlib import sha256
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from formrisk.core.arrays import Array, Arrays
from formrisk.core.examples import Tensors
from formrisk.core.plugin_contracts import Loss, Network
from formrisk.core.residual_contract import Residual
from formrisk.training.residual_tensors import ResidualTensors, compute_residual_cost
from formrisk.training.tensors import pad_rows

_FAST_COMPILE_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
}


class Tracer:
    """Retraces a function on each call, as a new process would, and caches compilation by program text."""

    def __init__(self) -> None:
        self._compiled: dict[bytes, Any] = {}

    def _compile_and_run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        lowered = jax.jit(function).lower(*arguments)
        key = sha256(f"{lowered.in_tree}{lowered.as_text()}".encode()).digest()
        if key not in self._compiled:
            self._compiled[key] = lowered.compile(_FAST_COMPILE_OPTIONS)
        return jax.device_get(self._compiled[key](*arguments))

    def initialize_variables(self, network: Network, tensors: Tensors) -> Mapping[str, Arrays]:
        """Return each variable collection of an untrained network, flattened by path."""
        variables = self._compile_and_run(
            lambda case: network.module().init(jax.random.key(0, impl="unsafe_rbg"), case), tensors
        )
        return {name: flatten_dict(collection, sep="/") for name, collection in variables.items()}

    def compute_weight_shapes(self, network: Network, tensors: Tensors) -> list[tuple[int, ...]]:
        variables = jax.eval_shape(network.module().init, jax.random.key(0), tensors)
        return [leaf.shape for leaf in jax.tree.leaves(variables)]

    def compute_features(self, network: Network, weights: Arrays, tensors: Tensors) -> Array:
        return self._compile_and_run(
            lambda *arguments: _apply_network(network, *arguments), dict(weights), tensors
        )

    def compute_features_and_gradient(
        self, network: Network, weights: Arrays, tensors: Tensors
    ) -> tuple[Array, Arrays]:
        """Return the features, and the gradient of their randomly weighted sum over unpadded samples."""

        def compute_weighted_sum(weights: Arrays, case: Tensors) -> tuple[Any, Any]:
            features = _apply_network(network, weights, case)
            coefficients = np.random.default_rng(0).normal(size=features.shape).astype(np.float32)
            return (features * coefficients * case.mask[:, None]).sum(), features

        gradient, features = self._compile_and_run(
            jax.grad(compute_weighted_sum, has_aux=True), dict(weights), tensors
        )
        return features, gradient

    def compute_loss_and_gradient(
        self, loss: Loss, raw: Array, targets: Array, node_weight: Array
    ) -> tuple[Array, Array]:
        return self._compile_and_run(
            jax.value_and_grad(lambda *arguments: loss(*arguments)), raw, targets, node_weight
        )

    def compute_cost_and_gradient(
        self, residual: Residual, fields: Arrays, stds: Arrays, physics: ResidualTensors
    ) -> tuple[Array, Arrays]:
        return self._compile_and_run(
            jax.value_and_grad(partial(compute_residual_cost, residual)), dict(fields), stds, physics
        )


def _apply_network(network: Network, weights: Arrays, tensors: Tensors) -> Any:
    return network.module().apply({"params": unflatten_dict(dict(weights), sep="/")}, tensors)


def pad_tensors(tensors: Tensors) -> Tensors:
    """Add about 50% more rows to every array that training may pad."""
    padded = jax.tree.map(
        lambda array: pad_rows(array, len(array) * 3 // 2 + len(array[:1])) if array.ndim else array, tensors
    )
    return padded._replace(process=tensors.process)
