"""Partition a graph into connected cells of similar area, by Lloyd's algorithm with graph distances."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from formrisk.core.arrays import Floats, Ints
from formrisk.core.records import record
from formrisk.geometry.topology import find_row_entries, least_by, length_graph, lengths, sum_by, unique_edges

LLOYD_STEP_COUNT = 8
FINAL_STEP_COUNT = 2  # number of final Lloyd steps without rebalancing
SUBCELLS_PER_CELL = 12


@record
class Clusters:
    label: Ints  # (n,) the cluster of each fine node
    xyz: Floats  # (k, 3) area-weighted centres
    area: Floats  # (k,)
    edges: Ints  # (E, 2) unique pairs of clusters joined by a fine edge, lower index first


@record
class GraphPartition:
    seed: Ints  # (k,) the seed node of each cell
    label: Ints  # (n,)
    distance: Floats  # (n,) graph distance to the cell's seed


def coarsen(xyz: Floats, area: Floats, edges: Ints, count: int) -> Clusters:
    """Cluster nodes along `edges` (E, 2), which may be listed in one or both directions.

    The result has `count` clusters, but at least one per connected component and at most one per node.
    """
    edges = unique_edges(edges)
    label = partition_graph(xyz, area, build_euclidean_graph(xyz, edges), count).label
    return Clusters(
        label,
        _compute_centroids(xyz, area, label),
        np.bincount(label, area).astype(float),
        unique_edges(label[edges]),
    )


def build_euclidean_graph(xyz: Floats, edges: Ints) -> csr_array:
    return length_graph(len(xyz), edges, lengths(xyz[edges[:, 0]] - xyz[edges[:, 1]]))


def partition_graph(
    xyz: Floats,
    area: Floats,
    graph: csr_array,
    cell_count: int,
    *,
    group_labels: Ints | None = None,
    seed_penalty_mm: Floats | float = 0.0,
    pinned: Ints | None = None,
) -> GraphPartition:
    """Return connected cells, numbered in Morton order.

    Each group in `group_labels` gets initial seeds in proportion to its area. `seed_penalty_mm` is added to a
    node's distance from the cell centroid when seeds are selected. `pinned` nodes are always seeds.
    """
    pinned = np.zeros(0, int) if pinned is None else pinned
    component = connected_components(graph, directed=False)[1]
    order = compute_morton_order(
        xyz,
        component
        if group_labels is None
        else component.astype(np.int64) * (group_labels.max() + 1) + group_labels,
    )
    if len(xyz) > 3 * SUBCELLS_PER_CELL * max(cell_count, component.max() + 1) and not len(pinned):
        subcell_seeds = _select_initial_seeds(area, order, component, pinned, SUBCELLS_PER_CELL * cell_count)
        seed = _select_seeds_on_coarse_graph(xyz, area, graph, cell_count, subcell_seeds, group_labels)
        step_count = 1
    else:
        seed = _select_initial_seeds(area, order, component, pinned, min(cell_count, len(xyz)))
        step_count = LLOYD_STEP_COUNT
    centre = xyz[seed]
    for step in range(step_count):
        label = _compute_voronoi_cells(graph, xyz, seed, centre).label
        centre = _compute_centroids(xyz, area, label)
        offset = lengths(xyz - centre.take(label, 0))
        seed = least_by(label, offset + seed_penalty_mm, len(seed))
        seed[: len(pinned)], centre[: len(pinned)] = pinned, xyz[pinned]
        if step < step_count - FINAL_STEP_COUNT:
            moved_cells, new_seeds = _rebalance_seeds(graph, area, label, seed, offset, len(pinned))
            seed[moved_cells], centre[moved_cells] = new_seeds, xyz[new_seeds]
    seed = seed[np.argsort(np.argsort(order)[seed])]
    return _compute_voronoi_cells(graph, xyz, seed, xyz[seed])


def compute_morton_order(xyz: Floats, group: Ints) -> Ints:
    """Return indices sorted by `group`, and within each group along a Z-order curve."""
    cell = ((xyz - xyz.min(axis=0)) * (2**20 / (np.ptp(xyz, axis=0).max() or 1))).astype(np.int64)
    masks = 0x1F00000000FFFF, 0x1F0000FF0000FF, 0x100F00F00F00F00F, 0x10C30C30C30C30C3, 0x1249249249249249
    for shift, mask in zip((32, 16, 8, 4, 2), masks, strict=True):
        cell = (cell | cell << shift) & mask
    return np.lexsort((cell[:, 0] | cell[:, 1] << 1 | cell[:, 2] << 2, group))


def sample_systematic_indices(weight: Floats, count: int) -> Ints:
    """Return `count` indices at equal steps of cumulative `weight`. Indices can repeat."""
    cumulative_weight = np.cumsum(weight)
    return np.searchsorted(
        cumulative_weight, (np.arange(count) + 0.5) * cumulative_weight[-1] / max(count, 1)
    )


def _select_initial_seeds(area: Floats, order: Ints, component: Ints, pinned: Ints, seed_count: int) -> Ints:
    """Return the `pinned` nodes, one seed per component that has none, then a systematic sample by area."""
    component_seeds = np.delete(least_by(component, -area, component.max() + 1), component[pinned])
    required_seeds = np.concatenate([pinned, component_seeds])
    candidates = order[~np.isin(order, required_seeds)]
    if seed_count <= len(required_seeds):
        return required_seeds
    # Reduce each component's sampling weight by the seeds that it already has.
    seed_quota = np.bincount(component, area) * seed_count / (area.sum() or 1)
    weight_factor = np.maximum(1 - np.bincount(component[required_seeds]) / (seed_quota + 1e-300), 1e-9)
    selected = sample_systematic_indices(
        (area * weight_factor[component])[candidates], seed_count - len(required_seeds)
    )
    # Shift duplicate indices to the next unused candidates.
    offsets = np.arange(len(selected))
    selected = (
        np.minimum(np.maximum.accumulate(selected - offsets), len(candidates) - len(selected)) + offsets
    )
    return np.concatenate([required_seeds, candidates[selected]])


def _select_seeds_on_coarse_graph(
    xyz: Floats,
    area: Floats,
    graph: csr_array,
    cell_count: int,
    subcell_seeds: Ints,
    group_labels: Ints | None,
) -> Ints:
    """Return seeds for large cells, by partitioning the graph of the Voronoi cells of `subcell_seeds`."""
    label = _compute_voronoi_cells(graph, xyz, subcell_seeds, xyz[subcell_seeds]).label
    coarse_graph = build_euclidean_graph(
        xyz[subcell_seeds], unique_edges(_find_cut_edge_labels(graph, label))
    )
    return subcell_seeds[
        partition_graph(
            xyz[subcell_seeds],
            np.bincount(label, area).astype(float),
            coarse_graph,
            cell_count,
            group_labels=None if group_labels is None else group_labels[subcell_seeds],
        ).seed
    ]


def _find_cut_edge_labels(graph: csr_array, label: Ints) -> Ints:
    """Return the two labels (n, 2) of each edge between different cells."""
    source_label, target_label = np.repeat(label, np.diff(graph.indptr)), label[graph.indices]
    return np.stack(
        [source_label[source_label != target_label], target_label[source_label != target_label]], axis=1
    )


def _compute_voronoi_cells(graph: csr_array, xyz: Floats, seed: Ints, centre: Floats) -> GraphPartition:
    """Return the graph Voronoi cells of `seed`.

    Edges from a seed are measured from the cell's `centre`; otherwise Lloyd's algorithm would stall.
    """
    seed_index, entry = find_row_entries(graph, seed)
    length = graph.data.copy()
    length[entry] = lengths(xyz.take(graph.indices[entry], 0) - centre.take(seed_index, 0))
    shifted_graph = csr_array((length + 1e-12, graph.indices, graph.indptr), shape=graph.shape)
    distance, _, source = dijkstra(shifted_graph, indices=seed, min_only=True, return_predecessors=True)
    cell = np.empty(len(xyz), np.int32)
    cell[seed] = np.arange(len(seed))
    return GraphPartition(seed, cell[source], distance)


def _compute_centroids(xyz: Floats, area: Floats, label: Ints) -> Floats:
    weight = area.astype(float) + 1e-200
    return sum_by(label, xyz * weight[:, None], label.max() + 1) / np.bincount(label, weight)[:, None]


def _rebalance_seeds(
    graph: csr_array, area: Floats, label: Ints, seed: Ints, offset: Floats, pinned_count: int
) -> tuple[Ints, Ints]:
    """Return the smallest cells, and nodes in the largest cells to move their seeds to.

    Lloyd steps are local, so they cannot correct a global imbalance in cell area.
    """
    cell_area = np.bincount(label, area)
    source_label, target_label = _find_cut_edge_labels(graph, label).T
    rank = np.argsort(np.argsort(cell_area, kind="stable"))
    min_neighbour_rank = np.full(len(seed), len(seed))
    np.minimum.at(
        min_neighbour_rank,
        source_label,
        np.where(target_label < pinned_count, len(seed) - 1, rank[target_label]),
    )
    # A cell is removable only if it has a larger or pinned neighbour, so every component keeps a seed.
    is_removable = (
        (rank < min_neighbour_rank)
        & (min_neighbour_rank < len(seed))
        & (np.arange(len(seed)) >= pinned_count)
    )
    small_cells = np.flatnonzero(is_removable)
    small_cells = small_cells[np.argsort(rank[small_cells])]
    farthest_node = least_by(label, -offset * area, len(seed))
    large_cells = np.flatnonzero((farthest_node != seed) & ~is_removable)
    large_cells = large_cells[np.argsort(-rank[large_cells])][: len(small_cells)]
    small_cells = small_cells[: len(large_cells)]
    is_imbalanced = cell_area[large_cells] > 2.5 * cell_area[small_cells]
    return small_cells[is_imbalanced], farthest_node[large_cells[is_imbalanced]]
