"""A network's prediction and loss for one case, as pure functions of its parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from formrisk.core.arrays import Ints
from formrisk.core.errors import Unusable
from formrisk.core.examples import PreparedResidual, Tensors
from formrisk.core.labels import Label
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Loss, Network
from formrisk.core.residual_contract import get_active_residuals
from formrisk.core.samples import Readout
from formrisk.training.heads import (
    OutputHead,
    WithHeads,
    apply_activation,
    compute_raw_outputs,
    standardize_values,
)
from formrisk.training.residual_tensors import ResidualTensors, build_residual_tensors, compute_residual_cost


class GridTensors(NamedTuple):
    """One case's readout and labels. Padded nodes and edges have zero weight."""

    index: Any  # (N, K)
    weight: Any  # (N, K)
    targets: Mapping[str, Any]  # (N, ...) for each output
    node_weight: Mapping[str, Any]  # (N,) for each output: the mask divided by its sum
    edges: Any  # (E, 2) grid neighbours; empty without a smoothness prior
    edge_weight: Any  # (E,)
    physics: tuple[ResidualTensors, ...]  # for each residual among the losses, in their order


def build_grid_tensors(
    readout: Readout,
    labels: Mapping[str, Label],
    edges: Ints | None = None,
    prepared: Sequence[PreparedResidual] = (),
) -> GridTensors:
    edges = np.zeros((0, 2), int) if edges is None else edges
    targets = {}
    for name, label in labels.items():
        dtype = np.int32 if label.output.kind == "categorical" else np.float32
        # Masked values are replaced, because a zero weight times NaN is still NaN.
        targets[name] = label.get_masked_values().astype(dtype)
    return GridTensors(
        index=readout.index.astype(np.int32),
        weight=readout.weight.astype(np.float32),
        targets=targets,
        node_weight={
            name: (label.mask / max(label.mask.sum(), 1)).astype(np.float32) for name, label in labels.items()
        },
        edges=edges.astype(np.int32),
        edge_weight=np.full(len(edges), 1 / max(len(edges), 1), np.float32),
        physics=tuple(map(build_residual_tensors, prepared)),
    )


@dataclass(frozen=True)
class NetworkPredictor:
    """A network with its heads. Equal predictors share their compiled functions."""

    network: Network = field(hash=False)
    heads: tuple[OutputHead, ...]

    @property
    def module(self) -> WithHeads:
        return WithHeads(self.network.module(), sum(head.column_count for head in self.heads))

    def compute_raw(
        self, params: Any, priors: Any, tensors: Tensors, grid: GridTensors
    ) -> dict[str, jax.Array]:
        sample_outputs: Any = self.module.apply({"params": params}, tensors)
        interpolated = (grid.weight[..., None] * sample_outputs[grid.index]).sum(axis=1)
        return compute_raw_outputs(self.heads, interpolated, priors)

    def predict(self, params: Any, priors: Any, tensors: Tensors, grid: GridTensors) -> dict[str, jax.Array]:
        raw = self.compute_raw(params, priors, tensors, grid)
        return {head.name: apply_activation(head, raw[head.name]) for head in self.heads}


@dataclass(frozen=True)
class Objective:
    """The function that training minimises. Equal objectives share their compiled step."""

    predictor: NetworkPredictor
    losses: tuple[Loss, ...] = field(hash=False)
    output_weights: tuple[float, ...]  # one for each head
    smoothness: float

    def __post_init__(self) -> None:
        trained_outputs = {head.name for head in self.predictor.heads}
        for residual in get_active_residuals(self.losses):
            if missing_outputs := sorted(set(residual.get_output_names().values()) - trained_outputs):
                raise Unusable(Message("training.unlabelled_residual_output", output=missing_outputs[0]))

    def __call__(self, params: Any, priors: Any, tensors: Tensors, grid: GridTensors) -> jax.Array:
        outputs = self.predictor.compute_raw(params, priors, tensors, grid)
        total = jnp.zeros(())
        for head, weight in zip(self.predictor.heads, self.output_weights, strict=True):
            raw = standardize_values(head, outputs[head.name], priors)
            targets = standardize_values(head, grid.targets[head.name], priors)
            loss_arguments = raw, targets, grid.node_weight[head.name]
            values_per_node = head.column_count if head.axes else 1
            if head.axes:  # each time step and component counts as a separate node
                loss_arguments = (
                    raw.ravel(),
                    targets.ravel(),
                    jnp.repeat(loss_arguments[2], values_per_node) / values_per_node,
                )
            for loss in self.losses:
                if head.kind in loss.kinds:
                    total += weight * loss.weight * loss(*loss_arguments)
            if self.smoothness:
                values = apply_activation(head, raw).reshape(len(raw), -1)
                squared_differences = jnp.square(values[grid.edges[:, 0]] - values[grid.edges[:, 1]]).sum(
                    axis=1
                )
                total += weight * self.smoothness * (grid.edge_weight @ squared_differences) / values_per_node
        for residual, physics in zip(get_active_residuals(self.losses), grid.physics, strict=True):
            stds = {name: priors[name][1].ravel()[0] for name in residual.get_output_names().values()}
            total += residual.weight * compute_residual_cost(residual, outputs, stds, physics)
        return total
