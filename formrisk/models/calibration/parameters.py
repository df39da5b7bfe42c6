"""The unknowns of a calibration. Each has a standard normal prior, and is scaled where it is used."""

from math import prod
from typing import Any, NamedTuple

from formrisk.core.forming_response import CONSTANT_ROLES, MECHANISMS


class Parameters(NamedTuple):
    """Every array can have leading axes, such as one for posterior samples."""

    constants: Any  # (setups, roles)
    limit: Any  # (mechanisms,) the margin at which a node is defective
    patch_limit: Any  # (mechanisms,) the further margin of its neighbourhood at which the patch is noticed
    sharpness: Any  # (mechanisms,) of the transition at the limit
    heat_effect: Any  # (mechanisms,) of the local temperature, beyond what the solver gives
    activity: Any  # (mechanisms,) whether this plant treats the mechanism as a defect
    class_affinity: Any  # (mechanisms, classes) the defect type under which a mechanism is listed
    background: Any  # (classes,) the rate of marks that no mechanism explains
    mark_density: Any  # () marks per area of defect; missing marks lower it
    measurement_gain: Any  # (mechanisms,) from the simulated to the measured gap or thickness
    gauge_exponent: Any  # () of the thickness limit, between the same in mm and proportional to the gauge


def _list_shapes(setup_count: int, class_count: int) -> list[tuple[int, ...]]:
    per_mechanism = (len(MECHANISMS),)
    return [
        (setup_count, len(CONSTANT_ROLES)),
        *[per_mechanism] * 5,
        (len(MECHANISMS), class_count),
        (class_count,),
        (),
        per_mechanism,
        (),
    ]


def count_parameters(setup_count: int, class_count: int) -> int:
    return sum(map(prod, _list_shapes(setup_count, class_count)))


def unpack_parameters(vector: Any, setup_count: int, class_count: int) -> Parameters:
    """Split the last axis of `vector` (..., P)."""
    arrays, start = [], 0
    for shape in _list_shapes(setup_count, class_count):
        arrays.append(vector[..., start : start + prod(shape)].reshape((*vector.shape[:-1], *shape)))
        start += prod(shape)
    return Parameters(*arrays)
