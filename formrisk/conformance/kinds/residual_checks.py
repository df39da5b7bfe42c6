"""Conformance checks for residuals. They do not test whether the physical law is correct."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from formrisk.conformance.assertions import (
    Checks,
    is_close,
    require_arguments_unmodified,
    require_condition,
    require_deterministic,
)
from formrisk.conformance.reference_parts import TRAY, build_permutation, load_test_part, permute_nodes
from formrisk.conformance.synthetic_case import build_example_inputs, clear_input_values
from formrisk.core.arrays import Array, Arrays
from formrisk.core.examples import PreparedResidual
from formrisk.core.inputs import Inputs
from formrisk.core.labels import Output
from formrisk.core.messages import Message, Text
from formrisk.core.residual_contract import Residual
from formrisk.core.surface import Design
from formrisk.physics.residual_inputs import (
    find_case_errors,
    find_manifest_errors,
    get_target_times,
    prepare_case,
)
from formrisk.training.residual_tensors import build_residual_tensors
from formrisk.training.tensors import pad_rows
from formrisk.training.tracing import Tracer

TIMES_S = (10.0, 25.0, 40.0)


def build_residual_checks(residual: Residual) -> Checks:
    checker = _ResidualChecker(residual)
    return {
        "declared inputs": checker.check_declared_inputs,
        "missing inputs": checker.check_missing_inputs,
        "operators": checker.check_operators,
        "value": checker.check_value,
        "node permutation": checker.check_permutation,
        "padding": checker.check_padding,
        "finite gradients": checker.check_finite_gradients,
        "weight": checker.check_weight,
        "determinism": lambda: require_deterministic(
            lambda: checker.prepare(load_test_part(TRAY)), "prepare"
        ),
        "arguments untouched": checker.check_arguments_unmodified,
    }


class _ResidualChecker:
    def __init__(self, residual: Residual) -> None:
        self.residual, self.tracer, self.design = residual, Tracer(), load_test_part(TRAY)

    @cached_property
    def outputs(self) -> dict[str, Output]:
        return {
            getattr(self.residual, parameter): Output(
                "continuous",
                declaration.unit,
                times=TIMES_S * declaration.history,
                components=("x", "y", "z") * declaration.vector,
            )
            for parameter, declaration in self.residual.acts_on().items()
        }

    @cached_property
    def prepared(self) -> PreparedResidual:
        return self.prepare(self.design)

    @cached_property
    def fields(self) -> Arrays:
        """Smooth fields that are not a solution of any residual's equation."""
        phase = self.design.grid.xyz @ np.array([0.02, 0.03, 0.04])
        return {
            name: 2
            + np.sin(
                np.add.outer(phase, np.arange(np.prod(output.axes)).reshape(output.axes)), dtype=np.float32
            )
            for name, output in self.outputs.items()
        }

    def prepare(self, design: Design, inputs: Inputs | None = None) -> PreparedResidual:
        return prepare_case(
            self.residual, design, inputs or build_example_inputs(self.design), self.outputs, np.eye(3)
        )

    def compute_cost_and_gradient(
        self, fields: Arrays, prepared: PreparedResidual, residual: Residual | None = None
    ) -> tuple[Array, Arrays]:
        field_stds = {name: np.ones((), np.float32) for name in fields}
        return self.tracer.compute_cost_and_gradient(
            residual or self.residual, fields, field_stds, build_residual_tensors(prepared)
        )

    def find_errors(self, residual: Residual, inputs: Inputs) -> list[Text]:
        times = get_target_times(self.residual, self.outputs)
        return [
            *find_manifest_errors(residual, self.outputs),
            *find_case_errors(residual, inputs, times, False),
        ]

    def check_declared_inputs(self) -> None:
        model_fields = type(self.residual).model_fields
        require_condition(self.residual.acts_on(), Message("conformance_losses.no_targets"))
        for name in (*self.residual.acts_on(), *self.residual.needs()):
            require_condition(
                name in model_fields, Message("conformance_losses.unknown_parameter", parameter=name)
            )
            require_condition(
                model_fields[name].default is None,
                Message("conformance_losses.parameter_has_default", parameter=name),
            )
        errors = self.find_errors(self.residual, build_example_inputs(self.design))
        require_condition(not errors, Message("conformance_losses.incomplete_example", reasons=errors))

    def check_missing_inputs(self) -> None:
        """Check `lacks` as `validate` calls it: with unset parameters, and on cases without inputs."""
        unset_residual = self.residual.model_copy(update=dict.fromkeys(self.residual.needs()))
        for inputs in (Inputs(), clear_input_values(build_example_inputs(self.design))):
            self.find_errors(unset_residual, inputs)
            if not self.find_errors(self.residual, inputs):
                try:
                    is_finite = all(
                        np.isfinite(operator).all()
                        for operator in self.prepare(self.design, inputs).operators.values()
                    )
                except (LookupError, TypeError, AttributeError):
                    is_finite = False
                require_condition(is_finite, Message("conformance_losses.undeclared_input"))

    def check_operators(self) -> None:
        for name, array in self.prepared.operators.items():
            require_condition(
                isinstance(array, np.ndarray) and array.dtype.kind in "fiub" and np.isfinite(array).all(),
                Message("conformance_losses.invalid_operator", operator=name),
            )

    def check_value(self) -> None:
        cost, gradients = self.compute_cost_and_gradient(self.fields, self.prepared)
        require_condition(
            cost > 0 and any(gradient.any() for gradient in gradients.values()),
            Message("conformance_losses.zero_cost", cost=cost),
        )

    def check_permutation(self) -> None:
        order = build_permutation(len(self.design.grid))
        fields = {name: values[order] for name, values in self.fields.items()}
        require_condition(
            is_close(
                self.compute_cost_and_gradient(self.fields, self.prepared)[0],
                self.compute_cost_and_gradient(fields, self.prepare(permute_nodes(order, self.design)))[0],
            ),
            Message("conformance_losses.cost_depends_on_order"),
        )

    def check_padding(self) -> None:
        def pad_array(array: Array) -> Array:
            return pad_rows(array, len(array) * 3 // 2) if array.ndim else array

        node_count, operators = len(self.design.grid), self.prepared.operators
        fields = {name: pad_array(values - 7) + 7 for name, values in self.fields.items()}
        padded = replace(
            self.prepared, operators={name: pad_array(array) for name, array in operators.items()}
        )
        cost, gradients = self.compute_cost_and_gradient(fields, padded)
        require_condition(
            is_close(self.compute_cost_and_gradient(self.fields, self.prepared)[0], cost)
            and not any(gradient[node_count:].any() for gradient in gradients.values()),
            Message("conformance_losses.cost_depends_on_padding"),
        )

    def check_finite_gradients(self) -> None:
        for scale in (0, 1e-12, 100):
            cost, gradients = self.compute_cost_and_gradient(
                {name: scale * values for name, values in self.fields.items()}, self.prepared
            )
            require_condition(
                all(np.isfinite(array).all() for array in (cost, *gradients.values())),
                Message("conformance_losses.non_finite_cost", scale=scale),
            )

    def check_weight(self) -> None:
        reweighted_residual = self.residual.model_copy(update={"weight": self.residual.weight + 1})
        require_condition(
            is_close(
                self.compute_cost_and_gradient(self.fields, self.prepared)[0],
                self.compute_cost_and_gradient(self.fields, self.prepared, reweighted_residual)[0],
            ),
            Message("conformance_losses.weight_applied_twice"),
        )

    def check_arguments_unmodified(self) -> None:
        require_arguments_unmodified(
            self.prepare, "prepare", load_test_part(TRAY), build_example_inputs(self.design)
        )
