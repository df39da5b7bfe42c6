"""Finds corresponding points on two designs in the machine frame, and where their surfaces differ."""

from functools import cached_property
from itertools import product

import numpy as np
from scipy.spatial import KDTree

from formrisk.core.arrays import Floats, Ints, unit_vectors
from formrisk.core.surface import Design
from formrisk.geometry.formed_sheet import find_opposite_skin
from formrisk.geometry.queries import TriangleTree
from formrisk.geometry.sheet import get_sheet_area
from formrisk.geometry.surface_radii import get_triangle_centers
from formrisk.geometry.topology import distinct, lengths, sum_by
from formrisk.inference.diagnostics.local_shape import ShapeProbe

# Lengths are fractions of the part's size, which is the square root of the sheet's area.
_NORMAL_WEIGHT = 0.04  # the distance that costs as much as a rotation of the normal by 60 degrees
_MAX_MATCH_DISTANCE = 0.08
_TOLERANCE = 0.0005  # of a displacement; it covers the chord error of two tessellations
_MAX_STRETCH = 1.5  # of the bounding box along one axis
_ALIGNMENT_NODE_COUNT = 1000


class AlignedDesign:
    """One design of a pair. Every point is on the skin that faces the sheet."""

    def __init__(self, probe: ShapeProbe, size_mm: float) -> None:
        self.probe, self.grid, self.size_mm = probe, probe.design.grid, size_mm
        self.xyz = probe.sheet.xyz
        surface = probe.design.surface
        # Whether a triangle of a solid's cut edge counts as front depends on the grid. It is therefore a
        # target of distance queries, but never their source.
        self.is_cut_edge = np.zeros(len(surface.triangles), bool)
        if self.wall_thickness_mm:
            self.is_cut_edge = ~find_opposite_skin(surface, get_triangle_centers(surface)).is_found
        self.triangle_indices = probe.front_triangles[~self.is_cut_edge[probe.front_triangles]]
        self.triangles = surface.triangles[self.triangle_indices]
        self.vertex_indices = distinct(self.triangles.ravel())
        self.vertices = surface.vertices[self.vertex_indices]
        self.bounds = np.array([self.vertices.min(axis=0), self.vertices.max(axis=0)])
        # The map of the machine frame that makes the features of both designs coincide.
        self.scale, self.translation = np.ones(3), np.zeros(3)

    def compute_match_coordinates(self, xyz: Floats, normal: Floats) -> Floats:
        """Return coordinates (n, 6) in which a corner is nearest to a corner, and a wall to a wall."""
        return np.hstack([xyz * self.scale + self.translation, _NORMAL_WEIGHT * self.size_mm * normal])

    def get_node_coordinates(self) -> Floats:
        return self.compute_match_coordinates(self.xyz, self.probe.sheet.normal)

    @cached_property
    def wall_thickness_mm(self) -> float:
        is_back = self.probe.sheet.side < 0
        return float(np.median(lengths(self.xyz - self.grid.xyz)[is_back])) if is_back.any() else 0.0

    def build_tree(self) -> TriangleTree:
        surface = self.probe.design.surface
        return TriangleTree(
            surface.vertices, np.vstack([self.triangles, surface.triangles[self.is_cut_edge]])
        )

    def measure_distances(self, tree: TriangleTree, offset_mm: float, step: int = 1) -> Floats:
        """Return the distance to `tree` of every `step`-th vertex, moved by `offset_mm` along its normal."""
        points = self.vertices[::step]
        if offset_mm:
            surface = self.probe.design.surface
            corner_normal = surface.corner_normal[self.triangle_indices].reshape(-1, 3)
            normal = sum_by(self.triangles.ravel(), corner_normal, len(surface.vertices))
            points = points + offset_mm * unit_vectors(normal[self.vertex_indices[::step]])
        return tree.find_closest_points(points).distance_mm

    def reduce_to_nodes(self, vertex_values: Floats) -> Floats:
        """Return the maximum (N,) of `vertex_values` in each node's cell, on both skins of a thin solid."""
        values = np.zeros(len(self.grid))
        np.maximum.at(values, self.grid.vertex_node[self.vertex_indices], vertex_values)
        is_front = self.probe.sheet.side > 0
        if not is_front.all():
            nearest = KDTree(self.get_node_coordinates()[is_front]).query(self.get_node_coordinates())[1]
            values = np.maximum(values, values[is_front][nearest])
        return values


