"""Interpolate values between a design's grid and other locations on its surface, never through a wall."""

import numpy as np

from formrisk.core.arrays import Array, Bools, Floats, Ints
from formrisk.core.samples import Readout
from formrisk.core.surface import Design, Grid, Locations
from formrisk.geometry.clusters import compute_morton_order, sample_systematic_indices
from formrisk.geometry.geodesic import nearest_covered
from formrisk.geometry.grid import MAX_PATH_STRETCH, build_grid
from formrisk.geometry.topology import distinct, dots, find_row_entries, length_graph, lengths

NEIGHBOUR_COUNT = 6  # input values per interpolated value
CHUNK_SIZE = 100_000  # locations interpolated at a time


def node_of(design: Design, at: Locations) -> Ints:
    """Return the index (n,) of the grid node whose cell contains each location."""
    vertex = design.surface.triangles[at.triangle, at.barycentric.argmax(axis=1)]
    return design.grid.vertex_node[vertex]


def readout_from(design: Design, at: Locations, covered: Bools | None = None) -> Readout:
    """Return a readout that interpolates each grid node from its geodesically nearest samples in `at`.

    `covered` (N,) marks the nodes that the samples cover. The default is all nodes on any connected component
    that has a sample.
    """
    grid, xyz = design.grid, design.surface.positions(at)
    index, distance = _find_nearest_samples(grid, node_of(design, at), xyz, covered)
    is_reachable = np.isfinite(distance[:, 0])
    covered = is_reachable if covered is None else covered & is_reachable
    row = nearest_covered(grid, covered if covered.any() else is_reachable)
    index = index[row, :NEIGHBOUR_COUNT]
    weight = _compute_interpolation_weights(xyz[index] - grid.xyz[row, None], distance[row])
    return Readout(
        np.where(weight > 0, index, index[:, :1]).astype(np.int32), weight.astype(np.float32), covered
    )


def from_grid(design: Design, node_values: Array, at: Locations) -> Floats:
    """Interpolate `node_values` (N, ...) at each location from its cell's node and the adjacent nodes."""
    grid = design.grid
    graph = length_graph(len(grid), grid.edges, grid.edge_length_mm).tocoo()
    neighbours, neighbour_distance_mm = _select_lowest_cost(
        len(grid), graph.row, graph.col, graph.data, column_count=NEIGHBOUR_COUNT + 3
    )
    neighbours = np.column_stack([np.arange(len(grid)), neighbours])
    neighbour_distance_mm = np.column_stack([np.zeros(len(grid)), neighbour_distance_mm])
    values = np.empty((len(at), *node_values.shape[1:]))
    for start in range(0, len(at), CHUNK_SIZE):
        chunk = at[start : start + CHUNK_SIZE]
        cell_node = node_of(design, chunk)
        offset = grid.xyz[neighbours[cell_node]] - design.surface.positions(chunk)[:, None]
        distance = lengths(offset)
        # Near the rim of a wall, the geodesic distance to a neighbour exceeds the Euclidean distance.
        distance = np.maximum(distance, neighbour_distance_mm[cell_node] / MAX_PATH_STRETCH - distance[:, :1])
        rows = np.arange(len(cell_node))[:, None]
        order = np.argsort(distance, kind="stable")[:, : NEIGHBOUR_COUNT + 1]
        weight = _compute_interpolation_weights(offset[rows, order[:, :-1]], distance[rows, order])
        index = neighbours[cell_node][rows, np.where(weight > 0, order[:, :-1], order[:, :1])]
        values[start : start + CHUNK_SIZE] = np.einsum("nk,nk...->n...", weight, node_values[index])
    return values


def sample_areas(design: Design, at: Locations) -> Floats:
    """Return the surface area (n,) in mm2 nearest to each sample. The areas sum to the part's area."""
    grid, node = design.grid, node_of(design, at)
    sample_count = np.bincount(node, minlength=len(grid))
    return (
        np.bincount(nearest_covered(grid, sample_count > 0), grid.area, len(grid))[node] / sample_count[node]
    )


def spread_points(design: Design, count: int) -> Locations:
    """Return exactly `count` locations, distributed uniformly by area."""
    surface = design.surface
    if count == len(design.grid):
        return design.grid.locations
    if 3 * count <= len(surface.vertices) and len(grid := build_grid(surface, count)) == count:
        return grid.locations
    order = compute_morton_order(surface.vertices[surface.triangles].mean(axis=1), surface.cad_face)
    triangle = order[sample_systematic_indices(surface.triangle_areas()[order], count)]
    # The R2 low-discrepancy sequence fills the unit square; reflection maps it to a triangle.
    u, v = (0.5 + np.outer([0.7548776662466927, 0.5698402909980532], np.arange(count))) % 1
    u, v = np.where(u + v > 1, [1 - u, 1 - v], [u, v])
    return Locations(triangle.astype(np.int32), np.stack([1 - u - v, u, v], axis=1))


