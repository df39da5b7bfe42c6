"""Geometry for plugins, in NumPy: queries on a surface, readouts, rasters and mesh arithmetic."""

from formrisk.channels.point_fields import Column
from formrisk.core.arrays import transform_points, unit_vectors
from formrisk.core.surface import Sheet
from formrisk.geometry.clusters import Clusters, coarsen
from formrisk.geometry.depth_raster import rasterize_depths
from formrisk.geometry.formed_sheet import (
    FormedSheet,
    compute_extent_mm,
    find_opposite_skin,
    get_formed_sheet,
)
from formrisk.geometry.geodesic import distance_from, nearest_covered, vertex_distance
from formrisk.geometry.grid import build_grid
from formrisk.geometry.laplacian import (
    build_stiffness_matrix,
    compute_lowest_eigenpairs,
    compute_tangent_gradients,
)
from formrisk.geometry.neighbourhoods import (
    SCALE_FRACTIONS,
    compute_area_per_mark_mm2,
    compute_neighbourhood_mean,
    compute_patch_radius_mm,
    factorize_matrix,
    sample_region,
)
from formrisk.geometry.queries import Hits, Nearest, cast_rays, closest
from formrisk.geometry.sheet import add_wall_edges, compute_affected_area, compute_coverage
from formrisk.geometry.skins import Skin, compute_part_size_mm, find_skins, get_skin
from formrisk.geometry.topology import (
    components,
    distinct,
    dots,
    half_edge_ends,
    least_by,
    length_graph,
    lengths,
    pair_keys,
    sum_by,
    unique_edges,
)
from formrisk.geometry.transfer import from_grid, node_of, readout_from, sample_areas, spread_points
from formrisk.registration import build_convention_matrix
from formrisk.representations.cameras import Cameras
from formrisk.representations.face_links import LINK_CHANNELS, face_links
from formrisk.representations.rasters import Stencil, linear_stencil, paint, stencil_readout

__all__ = [
    "LINK_CHANNELS",
    "SCALE_FRACTIONS",
    "Cameras",
    "Clusters",
    "Column",
    "FormedSheet",
    "Hits",
    "Nearest",
    "Sheet",
    "Skin",
    "Stencil",
    "add_wall_edges",
    "build_convention_matrix",
    "build_grid",
    "build_stiffness_matrix",
    "cast_rays",
    "closest",
    "coarsen",
    "components",
    "compute_affected_area",
    "compute_area_per_mark_mm2",
    "compute_coverage",
    "compute_extent_mm",
    "compute_lowest_eigenpairs",
    "compute_neighbourhood_mean",
    "compute_part_size_mm",
    "compute_patch_radius_mm",
    "compute_tangent_gradients",
    "distance_from",
    "distinct",
    "dots",
    "face_links",
    "factorize_matrix",
    "find_opposite_skin",
    "find_skins",
    "from_grid",
    "get_formed_sheet",
    "get_skin",
    "half_edge_ends",
    "least_by",
    "length_graph",
    "lengths",
    "linear_stencil",
    "nearest_covered",
    "node_of",
    "paint",
    "pair_keys",
    "rasterize_depths",
    "readout_from",
    "sample_areas",
    "sample_region",
    "spread_points",
    "stencil_readout",
    "sum_by",
    "transform_points",
    "unique_edges",
    "unit_vectors",
    "vertex_distance",
]
