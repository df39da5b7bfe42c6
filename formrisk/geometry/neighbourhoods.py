"""Neighbourhood means along the surface."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import SuperLU, splu

from formrisk.core.arrays import Floats, Ints
from formrisk.core.surface import Grid
from formrisk.geometry.sheet import get_sheet_area
from formrisk.geometry.topology import length_graph

SCALE_FRACTIONS = {"fine": 0.03, "medium": 0.1, "coarse": 0.3}  # fractions of the part's size
DIFFUSION_STEP_COUNT = 3  # a single step overweights the centre


def compute_neighbourhood_mean(grid: Grid, values: Floats, radius_mm: float) -> Floats:
    """Return area-weighted means of `values` within about `radius_mm` (RMS), by implicit heat diffusion."""
    area = np.maximum(grid.area, 1e-6 * grid.area.mean())
    length_mm = np.maximum(grid.edge_length_mm, 0.1 * grid.spacing_mm)
    # This equals the cotangent weight on a uniform triangulation, and stays positive on any other.
    conductance = area[grid.edges].sum(axis=1) / (3 * length_mm**2)
    stiffness = laplacian(length_graph(len(grid), grid.edges, conductance))
    system = sparse.diags_array(area) + radius_mm**2 / (4 * DIFFUSION_STEP_COUNT) * stiffness
    factorisation = factorize_matrix(system)
    for _ in range(DIFFUSION_STEP_COUNT):
        values = factorisation.solve(area[:, None] * values)
    return values


def compute_patch_radius_mm(grid: Grid) -> float:
    """Return the radius of the smallest patch that an inspection of this part is expected to notice."""
    return float(SCALE_FRACTIONS["fine"] * np.sqrt(get_sheet_area(grid).sum()))


def compute_area_per_mark_mm2(grid: Grid) -> float:
    """Return the area of defect for which an inspector is expected to place one mark."""
    return float(np.pi * compute_patch_radius_mm(grid) ** 2 / 2)


def sample_region(grid: Grid, nodes: Ints) -> Ints:
    """Return as many of `nodes` as an inspector would mark, evenly spaced in their order."""
    count = int(np.ceil(grid.area[nodes].sum() / compute_area_per_mark_mm2(grid)))
    return nodes[((np.arange(count) + 0.5) * len(nodes) / max(count, 1)).astype(int)]


def factorize_matrix(matrix: sparse.sparray) -> SuperLU:
    """Return the LU factorisation of a symmetric positive definite `matrix`."""
    # With the default `relax`, a grid of 330,000 nodes takes over ten times as long.
    settings = {"diag_pivot_thresh": 0, "relax": 1, "panel_size": 4, "options": {"SymmetricMode": True}}
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", **settings)