def _select_lowest_cost(
    row_count: int, row: Ints, item: Ints, cost: Floats, column_count: int
) -> tuple[Ints, Floats]:
    """Return tables (row_count, column_count) of each row's lowest-cost items and their costs.

    Short rows are padded with item 0 and infinite cost.
    """
    order = np.argsort(cost, kind="stable")
    order = order[np.argsort(row[order], kind="stable")]
    item_count = np.bincount(row, minlength=row_count)
    rank = np.arange(len(row)) - (np.cumsum(item_count) - item_count)[row[order]]
    order, rank = order[rank < column_count], rank[rank < column_count]
    items, costs = np.zeros((row_count, column_count), int), np.full((row_count, column_count), np.inf)
    items[row[order], rank], costs[row[order], rank] = item[order], cost[order]
    return items, costs


def _find_nearest_samples(
    grid: Grid, sample_node: Ints, xyz: Floats, covered: Bools | None
) -> tuple[Ints, Floats]:
    """Return each node's nearest samples and their distances, by iterative propagation along grid edges."""
    graph = length_graph(len(grid), grid.edges, grid.edge_length_mm)
    column_count = NEIGHBOUR_COUNT + 1
    index, distance = _select_lowest_cost(
        len(grid),
        sample_node,
        np.arange(len(sample_node)),
        lengths(xyz - grid.xyz[sample_node]),
        column_count,
    )
    path_length = distance.copy()
    sender: Ints
    sender, slot = np.nonzero(np.isfinite(distance))
    while len(sender):
        sender_index, entry = find_row_entries(graph, sender)
        node, sample = graph.indices[entry], index[sender, slot][sender_index]
        new_path_length = path_length[sender, slot][sender_index] + graph.data[entry]
        # Euclidean distance is more accurate, unless a much longer graph path shows that it crosses a wall.
        cost = np.maximum(
            lengths(xyz.take(sample, 0) - grid.xyz.take(node, 0)),
            new_path_length / MAX_PATH_STRETCH - grid.spacing_mm,
        )
        candidates = np.flatnonzero(cost < distance[node, -1])
        is_duplicate = (index[node[candidates]] == sample[candidates, None]) & np.isfinite(
            distance[node[candidates]]
        )
        candidates = candidates[~is_duplicate.any(axis=1)]
        candidates = candidates[np.argsort(new_path_length[candidates], kind="stable")]
        candidates = candidates[
            np.unique(node[candidates].astype(np.int64) * len(xyz) + sample[candidates], return_index=True)[1]
        ]
        if not len(candidates):
            break
        changed_nodes = distinct(node[candidates])
        best, best_cost = _select_lowest_cost(
            len(changed_nodes),
            np.searchsorted(changed_nodes, node[candidates]),
            candidates,
            cost[candidates],
            column_count,
        )
        costs = np.hstack([distance[changed_nodes], best_cost])
        rows = np.arange(len(changed_nodes))[:, None]
        order = np.argsort(costs, kind="stable")[:, :column_count]
        index[changed_nodes] = np.hstack([index[changed_nodes], sample[best]])[rows, order]
        path_length[changed_nodes] = np.hstack([path_length[changed_nodes], new_path_length[best]])[
            rows, order
        ]
        distance[changed_nodes] = costs[rows, order]
        sender, slot = np.nonzero((order >= column_count) & np.isfinite(distance[changed_nodes]))
        sender = changed_nodes[sender]
    return index, distance


def _compute_interpolation_weights(offset: Floats, distance: Floats) -> Floats:
    """Return weights (n, K) from `offset` (n, K, 3) and the sorted `distance` (n, K + 1).

    Modified Shepard (inverse-distance) weights decay to zero at the last distance. They are then corrected to
    reproduce a linear field, subject to staying non-negative.
    """
    epsilon = 1e-9 * np.where(np.isfinite(distance), distance, 0).max(axis=1, keepdims=True) + 1e-30
    weight = np.maximum(1 / (distance[:, :-1] + epsilon) - 0.999 / (distance[:, -1:] + epsilon), 0) ** 2
    weight /= weight.sum(axis=1, keepdims=True)
    for _ in range(2):
        mean = np.einsum("nk,nki->ni", weight, offset)
        centred = offset - mean[:, None]
        covariance = (centred * weight[..., None]).swapaxes(1, 2) @ centred
        damping = 0.02 * np.trace(covariance, axis1=1, axis2=2) + dots(mean, mean) * 0.02 + epsilon[:, 0] ** 2
        linear_correction = np.linalg.solve(covariance + damping[:, None, None] * np.eye(3), -mean[..., None])
        weight = weight * np.maximum(1 + (centred @ linear_correction)[..., 0], 0)
        weight /= weight.sum(axis=1, keepdims=True)
    return weight
