"""The Laplacian's eigenpairs and tangent gradients on a graph of surface samples."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from formrisk.core.arrays import Floats, Ints, unit_vectors
from formrisk.core.records import record

_MAX_DENSE_NODE_COUNT = 400  # The dense solver is faster up to this size.
# On a symmetric part, Lanczos iteration can miss repeated eigenvalues among the last that are requested.
_EXTRA_EIGENPAIR_COUNT = 16
_REFERENCE_DIRECTION = np.array([0.267, 0.535, 0.802])  # Unlikely to be parallel to a CAD face.


@record
class Spectrum:
    """The lowest eigenpairs, padded with zero columns if the graph has fewer than requested."""

    values: Floats  # (k,) ascending
    vectors: Floats  # (n, k) orthonormal under the mass


def build_stiffness_matrix(xyz: Floats, mass: Floats, edges: Ints, faces: Ints) -> sparse.csr_array:
    """Return the cotangent Laplacian on the directed `edges`, positive semi-definite for any triangles.

    Weights are clamped to at least 1e-3. An edge in no triangle gets the weight that it would have in a
    lattice of equilateral triangles.
    """
    node_count = len(xyz)
    apex, left, right = (np.roll(faces, shift, axis=1).ravel() for shift in range(3))
    a, b = xyz[left] - xyz[apex], xyz[right] - xyz[apex]
    min_cross_norm = 1e-2 * (a * a + b * b).sum(axis=1) + 1e-30
    half_cotangent = (
        (a * b).sum(axis=1) / np.maximum(np.linalg.norm(np.cross(a, b), axis=1), min_cross_norm) / 2
    )

    def sum_on_edges(values: Floats) -> Floats:
        directed = sparse.csr_array((values, (left, right)), shape=(node_count, node_count))
        return (directed + directed.T)[edges[:, 0], edges[:, 1]] if len(edges) else np.zeros(0)

    squared_length = (np.diff(xyz[edges], axis=1)[:, 0] ** 2).sum(axis=1)
    lattice_weight = np.minimum(mass[edges].sum(axis=1) / (3 * squared_length + 1e-30), 10)
    weight = np.where(sum_on_edges(np.ones(len(apex))) > 0, sum_on_edges(half_cotangent), lattice_weight)
    adjacency = sparse.csr_array((np.maximum(weight, 1e-3), tuple(edges.T)), shape=(node_count, node_count))
    return sparse.csr_array(sparse.diags_array(adjacency.sum(axis=1)) - adjacency)


def compute_lowest_eigenpairs(stiffness: sparse.csr_array, mass: Floats, count: int) -> Spectrum:
    """Return the `count` lowest eigenpairs, solving each connected component separately.

    Multiple components cause repeated eigenvalues, which Lanczos iteration can miss. An isolated node gets no
    eigenpair, because no diffusion reaches it.
    """
    _, label = connected_components(stiffness, directed=False)
    components = np.split(np.argsort(label, kind="stable"), np.cumsum(np.bincount(label))[:-1])
    sorted_components = sorted(
        (node_indices for node_indices in components if len(node_indices) > 1),
        key=lambda node_indices: -mass[node_indices].sum(),
    )
    eigenpairs = []
    for node_indices in sorted_components[:count]:
        spectrum = _compute_component_eigenpairs(
            stiffness[node_indices][:, node_indices], mass[node_indices], min(count, len(node_indices))
        )
        eigenpairs += [
            (value, node_indices, vector)
            for value, vector in zip(spectrum.values, spectrum.vectors.T, strict=True)
        ]
    values, vectors = np.zeros(count), np.zeros((len(mass), count))
    for column, (value, node_indices, vector) in enumerate(
        sorted(eigenpairs, key=lambda pair: pair[0])[:count]
    ):
        values[column], vectors[node_indices, column] = max(value, 0), vector
    return Spectrum(values, vectors)


def _compute_component_eigenpairs(stiffness: sparse.csr_array, mass: Floats, count: int) -> Spectrum:
    scale = sparse.diags_array(mass**-0.5)
    symmetric = sparse.csc_array(scale @ stiffness @ scale)
    if len(mass) <= max(_MAX_DENSE_NODE_COUNT, 3 * count):
        values, vectors = linalg.eigh(symmetric.toarray(), subset_by_index=(0, count - 1))
    else:
        # A negative shift keeps the factorised matrix positive definite. A fixed `v0` makes the result
        # deterministic.
        initial_vector = np.random.default_rng(0).normal(size=len(mass))
        values, vectors = eigsh(
            symmetric, count + _EXTRA_EIGENPAIR_COUNT, sigma=-1 / mass.sum(), v0=initial_vector
        )
    lowest = np.argsort(values, kind="stable")[:count]
    return Spectrum(values[lowest], scale @ vectors[:, lowest])


def compute_tangent_gradients(xyz: Floats, edges: Ints, faces: Ints, values: Floats) -> Floats:
    """Return least-squares gradients (n, 2, k) of `values` (n, k) in right-handed tangent frames."""
    node_count = len(xyz)
    sender, receiver = edges.T
    incidence = sparse.csr_array(
        (np.ones(len(edges)), (receiver, np.arange(len(edges)))), (node_count, len(edges))
    )
    offset = xyz[sender] - xyz[receiver]
    scatter_matrix = (incidence @ (offset[:, :, None] * offset[:, None]).reshape(-1, 9)).reshape(
        node_count, 3, 3
    )

    frame = _compute_tangent_frames(xyz, faces, scatter_matrix)
    planar_scatter = frame @ scatter_matrix @ frame.swapaxes(1, 2)
    # The ridge term gives a zero gradient perpendicular to collinear nodes, where the fit is underdetermined.
    ridge = 1e-3 * np.trace(scatter_matrix, axis1=1, axis2=2) + 1e-30
    pseudoinverse = np.linalg.solve(planar_scatter + ridge[:, None, None] * np.eye(2), frame)
    weights = np.einsum("eax,ex->ae", pseudoinverse[receiver], offset)
    axes = [sparse.csr_array((weight, (receiver, sender)), (node_count, node_count)) for weight in weights]
    return np.stack([axis @ values - axis.sum(axis=1)[:, None] * values for axis in axes], axis=1)


def _compute_tangent_frames(xyz: Floats, faces: Ints, scatter_matrix: Floats) -> Floats:
    """Return tangent frames (n, 2, 3).

    The normal comes from `faces`. At a node with no triangle, it is the direction of least edge variance.
    """
    normal = np.zeros_like(xyz)
    a, b, c = np.moveaxis(xyz[faces], 1, 0)
    np.add.at(normal, faces, np.cross(b - a, c - a)[:, None])
    missing = ~normal.any(axis=1)
    fitted_normal = np.linalg.eigh(scatter_matrix[missing]).eigenvectors[..., 0]
    normal[missing] = fitted_normal * np.where(fitted_normal @ _REFERENCE_DIRECTION < 0, -1, 1)[:, None]
    normal = unit_vectors(normal)
    tangent = unit_vectors(np.cross(normal, np.eye(3)[np.abs(normal).argmin(axis=1)]))
    return np.stack([tangent, np.cross(normal, tangent)], axis=1)
