"""Solve the obstacle problem for a membrane on a height map, with small slopes and no material model."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from formrisk.core.arrays import Bools, Floats
from formrisk.geometry.neighbourhoods import factorize_matrix


def solve_membrane_depths(depth: Floats, inside: Bools, curvatures: Sequence[float]) -> Iterator[Floats]:
    """Yield the membrane's depth for each of the increasing `curvatures` (pressures). Lengths are in cells.

    Where the membrane is free, its Laplacian is minus the curvature. It never exceeds `depth`, and equals
    `depth` where `inside` is False; `inside` must be False on the raster's border. A cell in contact stays in
    contact at higher pressures.
    """
    rows, columns = (sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n)) for n in depth.shape)
    stiffness, obstacle = sparse.kronsum(columns, rows, format="csr"), depth.ravel()
    obstacle_curvature, never_in_contact = stiffness @ obstacle, inside.ravel()
    for curvature in curvatures:
        is_free = never_in_contact
        # The contact boundary moves about one cell per iteration, so this limit is not reached.
        for _ in range(sum(depth.shape)):
            membrane_depth, free_cells = obstacle.copy(), np.flatnonzero(is_free)
            if len(free_cells):
                membrane_depth[free_cells] += factorize_matrix(stiffness[free_cells][:, free_cells]).solve(
                    curvature - obstacle_curvature[free_cells]
                )
            # Active-set update: a cell enters contact if it penetrates the obstacle, and leaves contact if
            # the contact force is tensile.
            previous_free = is_free
            is_free = never_in_contact & np.where(
                is_free, membrane_depth < obstacle, stiffness @ membrane_depth > curvature + 1e-9
            )
            if np.array_equal(previous_free, is_free):
                break
        never_in_contact = is_free
        yield np.minimum(membrane_depth, obstacle).reshape(depth.shape)
