"""Groups the hotspots of two predictions that are the same feature, and gives each group a region on both."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from formrisk.core.arrays import Floats, Ints
from formrisk.core.surface import Grid
from formrisk.geometry.sheet import add_wall_edges
from formrisk.geometry.topology import components, length_graph, lengths, unique_edges
from formrisk.inference.revisions.design_pair import DesignPair

ABSENT_RATIO = 0.2  # a peak below this fraction of the other map's peak is no longer the same hotspot
_MAX_MOVE_FRACTION = 0.05  # of the part's size: the gap between two positions of one hotspot
_MARGIN_IN_SPACINGS = 1.5  # around the patches, so that a region contains the peak on any grid


@dataclass(frozen=True)
class Patch:
    side: int  # 0 for the prediction `before`, and 1 for `after`
    rank: int
    nodes: Ints  # the peak is first
    height: float  # the peak severity above the background


@dataclass(frozen=True)
class PatchGroup:
    patches: tuple[Patch, ...]  # by descending height
    cores: tuple[Ints, ...]  # by side, the nodes under the patches of either side
    regions: tuple[Ints, ...]  # by side, the core and a margin; empty where the design has no counterpart


def match_patches(pair: DesignPair, patches: Sequence[Patch]) -> list[PatchGroup]:
    """Return the groups of `patches` that overlap, directly or through others, or that moved a little."""
    footprints = [_compute_footprints(pair, patch) for patch in patches]
    overlaps = _find_overlaps(pair, patches, footprints)
    # The default threshold of a low-risk map is low. Its wide patches must not join distinct hotspots.
    negligible = {
        weak
        for link in overlaps
        for weak, strong in (link, link[::-1])
        if patches[weak].height < ABSENT_RATIO * patches[strong].height
    }
    links = [link for link in overlaps if negligible.isdisjoint(link)]
    unmatched = set(range(len(patches))) - negligible - {index for link in links for index in link}
    links += _find_moves(pair, patches, sorted(unmatched))
    group_labels = components(len(patches), np.array(links, int).reshape(-1, 2))

    core_labels = [np.full(len(design.grid), -1) for design in pair.designs]
    ascending = sorted(set(range(len(patches))) - negligible, key=lambda index: patches[index].height)
    for index in ascending:
        for labels, nodes in zip(core_labels, footprints[index], strict=True):
            labels[nodes] = group_labels[index]
    for index in ascending:  # a patch always keeps its own nodes
        core_labels[patches[index].side][patches[index].nodes] = group_labels[index]
    region_labels = [
        _expand_labels(design.grid, labels, _MARGIN_IN_SPACINGS * pair.spacing_mm)
        for design, labels in zip(pair.designs, core_labels, strict=True)
    ]
    return [
        PatchGroup(
            tuple(patches[index] for index in reversed(ascending) if group_labels[index] == group),
            tuple(np.flatnonzero(labels == group) for labels in core_labels),
            tuple(np.flatnonzero(labels == group) for labels in region_labels),
        )
        for group in np.unique(group_labels[ascending])
    ]


def _compute_footprints(pair: DesignPair, patch: Patch) -> list[Ints]:
    """Return the nodes under `patch` on each design, on both skins of a thin solid."""
    side, other_side = patch.side, 1 - patch.side
    own_nodes = _add_opposite_nodes(pair.designs[side].grid, patch.nodes)
    # Both directions are needed: one leaves gaps on a finer grid, and the other misses a small patch.
    other_nodes = np.union1d(
        pair.counterparts[side][own_nodes], np.flatnonzero(np.isin(pair.counterparts[other_side], own_nodes))
    )
    other_nodes = _add_opposite_nodes(pair.designs[other_side].grid, other_nodes[other_nodes >= 0])
    return [other_nodes, own_nodes] if side else [own_nodes, other_nodes]


def _add_opposite_nodes(grid: Grid, nodes: Ints) -> Ints:
    return nodes if grid.sheet is None else np.union1d(nodes, grid.sheet.opposite_nodes[nodes, 0])


def _find_overlaps(
    pair: DesignPair, patches: Sequence[Patch], footprints: Sequence[Sequence[Ints]]
) -> list[tuple[int, int]]:
    patch_indices = [np.full(len(design.grid), -1) for design in pair.designs]
    for index, patch in enumerate(patches):
        patch_indices[patch.side][patch.nodes] = index
    return [
        (index, int(other))
        for index, patch in enumerate(patches)
        for other in np.unique(patch_indices[1 - patch.side][footprints[index][1 - patch.side]])
        if other >= 0
    ]


def _find_moves(pair: DesignPair, patches: Sequence[Patch], indices: Sequence[int]) -> list[tuple[int, int]]:
    """Pair the patches at `indices` one to one, the nearest first."""
    coordinates = [design.get_node_coordinates() for design in pair.designs]
    points = {index: coordinates[patches[index].side][patches[index].nodes] for index in indices}
    trees = {index: KDTree(points[index]) for index in indices if patches[index].side}
    max_gap_mm = max(_MAX_MOVE_FRACTION * pair.size_mm, 2 * pair.spacing_mm)
    candidates = sorted(
        (tree.query(points[before], distance_upper_bound=max_gap_mm)[0].min(), before, after)
        for before in indices
        if not patches[before].side
        for after, tree in trees.items()
    )
    links, matched = [], set[int]()
    for gap_mm, before, after in candidates:
        if gap_mm <= max_gap_mm and matched.isdisjoint((before, after)):
            links.append((before, after))
            matched |= {before, after}
    return links


def _expand_labels(grid: Grid, labels: Ints, margin_mm: float) -> Ints:
    """Give each node within `margin_mm` of a labelled node, along the sheet, the label of the nearest."""
    if (labels < 0).all():
        return labels
    edges = unique_edges(add_wall_edges(grid.edges, grid.sheet))
    edge_lengths_mm: Floats = lengths(grid.xyz[edges[:, 0]] - grid.xyz[edges[:, 1]])
    sources = dijkstra(
        length_graph(len(grid), edges, edge_lengths_mm),
        indices=np.flatnonzero(labels >= 0),
        limit=margin_mm,
        min_only=True,
        return_predecessors=True,
    )[2]
    return np.where(sources >= 0, labels[sources.clip(0)], -1)
