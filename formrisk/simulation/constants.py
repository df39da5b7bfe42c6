"""Combines the constants that a manifest sets with the defaults of its material."""

from collections.abc import Collection

from formrisk.core.forming_constants import get_constant_defaults, get_constant_definitions
from formrisk.core.forming_response import ConstantPrior
from formrisk.core.forming_settings import Forming
from formrisk.core.records import record
from formrisk.simulation.assumptions import Assumption
from formrisk.simulation.recipe import FormingConstants

# The other constants act on the result only through these.
_ENSEMBLE_CONSTANTS = (
    *("shear_modulus_mpa", "softening_k", "heater_distance_mm", "edge_loss", "hardening", "friction"),
)
_ENSEMBLE_NODE_FRACTION = 0.4
_MIN_ENSEMBLE_NODES = 1000


@record
class ResolvedConstants:
    constants: FormingConstants
    assumptions: tuple[Assumption, ...]


def resolve_constants(forming: Forming) -> ResolvedConstants:
    """Return every constant, and one assumption for each that `forming.constants` does not set."""
    defaults, definitions = get_constant_defaults(forming.base_material), get_constant_definitions()
    assumptions = tuple(
        Assumption(
            f"constants.{name}", default.value, definitions[name].unit, default.basis, default.plausible_range
        )
        for name, default in defaults.items()
        if name not in forming.constants
    )
    return ResolvedConstants(FormingConstants(**forming.get_constant_values()), assumptions)


def list_calibration_priors(
    forming: Forming, heat_name: str, unused_names: Collection[str] = ()
) -> tuple[ConstantPrior, ...]:
    """Return the priors in the order of `CONSTANT_ROLES`. `heat_name` names the one that scales the heating.

    A constant is fixed if `forming.constants` sets it, or if it is one of `unused_names`.
    """
    values, defaults = forming.get_constant_values(), get_constant_defaults(forming.base_material)
    return tuple(
        ConstantPrior(name, values[name], values[name], values[name])
        if name in forming.constants or name in unused_names
        else ConstantPrior(
            name, values[name], *defaults[name].plausible_range, get_constant_definitions()[name].scale
        )
        for name in (*_ENSEMBLE_CONSTANTS, heat_name)
    )


def get_ensemble_node_count(forming: Forming) -> int:
    """Return the sheet's node count in an ensemble. Calibration absorbs the bias of this coarser mesh."""
    return max(round(_ENSEMBLE_NODE_FRACTION * forming.nodes), min(forming.nodes, _MIN_ENSEMBLE_NODES))
