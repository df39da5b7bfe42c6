"""Converts a network's outputs to the units and coordinate frame that a physics residual requires."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from formrisk.core.examples import PreparedResidual
from formrisk.core.residual_contract import Predicted, Residual


class ResidualTensors(NamedTuple):
    """`PreparedResidual` as a pytree of single-precision arrays. Only the operators are padded."""

    operators: Mapping[str, Any]
    conversions: Mapping[str, Any]  # (1, 2)
    rotation: Any  # (1, 3, 3)


def build_residual_tensors(prepared: PreparedResidual) -> ResidualTensors:
    conversions = {parameter: np.array([pair]) for parameter, pair in prepared.conversions.items()}
    tree = ResidualTensors(
        dict(prepared.operators), conversions, prepared.cad_to_machine_rotation[None].astype(float)
    )
    return jax.tree.map(
        lambda array: np.asarray(array, jax.dtypes.canonicalize_dtype(np.asarray(array).dtype)), tree
    )


def compute_residual_cost(
    residual: Residual, outputs: Mapping[str, Any], stds: Mapping[str, Any], physics: ResidualTensors
) -> Any:
    """Return the residual's cost. `outputs` and `stds` are by output, in the target's unit and CAD frame."""
    fields = {}
    for parameter, field_spec in residual.acts_on().items():
        name, (gain, offset) = getattr(residual, parameter), physics.conversions[parameter][0]
        values = gain * outputs[name] + offset
        fields[parameter] = Predicted(
            values @ physics.rotation[0].T if field_spec.vector else values, gain * stds[name]
        )
    return residual.cost(fields, physics.operators)
