from typing import ClassVar

import jax.numpy as jnp
import numpy as np

from formrisk.api import Acts, Loss, Need, Quantity, Residual
from tests.conformance.faulty import expect_check_failure


class ValidPlugin(Loss):
    kinds: ClassVar = ("continuous",)

    def __call__(self, raw, truth, share):
        return self.reduce_to_scalar((raw - truth) ** 2, share)

    def reduce_to_scalar(self, squared_errors, node_weights):
        return node_weights @ squared_errors


@expect_check_failure("value", "conformance_losses.non_finite_value", kind="continuous")
class LogOfNegativeValues(ValidPlugin):
    def __call__(self, raw, truth, share):
        return share @ jnp.log(raw)


@expect_check_failure("node permutation", "conformance_losses.depends_on_order")
class SmoothsByIndex(ValidPlugin):
    def reduce_to_scalar(self, squared_errors, node_weights):
        return node_weights @ squared_errors + node_weights[1:] @ jnp.diff(squared_errors) ** 2


@expect_check_failure("padding", "conformance_losses.depends_on_padding")
class AveragesOverPadding(ValidPlugin):
    def reduce_to_scalar(self, squared_errors, node_weights):
        return (node_weights * squared_errors).mean()


@expect_check_failure("masked values", "conformance_losses.depends_on_masked_nodes")
class IgnoresMask(ValidPlugin):
    def reduce_to_scalar(self, squared_errors, node_weights):
        return squared_errors.sum()


@expect_check_failure("finite gradients", "conformance_losses.non_finite_gradient")
class SquareRootAtZero(ValidPlugin):
    def reduce_to_scalar(self, squared_errors, node_weights):
        return jnp.sqrt(node_weights @ squared_errors)


@expect_check_failure("direction", "conformance_losses.wrong_direction")
class WrongSign(ValidPlugin):
    def reduce_to_scalar(self, squared_errors, node_weights):
        return -node_weights @ squared_errors


@expect_check_failure("weight", "conformance_losses.weight_applied_twice")
class AppliesWeight(ValidPlugin):
    def reduce_to_scalar(self, squared_errors, node_weights):
        return self.weight * node_weights @ squared_errors


@expect_check_failure("determinism", "conformance.not_deterministic")
class UnseededNoise(ValidPlugin):
    def reduce_to_scalar(self, squared_errors, node_weights):
        return node_weights @ squared_errors + np.random.default_rng().random()


class ValidResidual(Residual):
    example: ClassVar = {"temperature": "heat", "level_c": 3}

    temperature: str | None = None
    level_c: Quantity = None

    def acts_on(self):
        return {"temperature": Acts("°C")}

    def needs(self):
        return {"level_c": Need("°C")}

    def prepare(self, design, given):
        return {"area_fraction": design.grid.area / design.grid.area.sum(), "level": given.values["level_c"]}

    def cost(self, fields, operators):
        return self.reduce_to_scalar(fields["temperature"].values, operators)

    def reduce_to_scalar(self, values, operators):
        return operators["area_fraction"] @ (values - operators["level"]) ** 2


@expect_check_failure("declared inputs", "conformance_losses.parameter_has_default", parameter="level_c")
class ParameterWithDefault(ValidResidual):
    level_c: Quantity = 20


@expect_check_failure("missing inputs", "conformance_losses.undeclared_input")
class ReadsUndeclaredInput(ValidResidual):
    def prepare(self, design, given):
        return super().prepare(design, given) | {"time": given.inputs.heaters["upper"].history_s}


@expect_check_failure("operators", "conformance_losses.invalid_operator", operator="infinite")
class InfiniteOperator(ValidResidual):
    def prepare(self, design, given):
        return super().prepare(design, given) | {"infinite": np.full(1, np.inf)}


@expect_check_failure("value", "conformance_losses.zero_cost", cost=0)
class ZeroCost(ValidResidual):
    def reduce_to_scalar(self, values, operators):
        return 0 * values.sum()


@expect_check_failure("node permutation", "conformance_losses.cost_depends_on_order")
class DifferencesByIndex(ValidResidual):
    def reduce_to_scalar(self, values, operators):
        return operators["area_fraction"][1:] @ jnp.diff(values) ** 2


@expect_check_failure("padding", "conformance_losses.cost_depends_on_padding")
class ResidualAveragesOverPadding(ValidResidual):
    def reduce_to_scalar(self, values, operators):
        return jnp.mean(values**2)


@expect_check_failure("finite gradients", "conformance_losses.non_finite_cost", scale=0)
class ResidualSquareRootAtZero(ValidResidual):
    def reduce_to_scalar(self, values, operators):
        return jnp.sqrt(operators["area_fraction"] @ values**2)


@expect_check_failure("weight", "conformance_losses.weight_applied_twice")
class ResidualAppliesWeight(ValidResidual):
    def reduce_to_scalar(self, values, operators):
        return self.weight * super().reduce_to_scalar(values, operators)


@expect_check_failure("determinism", "conformance.not_deterministic", calls=["prepare()"])
class RandomOperator(ValidResidual):
    def prepare(self, design, given):
        return super().prepare(design, given) | {"noise": np.random.default_rng().random(1)}


@expect_check_failure("arguments untouched", "conformance.arguments_modified", method="prepare")
class ModifiesGrid(ValidResidual):
    def prepare(self, design, given):
        design.grid.area[:] *= 2
        return super().prepare(design, given)
