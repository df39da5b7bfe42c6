"""Conformance checks for losses."""

import numpy as np

from formrisk.conformance.assertions import Checks, is_close, require_condition, require_deterministic
from formrisk.conformance.kinds.residual_checks import build_residual_checks
from formrisk.conformance.reference_parts import build_permutation
from formrisk.conformance.synthetic_outputs import NODE_COUNT, build_raw_prediction, build_truth
from formrisk.core.arrays import Array
from formrisk.core.labels import OutputKind
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Loss
from formrisk.core.residual_contract import Residual
from formrisk.training.tensors import pad_rows
from formrisk.training.tracing import Tracer

MASK = np.arange(NODE_COUNT) % 4 > 0
NODE_WEIGHTS = (MASK / MASK.sum()).astype(np.float32)


def build_checks(loss: Loss) -> Checks:
    if isinstance(loss, Residual):
        return build_residual_checks(loss)
    checker = _LossChecker(loss)
    return {
        "value": checker.check_value,
        "node permutation": checker.check_permutation,
        "padding": checker.check_padding,
        "masked values": checker.check_masked_values,
        "finite gradients": checker.check_finite_gradients,
        "direction": checker.check_direction,
        "weight": checker.check_weight,
        "determinism": lambda: require_deterministic(
            lambda: [checker.compute_loss(*_build_typical_arguments(kind)) for kind in loss.kinds], "__call__"
        ),
    }


def _build_typical_arguments(kind: OutputKind) -> tuple[Array, Array, Array]:
    truth = build_truth(kind)
    return build_raw_prediction(kind, truth, 0.5, noise=1.5), truth, NODE_WEIGHTS


class _LossChecker:
    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self.compute_loss_and_gradient = Tracer().compute_loss_and_gradient

    def compute_loss(self, raw: Array, truth: Array, node_weights: Array) -> Array:
        return self.compute_loss_and_gradient(self.loss, raw, truth, node_weights)[0]

    def check_value(self) -> None:
        for kind in self.loss.kinds:
            value = self.compute_loss(*_build_typical_arguments(kind))
            require_condition(
                np.isfinite(value),
                Message("conformance_losses.non_finite_value", kind=kind, value=value),
            )

    def check_permutation(self) -> None:
        for arguments in map(_build_typical_arguments, self.loss.kinds):
            require_condition(
                is_close(
                    self.compute_loss(*arguments),
                    self.compute_loss(*(array[build_permutation(NODE_COUNT)] for array in arguments)),
                ),
                Message("conformance_losses.depends_on_order"),
            )

    def check_padding(self) -> None:
        for arguments in map(_build_typical_arguments, self.loss.kinds):
            require_condition(
                is_close(
                    self.compute_loss(*arguments),
                    self.compute_loss(*(pad_rows(array, 2 * NODE_COUNT) for array in arguments)),
                ),
                Message("conformance_losses.depends_on_padding"),
            )

    def check_masked_values(self) -> None:
        for raw, truth, node_weights in map(_build_typical_arguments, self.loss.kinds):
            modified_raw, modified_truth = raw.copy(), np.where(MASK, truth, truth[::-1])
            modified_raw[~MASK] = raw[~MASK][::-1] * 3
            value, gradient = self.compute_loss_and_gradient(
                self.loss, modified_raw, modified_truth, node_weights
            )
            require_condition(
                is_close(self.compute_loss(raw, truth, node_weights), value) and not gradient[~MASK].any(),
                Message("conformance_losses.depends_on_masked_nodes"),
            )

    def check_finite_gradients(self) -> None:
        for kind in self.loss.kinds:
            raw, truth, node_weights = _build_typical_arguments(kind)
            zeros = np.zeros_like(truth)
            arguments_by_name = {
                Message("conformance.input_ordinary"): (raw, truth, node_weights),
                Message("conformance.input_unlabelled"): (raw, truth, np.zeros_like(node_weights)),
                Message("conformance.input_zero_truth"): (raw, zeros, node_weights),
                Message("conformance.input_zero_prediction"): (np.zeros_like(raw), zeros, node_weights),
                Message("conformance.input_confident_correct"): (
                    build_raw_prediction(kind, truth, 120),
                    truth,
                    node_weights,
                ),
                Message("conformance.input_confident_wrong"): (
                    build_raw_prediction(kind, truth, -120),
                    truth,
                    node_weights,
                ),
            }
            for name, arguments in arguments_by_name.items():
                require_condition(
                    all(
                        np.isfinite(array).all()
                        for array in self.compute_loss_and_gradient(self.loss, *arguments)
                    ),
                    Message("conformance_losses.non_finite_gradient", input=name),
                )

    def check_direction(self) -> None:
        for kind in self.loss.kinds:
            raw, truth, node_weights = _build_typical_arguments(kind)
            value, gradient = self.compute_loss_and_gradient(self.loss, raw, truth, node_weights)
            require_condition(
                self.compute_loss(build_raw_prediction(kind, truth, 4), truth, node_weights) < value
                and gradient.any(),
                Message("conformance_losses.wrong_direction"),
            )

    def check_weight(self) -> None:
        reweighted_loss = self.loss.model_copy(update={"weight": self.loss.weight + 1})
        for arguments in map(_build_typical_arguments, self.loss.kinds):
            require_condition(
                is_close(
                    self.compute_loss(*arguments),
                    self.compute_loss_and_gradient(reweighted_loss, *arguments)[0],
                ),
                Message("conformance_losses.weight_applied_twice"),
            )
