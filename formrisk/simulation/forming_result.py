"""Simulates one recipe on one tool, and maps the formed sheet to the design's grid."""

import numpy as np
from scipy.spatial import KDTree

from formrisk.core.arrays import Bools, Floats, Ints, transform_points, unit_vectors
from formrisk.core.records import record
from formrisk.core.surface import Locations
from formrisk.geometry.queries import TriangleTree
from formrisk.geometry.topology import compute_area_vectors, dots, lengths, sum_by
from formrisk.simulation.heating import check_sheet_orientation, compute_sheet_temperatures
from formrisk.simulation.hot_material import build_heated_sheet
from formrisk.simulation.recipe import FormingConstants, Recipe
from formrisk.simulation.solver.forming_cycle import FormedMembrane, Loading, RigidTool, form_sheet
from formrisk.simulation.tool.tooling import Tooling

_MAX_OPPOSED_COSINE = -0.2  # between the normals of the mould and of a sheet that is on its far side
_MAX_SEARCH_STEPS = 8
_MAX_FOLD_DISTANCE = 4  # in pitches; a fold that is farther from the part is trimmed off


@record
class FormingResult:
    """Arrays have one value per grid node, and are NaN where the sheet does not reach."""

    thickness_mm: Floats
    gap_mm: Floats  # between the mould and the sheet
    # The distance to a triangle that spans a corner of the mould. The mesh cannot tell it from a gap.
    unresolved_gap_mm: Floats
    contact_pressure_fraction: Floats  # of the final pressure, at first contact; 1 where the sheet is free
    free_radius_mm: Floats  # the tightest radius that the pressure forms, without hardening
    temperature_c: Floats  # at the start of forming, of the material that ends at the node
    major_stretch: Floats
    excess_width: Floats  # see `FormedMembrane`; 1 in a fold
    compressive_stress_mpa: Floats
    source_xy: Floats  # (N, 2) where that material was on the flat sheet, in the machine frame
    membrane: FormedMembrane  # the whole sheet, in the clamp frame


@record
class SheetProjection:
    """The point of the formed sheet that covers each of n points of the mould."""

    locations: Locations  # (n,)
    clearance_mm: Floats  # (n,) negative where a triangle cuts through a convex edge of the mould


def simulate_forming(tooling: Tooling, recipe: Recipe, constants: FormingConstants) -> FormingResult:
    """Return the formed sheet on the design's grid, or raise `SimulationError`."""
    check_sheet_orientation(tooling.machine_to_clamp, recipe)
    temperature_c = compute_sheet_temperatures(get_machine_xy(tooling), recipe, constants)
    return form_heated_sheet(tooling, recipe, constants, temperature_c)


def get_machine_xy(tooling: Tooling) -> Floats:
    """Return the position (n, 2) of each node of the flat sheet, in the machine frame."""
    flat_xyz = np.column_stack([tooling.mesh.xy, np.zeros(len(tooling.mesh.xy))])
    return transform_points(np.linalg.inv(tooling.machine_to_clamp), flat_xyz)[:, :2]


def form_heated_sheet(
    tooling: Tooling, recipe: Recipe, constants: FormingConstants, temperature_c: Floats
) -> FormingResult:
    """Like `simulate_forming`, for a sheet whose nodes start at `temperature_c`."""
    mesh = tooling.mesh
    sheet, pressure_mpa = (
        build_heated_sheet(mesh, temperature_c, recipe, constants),
        recipe.pressure_kpa / 1000,
    )
    membrane = form_sheet(
        sheet,
        Loading(
            pressure_mpa,
            constants.forming_time_s,
            constants.stroke_time_s,
            tooling.bubble_height_mm,
        ),
        RigidTool(tooling.mould, constants.friction),
        tooling.plug and RigidTool(tooling.plug, constants.plug_friction),
    )
    projection = project_to_sheet(membrane.xyz, mesh.triangles, tooling.part_xyz, tooling.part_normal)
    corners = mesh.triangles[projection.locations.triangle]

    def sample(node_values: Floats) -> Floats:
        values = projection.locations.interpolate_corners(node_values[corners])
        values[~tooling.is_reachable] = np.nan
        return values

    # A triangle whose corners all touch the mould is a chord of it: its distance is not a gap.
    free_weight = np.minimum(4 * sample((~membrane.touches_mould).astype(float)), 1)
    clearance_mm = np.maximum(projection.clearance_mm, 0)
    contact_fraction = np.nan_to_num(membrane.contact_pressure_mpa) / pressure_mpa
    excess_width = _remove_narrow_peaks(np.maximum(membrane.excess_width, membrane.is_folded), mesh.triangles)
    is_under_fold = _find_points_under_folds(tooling, membrane.xyz[membrane.is_folded & (excess_width == 1)])
    return FormingResult(
        thickness_mm=sample(membrane.thickness_mm),
        gap_mm=clearance_mm * free_weight,
        unresolved_gap_mm=clearance_mm * (1 - free_weight),
        contact_pressure_fraction=sample(np.where(membrane.touches_mould, contact_fraction, 1)),
        free_radius_mm=sample(sheet.modulus_mpa) * sheet.thickness_mm / pressure_mpa,
        temperature_c=sample(temperature_c),
        major_stretch=sample(membrane.major_stretch),
        excess_width=np.maximum(sample(excess_width), is_under_fold),
        compressive_stress_mpa=sample(_remove_narrow_peaks(membrane.compressive_stress_mpa, mesh.triangles)),
        source_xy=sample(get_machine_xy(tooling)),
        membrane=membrane,
    )


