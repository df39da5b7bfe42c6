"""Implements `formrisk simulate`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from formrisk.bundle.output_directory import open_output_directory
from formrisk.core.arrays import Array, Floats
from formrisk.core.errors import InputError
from formrisk.core.file_hashes import file_sha256
from formrisk.core.forming_settings import Forming
from formrisk.core.messages import Message, add_prefix
from formrisk.core.settings import Vector
from formrisk.core.surface import Grid
from formrisk.execution.environment import get_library_versions, get_platform_metadata
from formrisk.execution.runner import JobRunner, ProgressCallback
from formrisk.inference.forming.part_loading import LoadedPart, load_part, parse_direction
from formrisk.inference.forming.run_conditions import RunConditions, read_run_conditions
from formrisk.inference.forming.simulation_export import write_simulation
from formrisk.inference.forming.simulation_result import Simulation
from formrisk.inference.forming.simulation_settings import (
    SimulationSettings,
    dump_simulation_settings,
    read_settings,
)
from formrisk.inference.inputs.part_options import find_file, parse_cad_unit, read_pose
from formrisk.inference.prediction_options import PathArgument
from formrisk.intake.cad.cad_reader import MESH_SUFFIXES
from formrisk.intake.tables.text_decoding import use_encoding
from formrisk.simulation.checks.design_checks import build_checks
from formrisk.simulation.checks.design_findings import run_checks
from formrisk.simulation.checks.limits import resolve_limits
from formrisk.simulation.checks.shape_measures import ShapeMeasures, measure_shape
from formrisk.simulation.constants import resolve_constants
from formrisk.simulation.forming_result import FormingResult, simulate_forming
from formrisk.simulation.recipe import Oven, Recipe
from formrisk.simulation.recipe_resolution import ResolvedRecipe, resolve_recipe
from formrisk.simulation.risk import Risk, compute_risk
from formrisk.simulation.tool.tooling import Tooling, build_tooling, check_sheet_thickness

_SIZE_ERROR_CODES = ("cad.mesh_too_small", "tool.small_part", "tool.large_part", "tool.thick_sheet")


def simulate(
    cad: PathArgument,
    out: PathArgument | None = None,
    *,
    material: str | None = None,
    sheet_thickness: float | None = None,
    process: PathArgument | None = None,
    manifest: PathArgument | None = None,
    overrides: Sequence[str] = (),
    draw_direction: str | Vector | None = None,
    dataset: str | None = None,
    run: str | None = None,
    pose: PathArgument | Floats | None = None,
    cad_unit: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> Simulation:
    """Simulate thermoforming the part in `cad`, check its design, and write the files to `out` if it is set.

    `sheet_thickness` is in mm. Only the settings of `manifest` are read, and the arguments override them.
    Raises `InputError` for an invalid input, and `FormriskError` if the solver does not converge.
    """
    if sheet_thickness is not None and not 0 < sheet_thickness < np.inf:
        raise InputError(Message("simulate.invalid_thickness", value=str(sheet_thickness)))
    options: dict[str, tuple[str, Any]] = {
        "--material": ("forming.material", material),
        "--sheet-thickness": (
            "forming.conditions.sheet_thickness",
            sheet_thickness and f"{sheet_thickness:g} mm",
        ),
        "--draw-direction": (
            "draw_direction",
            None if draw_direction is None else parse_direction(draw_direction),
        ),
        "--cad-unit": ("cad_unit", cad_unit and parse_cad_unit(cad_unit)),
        "--encoding": ("encoding", encoding),
    }
    settings = read_settings(None if manifest is None else Path(manifest), dataset, overrides, options)
    path = find_file(cad, "--cad")
    with ExitStack() as stack:
        writer = (
            None if out is None else stack.enter_context(open_output_directory(Path(out), None, overwrite))
        )
        if settings.dataset.cad_unit is None and path.suffix.lower() in MESH_SUFFIXES:
            stack.enter_context(_suggest_cad_unit())
        with use_encoding(settings.dataset.encoding):
            conditions = read_run_conditions(settings, process, run)
            cad_to_machine = None if pose is None else read_pose(pose)
        recipe = resolve_recipe(conditions.forming, conditions.inputs)
        with JobRunner(1, progress) as runner:
            part = load_part(path, cad_to_machine, settings, conditions.inputs, runner)
        simulation = _simulate_part(part, conditions, recipe, _build_provenance(settings, part, conditions))
        if writer:
            write_simulation(writer, simulation)
    return simulation


def _simulate_part(
    part: LoadedPart,
    conditions: RunConditions,
    resolved: ResolvedRecipe,
    provenance: dict[str, Any],
) -> Simulation:
    forming, recipe = conditions.forming, resolved.recipe
    constants = resolve_constants(forming)
    tooling = _build_part_tooling(part, forming, recipe.sheet_thickness_mm)
    limits = resolve_limits(forming, tooling, recipe.sheet_thickness_mm, constants.constants)
    result = simulate_forming(tooling, recipe, constants.constants)
    shape = measure_shape(part.placed_design, tooling)
    is_temperature_known = isinstance(recipe.heating, Oven) or "sheet_temperature" in forming.conditions
    checks, findings = run_checks(
        part.design, build_checks(tooling, result, shape, limits, is_temperature_known)
    )
    forming_assumptions = [
        assumption
        if assumption.key.startswith("heaters")
        else replace(assumption, key=f"forming.{assumption.key}")
        for source in (conditions, resolved, tooling, limits, constants)
        for assumption in source.assumptions
    ]
    return Simulation(
        name=part.path.stem,
        material=forming.material,
        tool_kind=tooling.kind,
        conditions=_list_conditions(recipe),
        design=part.design,
        arrays=_build_arrays(part.design.grid, result, shape, compute_risk(part.design.grid, result, limits)),
        checks=checks,
        findings=findings,
        assumptions=[*part.assumptions, *forming_assumptions],
        warnings=[*part.warnings, *conditions.warnings, Message("simulate.unvalidated")],
        notes=[*part.design.surface.messages, *conditions.notes],
        provenance=provenance,
    )


def _build_part_tooling(part: LoadedPart, forming: Forming, sheet_thickness_mm: float) -> Tooling:
    try:
        tooling = build_tooling(part.placed_design, forming, part.mould, part.plug)
        check_sheet_thickness(tooling, sheet_thickness_mm)
    except InputError as error:
        raise InputError(add_prefix(part.path.name, error.message)) from error
    return tooling


@contextmanager
def _suggest_cad_unit() -> Iterator[None]:
    """Add the option that sets a mesh's unit to an error about the size of the part."""
    try:
        yield
    except InputError as error:
        messages = error.message.iter_messages() if isinstance(error.message, Message) else ()
        if any(message.code in _SIZE_ERROR_CODES for message in messages):
            raise InputError(*error.messages, Message("simulate.set_cad_unit")) from error
        raise