class DesignPair:
    """Each tuple attribute has the value of the design `before` at index 0, and that of `after` at 1."""

    def __init__(self, before: Design, after: Design) -> None:
        self.size_mm = float(np.sqrt(get_sheet_area(before.grid).sum()))
        probe = ShapeProbe(before)
        self.designs = (
            AlignedDesign(probe, self.size_mm),
            AlignedDesign(probe if after is before else ShapeProbe(after), self.size_mm),
        )
        self.spacing_mm = max(before.grid.spacing_mm, after.grid.spacing_mm)
        self.is_same_grid = np.array_equal(before.grid.xyz, after.grid.xyz)
        self.skin_offset_mm = 0.0
        # For each node, the largest distance from its cell to the other design; 0 within the tolerance.
        self.displacements_mm: tuple[Floats, ...] = (np.zeros(len(before.grid)), np.zeros(len(after.grid)))
        if after is not before:
            self._measure_displacements()
            self._align_bounds()
        # For each node, the corresponding node of the other design; -1 if there is none.
        self.counterparts = (self._find_counterparts(0), self._find_counterparts(1))

    def find_corresponding_point(self, side: int, node: int) -> tuple[Floats, Floats]:
        """Return the point and normal on the other design that correspond to `node` of design `side`."""
        source, target = self.designs[side], self.designs[1 - side]
        xyz, normal = target.probe.center_xyz, target.probe.center_normal
        offsets = target.compute_match_coordinates(xyz, normal) - source.get_node_coordinates()[node]
        nearest = np.square(offsets).sum(axis=1).argmin()
        return xyz[nearest], normal[nearest]

    def _measure_displacements(self) -> None:
        before, after = self.designs
        trees = before.build_tree(), after.build_tree()
        tolerance_mm = _TOLERANCE * self.size_mm
        # A shell can model either skin or the middle of a wall, and two solids can share either skin.
        offsets_mm = (after.wall_thickness_mm - before.wall_thickness_mm) * np.array([0, 0.5, 1])
        if abs(offsets_mm[-1]) > tolerance_mm:
            step = len(before.vertices) // _ALIGNMENT_NODE_COUNT + 1
            coincident_counts = [
                np.count_nonzero(before.measure_distances(trees[1], offset_mm, step) <= tolerance_mm)
                for offset_mm in offsets_mm
            ]
            self.skin_offset_mm = float(offsets_mm[np.argmax(coincident_counts)]) + 0.0
        distances_mm = (
            before.reduce_to_nodes(before.measure_distances(trees[1], self.skin_offset_mm)),
            after.reduce_to_nodes(after.measure_distances(trees[0], -self.skin_offset_mm)),
        )
        self.displacements_mm = tuple(np.where(values > tolerance_mm, values, 0) for values in distances_mm)

    def _align_bounds(self) -> None:
        """Stretch `after` to the bounding box of `before`, along each axis where that improves the match.

        The corners of a longer or deeper revision then correspond, but an added tab moves nothing.
        """
        before, after = self.designs
        tree = KDTree(before.get_node_coordinates())
        before_extent_mm, after_extent_mm = (np.ptp(design.bounds, axis=0) + 1e-6 for design in self.designs)
        scale = (before_extent_mm / after_extent_mm).clip(1 / _MAX_STRETCH, _MAX_STRETCH)
        translation = before.bounds.mean(axis=0) - scale * after.bounds.mean(axis=0)
        step = len(after.grid) // _ALIGNMENT_NODE_COUNT + 1

        def apply_stretch(is_stretched: tuple[bool, ...]) -> float:
            after.scale, after.translation = np.where(is_stretched, scale, 1), translation * is_stretched
            distances_mm = tree.query(after.get_node_coordinates()[::step])[0]
            return float(np.minimum(distances_mm, _MAX_MATCH_DISTANCE * self.size_mm).mean())

        apply_stretch(min(product((False, True), repeat=3), key=apply_stretch))

    def _find_counterparts(self, side: int) -> Ints:
        source, target = self.designs[side], self.designs[1 - side]
        if self.is_same_grid:
            return np.arange(len(source.grid))
        distance_mm, nodes = KDTree(target.get_node_coordinates()).query(source.get_node_coordinates())
        is_near = distance_mm <= max(_MAX_MATCH_DISTANCE * self.size_mm, 2 * self.spacing_mm)
        return np.where(is_near, nodes, -1)