def project_to_sheet(sheet_xyz: Floats, triangles: Ints, xyz: Floats, normal: Floats) -> SheetProjection:
    """Return the nearest point of the sheet on the outer side of each point `xyz` of the mould.

    Beside a narrow rib, the nearest point of all can be on the rib's other side. The search is then
    repeated from farther along `normal`.
    """
    tree = TriangleTree(sheet_xyz, triangles)
    area_vectors = compute_area_vectors(sheet_xyz[triangles])
    sheet_normal = unit_vectors(area_vectors)
    nearest = tree.find_closest_points(xyz)
    triangle, weights, offset = nearest.locations.triangle, nearest.locations.barycentric, nearest.xyz - xyz
    rows = np.arange(len(xyz))
    for step in range(_MAX_SEARCH_STEPS):
        is_opposed = dots(sheet_normal[triangle[rows]], normal[rows]) < _MAX_OPPOSED_COSINE
        if not len(rows := rows[is_opposed & (dots(offset[rows], normal[rows]) < 0)]):
            break
        distance_mm = nearest.distance_mm[rows, None] * 2.0 ** (step - 1)
        retry = tree.find_closest_points(xyz[rows] + distance_mm * normal[rows])
        triangle[rows], weights[rows] = retry.locations.triangle, retry.locations.barycentric
        offset[rows] = retry.xyz - xyz[rows]
    side = np.where(dots(offset, sheet_normal[triangle]) < 0, -1, 1)
    # The sheet curves between its nodes. A flat triangle would overstate a gap by the sagitta of that arc.
    node_normal = unit_vectors(sum_by(triangles.ravel(), np.repeat(area_vectors, 3, axis=0), len(sheet_xyz)))
    corners = triangles[triangle]
    sagitta_mm = dots(weights, dots((xyz + offset)[:, None] - sheet_xyz[corners], node_normal[corners])) / 2
    return SheetProjection(Locations(triangle, weights), side * lengths(offset) - np.maximum(sagitta_mm, 0))


def _find_points_under_folds(tooling: Tooling, fold_xyz: Floats) -> Bools:
    """Return the mask of the grid nodes at the foot of a fold.

    A fold stands off the mould, so it is never the part of the sheet that is nearest to a grid node.
    """
    pitch_mm, part_xyz = tooling.mesh.pitch_mm, tooling.part_xyz
    if not len(fold_xyz):
        return np.zeros(len(part_xyz), bool)
    reachable_xyz = part_xyz[tooling.is_reachable]
    distance_mm, nearest = KDTree(reachable_xyz).query(fold_xyz)
    foot_xyz = reachable_xyz[nearest[distance_mm < _MAX_FOLD_DISTANCE * pitch_mm]]
    return np.asarray(KDTree(foot_xyz).query(part_xyz)[0] < pitch_mm)


def _remove_narrow_peaks(values: Floats, triangles: Ints) -> Floats:
    """Return the morphological opening of the node `values`, with a triangle as the structuring element.

    A triangle that cuts across a sharp edge of the mould is shortened, which is not compression.
    """
    opened = np.zeros(len(values))
    np.maximum.at(opened, triangles.ravel(), np.repeat(values[triangles].min(axis=1), 3))
    return opened
