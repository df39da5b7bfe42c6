"""Reads and labels the data of a manifest. This is the first stage of both `run` and `inspect`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from formrisk.core.examples import Fold
from formrisk.core.labels import Output
from formrisk.core.plan import Plan
from formrisk.core.records import record
from formrisk.core.rotations import NO_ROTATION, DrawAxisRotation
from formrisk.execution.runner import JobRunner
from formrisk.intake.cad import find_cad_sources
from formrisk.pipeline.leakage import check_target_leakage
from formrisk.pipeline.portable_paths import PathRewriter, get_case_files
from formrisk.pipeline.stages.blank_conditions import assume_blank_conditions
from formrisk.pipeline.stages.case_entries import CaseEntry
from formrisk.pipeline.stages.case_loading import read_case_entries
from formrisk.pipeline.stages.design_loading import DesignPlacement, DesignSummary, read_designs
from formrisk.pipeline.stages.fold_building import build_folds
from formrisk.pipeline.stages.name_validation import check_data_names
from formrisk.pipeline.stages.physics_validation import check_physics_inputs
from formrisk.pipeline.stages.placement_validation import check_placements
from formrisk.pipeline.stages.simulation_jobs import CaseSimulation, run_simulations
from formrisk.pipeline.stages.simulation_selection import build_simulation_requests
from formrisk.pipeline.stages.target_building import (
    BuiltTarget,
    CachedRegistration,
    build_targets,
    collect_case_labels,
    register_scans,
)
from formrisk.pipeline.stages.tool_files import find_dataset_tool_files
from formrisk.pipeline.status_leakage import check_status_leakage, infer_status


@record
class Study:
    """A plan with its cases, designs, registrations, labels and folds."""

    plan: Plan
    entries: Mapping[str, CaseEntry]  # by case, in name order
    designs: Mapping[str, DesignSummary]
    registrations: Mapping[str, CachedRegistration]  # by case, for the cases that have a scan
    targets: Mapping[str, BuiltTarget]
    folds: Mapping[str, tuple[Fold, ...]]  # by split
    files: Mapping[Path, str]  # every input file, and its SHA-256
    rewrite_paths: PathRewriter
    rotation: DrawAxisRotation = NO_ROTATION  # applied to every case in the inputs built from this study
    simulations: Mapping[str, CaseSimulation] = field(default_factory=dict)  # by case: see `add_simulations`

    def add_simulations(self, runner: JobRunner) -> "Study":
        """Return a copy with the forming simulation of each case that needs one."""
        requests = build_simulation_requests(self.plan, self.entries, self.designs, runner)
        return replace(self, simulations=run_simulations(requests, runner))

    def get_placement(self, case: str) -> DesignPlacement:
        entry = self.entries[case]
        return DesignPlacement(
            self.designs[entry.design].key, entry.case.cad_to_machine, entry.draw_direction, self.rotation
        )

    @cached_property
    def cases_by_design(self) -> dict[str, list[str]]:
        cases: dict[str, list[str]] = {design: [] for design in self.designs}
        for case, entry in self.entries.items():
            cases[entry.design].append(case)
        return cases

    @cached_property
    def has_mixed_footprints(self) -> bool:
        """Whether some cases have heater footprints and others have none."""
        return len({entry.case.inputs.heater_projection_valid for entry in self.entries.values()}) > 1

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """Every output of every target variant, by its full name."""
        return {
            name: label.output
            for target in self.targets.values()
            for case in target.labels
            for name, label in target.get_output_labels(case).items()
        }

    @cached_property
    def heater_unit(self) -> str:
        """The unit of all heater zones. Without any, it is the unit that the heater channels declare."""
        inputs = (entry.case.inputs for entry in self.entries.values())
        return next((case_inputs.heater_unit for case_inputs in inputs if case_inputs.heaters), "°C")

    @cached_property
    def evidence_grades(self) -> tuple[str, ...]:
        """The evidence grades of the labels. They are displayed with every score."""
        grades = {labels.grade for target in self.targets.values() for labels in target.labels.values()}
        return tuple(sorted(grades or {entry.case.evidence.grade for entry in self.entries.values()}))


def prepare_study(plan: Plan, runner: JobRunner) -> Study:
    runner.set_grid_size(plan.grid.nodes)
    entries = read_case_entries(plan, runner.cache.dataset_directory)
    # Hash the files right after reading them, so that the bundle cannot record the hash of a later edit.
    _hash_input_files(plan, entries, {}, runner)
    # Report an invalid split or a missing physical input before the CAD files are read.
    check_physics_inputs(plan, entries, build_folds(plan, entries))
    entries, designs = read_designs(plan, entries, runner)
    check_placements(plan, entries, designs, runner)
    folds = build_folds(plan, entries)
    entries = assume_blank_conditions(entries, chain.from_iterable(folds.values()))
    registrations = register_scans(plan, entries, designs, runner)
    targets = build_targets(plan, entries, designs, registrations, runner)
    check_data_names(plan, entries, targets)
    labels = {entry.name: collect_case_labels(targets, entry.name) for entry in entries}
    for entry in entries:
        check_target_leakage(plan, entry, designs[entry.design].grid, labels[entry.name])
    if not all(entry.status for entry in entries):
        statuses = {entry.name: entry.status or infer_status(labels[entry.name]) for entry in entries}
        check_status_leakage(entries, statuses)
    files = _hash_input_files(plan, entries, designs, runner)
    path_rewriter = PathRewriter(plan.base_directory, runner.cache.dataset_directory, files)
    return Study(
        plan,
        {entry.name: entry for entry in entries},
        designs,
        registrations,
        targets,
        folds,
        files,
        path_rewriter,
    ).add_simulations(runner)


def _hash_input_files(
    plan: Plan, entries: Sequence[CaseEntry], designs: Mapping[str, DesignSummary], runner: JobRunner
) -> dict[Path, str]:
    return {path: runner.hasher.hash_file(path) for path in _iter_input_files(plan, entries, designs)}


def _iter_input_files(
    plan: Plan, entries: Sequence[CaseEntry], designs: Mapping[str, DesignSummary]
) -> Iterator[Path]:
    yield from (plan.path, *plan.files)
    for key, dataset in plan.datasets.items():
        for file in find_dataset_tool_files(plan, key, dataset.forming).values():
            yield from find_cad_sources(file.path)
    for entry in entries:
        yield from entry.case.sources
        yield from get_case_files(entry).values()
    for design in designs.values():
        yield from design.job.sources
