"""Validates a manifest against its tables, and summarizes the planned run."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from formrisk.core.errors import InputError
from formrisk.core.message_storage import encode_document
from formrisk.core.plan import Plan
from formrisk.execution.cache.store import Cache
from formrisk.manifest.load import load_plan
from formrisk.pipeline.stages.blank_conditions import assume_blank_conditions
from formrisk.pipeline.stages.case_entries import CaseEntry
from formrisk.pipeline.stages.case_loading import read_case_entries
from formrisk.pipeline.stages.fold_building import build_folds, count_fits
from formrisk.pipeline.stages.physics_validation import check_physics_inputs
from formrisk.pipeline.stages.reading_filter import remove_post_process_readings
from formrisk.pipeline.stages.simulation_selection import (
    needs_simulation,
    receives_response,
    receives_simulation,
)
from formrisk.simulation.recipe_resolution import resolve_recipe


def validate(manifest: Path | str, *, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Validate a manifest and its tables, without reading CAD or scans, and return the plan as JSON data."""
    plan = load_plan(Path(manifest), overrides)
    entries = read_case_entries(plan, Cache.open_default().dataset_directory)
    folds = build_folds(plan, entries)
    check_physics_inputs(plan, entries, folds)
    summary: dict[str, Any] = {
        "name": plan.name,
        "task": plan.task,
        "cases": len(entries),
        "designs": len({entry.design for entry in entries}),
        "targets": [variant.name for variant in plan.targets],
        "representations": [sampling.name for sampling in plan.samplings],
        "splits": {
            key: {"by": plan.splits[key].by, "folds": len(split_folds)} for key, split_folds in folds.items()
        },
        "metrics": list(plan.metrics),
        "experiments": [
            {
                "experiment": experiment.name,
                "model": experiment.model_key,
                "input": experiment.sampling.name if experiment.sampling else "",
                "mask": experiment.mask_key,
                "targets": [variant.name for variant in experiment.targets],
                "seeds": list(experiment.training.seeds),
            }
            for experiment in plan.experiments
        ],
        "fits": count_fits(plan, folds),
    }
    if runs := [entry.case.inputs for entry in entries if entry.case.inputs.forming]:
        summary["simulations"] = sum(needs_simulation(plan, inputs) for inputs in runs)
        entries = assume_blank_conditions(entries, chain.from_iterable(folds.values()))
        summary["ensemble_simulations"] = sum(_count_ensemble_members(plan, entry) for entry in entries)
        for experiment, row in zip(plan.experiments, summary["experiments"], strict=True):
            row["simulation"] = any(receives_simulation(plan, experiment, inputs) for inputs in runs)
    document: dict[str, Any] = encode_document(summary)
    return document


def _count_ensemble_members(plan: Plan, entry: CaseEntry) -> int:
    """Return the size of the case's ensemble: 0 if no model takes it, or if the recipe is incomplete."""
    inputs = entry.case.inputs
    if not inputs.forming or not any(
        receives_response(plan, experiment, inputs) for experiment in plan.experiments
    ):
        return 0
    try:
        resolved = resolve_recipe(
            inputs.forming, remove_post_process_readings(inputs), entry.assumed_conditions
        )
    except InputError:
        return 0
    from formrisk.simulation.ensemble import select_member_coordinates  # imports Numba

    return len(select_member_coordinates(inputs.forming, resolved.recipe))