def _list_conditions(recipe: Recipe) -> dict[str, float]:
    conditions = {
        "sheet_thickness_mm": recipe.sheet_thickness_mm,
        "pressure_kpa": recipe.pressure_kpa,
        "mould_temperature_c": recipe.mould_temperature_c,
    }
    if not isinstance(oven := recipe.heating, Oven):
        return conditions | {"sheet_temperature_c": oven}
    return conditions | {
        "heating_time_s": oven.heating_time_s,
        "transfer_time_s": oven.transfer_time_s,
        "ambient_temperature_c": oven.ambient_temperature_c,
    }


def _build_arrays(grid: Grid, result: FormingResult, shape: ShapeMeasures, risk: Risk) -> dict[str, Array]:
    return {
        "xyz": grid.xyz,
        "area": grid.area,
        "thickness_mm": result.thickness_mm,
        "gap_mm": result.gap_mm,
        "temperature_c": result.temperature_c,
        "risk": risk.total,
        "risk_thinning": risk.thinning,
        "risk_bridging": risk.bridging,
        "risk_webbing": risk.webbing,
        "webbing": result.excess_width,
        "compressive_stress_mpa": result.compressive_stress_mpa,
        "stretch": result.major_stretch,
        "unresolved_gap_mm": result.unresolved_gap_mm,
        "source_xy": result.source_xy,
        "draft_deg": shape.draft_deg.values,
        "undercut_deg": shape.undercut_deg,
        "radius_mm": shape.radius_mm.values,
        "cad_face": grid.cad_face,
    }


def _build_provenance(
    settings: SimulationSettings, part: LoadedPart, conditions: RunConditions
) -> dict[str, Any]:
    """Return the record of the inputs. It has file names, and no directory of this machine."""
    libraries = get_library_versions(["formrisk"])
    sources = dict.fromkeys([*part.sources, *conditions.sources, *filter(None, [settings.manifest])])
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "formrisk_version": libraries["formrisk"],
        "inputs": [{"file": path.name, "sha256": file_sha256(path)} for path in sources],
        "settings": dump_simulation_settings(
            settings.dataset.model_copy(update={"forming": conditions.forming}), settings.grid
        ),
        "cad_to_machine": part.cad_to_machine.tolist(),
        "libraries": libraries,
        "platform": get_platform_metadata(),
    }
