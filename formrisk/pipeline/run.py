"""Runs the stages of a manifest in order, and writes a bundle."""

from collections.abc import Sequence
from itertools import count, product
from pathlib import Path

from formrisk.bundle import file_names
from formrisk.bundle.bundle_reader import Bundle, open_bundle
from formrisk.bundle.bundle_writer import BundleWriter, is_unfinished
from formrisk.bundle.documents import Index
from formrisk.bundle.output_directory import check_path_length, create_bundle, is_in_use
from formrisk.bundle.path_ids import build_path_ids
from formrisk.core.plan import Plan
from formrisk.core.rotations import NO_ROTATION
from formrisk.execution.runner import JobRunner, ProgressCallback
from formrisk.manifest.load import load_plan
from formrisk.pipeline.export.audit_export import write_audit_data
from formrisk.pipeline.export.display_export import write_display_data
from formrisk.pipeline.export.ensemble_export import write_ensemble_summary
from formrisk.pipeline.export.inference_metadata_export import write_inference_metadata
from formrisk.pipeline.export.mark_review_export import write_mark_review
from formrisk.pipeline.export.replay_export import write_replay_data
from formrisk.pipeline.export.result_writer import ResultWriter
from formrisk.pipeline.export.study_export import build_index, write_study_data, write_study_documents
from formrisk.pipeline.stages.fit_scheduling import build_fit_inputs, plan_fits, run_fits
from formrisk.pipeline.stages.model_checks import check_models
from formrisk.pipeline.stages.quality_jobs import measure_representation_quality
from formrisk.pipeline.stages.robustness_jobs import evaluate_robustness
from formrisk.pipeline.stages.sampling import build_samples
from formrisk.pipeline.stages.study import prepare_study
from formrisk.report.html.report_page import render_report_files


def run(
    manifest: Path | str,
    out: Path | str | None = None,
    *,
    overrides: Sequence[str] = (),
    jobs: int | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    scheduler: str | None = None,
) -> Bundle:
    """Run a manifest and return its bundle, written to `out` or else to a new directory under ./results.

    A failed fit does not raise. It is recorded in the results and counted by `Bundle.failure_count`.
    """
    plan = load_plan(Path(manifest), overrides)
    output_directory = _select_output_directory(plan, overwrite) if out is None else Path(out)
    return run_plan(plan, output_directory, JobRunner(jobs, progress, scheduler=scheduler), overwrite)


def run_plan(plan: Plan, output_directory: Path, runner: JobRunner, overwrite: bool = False) -> Bundle:
    with runner, create_bundle(output_directory, overwrite) as writer:
        run_stages(writer, plan, runner)
    return open_bundle(output_directory)


def run_stages(writer: BundleWriter, plan: Plan, runner: JobRunner) -> None:
    """Run every stage, from reading the cases to writing the report."""
    study = prepare_study(plan, runner)
    index = build_index(study)
    check_path_length(writer.directory, _find_longest_file_name(plan, index))
    write_study_data(writer, study, index)
    write_inference_metadata(writer, study, index)
    write_audit_data(writer, study, index, runner)
    write_study_documents(writer, study, index)

    sample_outcomes = build_samples(study, runner)
    quality_rows = measure_representation_quality(study, sample_outcomes, runner)
    planned_fits = list(plan_fits(study))
    inputs = build_fit_inputs(study, planned_fits, sample_outcomes, runner)
    write_display_data(writer, study, index, sample_outcomes, inputs[NO_ROTATION], runner)
    setups = write_ensemble_summary(writer, study, inputs[NO_ROTATION], runner)

    results = ResultWriter(writer, study, index, planned_fits, quality_rows, setups, runner)
    run_fits(study, planned_fits, inputs, runner, results.add_fit, results.write_partial_results)
    write_replay_data(writer, study, index, results.fits, inputs[NO_ROTATION], runner)
    evaluate_robustness(writer, study, index, results.fits, runner)
    model_checks = check_models(study, results.fits, sample_outcomes, runner)
    results.write_results(model_checks)
    write_mark_review(writer)
    _write_report(writer)


def _find_longest_file_name(plan: Plan, index: Index) -> str:
    """Return the longest relative path among the weights and predictions that the run can write."""
    case_id = max(index.cases.values(), key=len, default="")
    names = [""]
    for experiment, (split, split_id) in product(plan.experiments, index.splits.items()):
        fit_ids = split_id, index.experiments[experiment.name], max(experiment.training.seeds)
        names.append(prediction_file := file_names.get_prediction_file(*fit_ids, case_id))
        names += [
            file_names.get_fold_weights_file(*fit_ids, fold_id)
            for fold_id in index.folds.get(split, {}).values()
        ]
        names += [
            file_names.get_robustness_file(perturbation.name, prediction_file)
            for perturbation in plan.robustness.get_perturbations()
        ]
    return max(names, key=len)


def _write_report(writer: BundleWriter) -> None:
    for name, text in render_report_files(open_bundle(writer.directory)):
        writer.write_text(name, text)


def _select_output_directory(plan: Plan, overwrite: bool) -> Path:
    """Return the first path under ./results that is unused or holds an interrupted run of this name."""
    name = build_path_ids([plan.name])[plan.name]
    candidates = (Path("results", name if suffix == 1 else f"{name}-{suffix}") for suffix in count(1))
    return next(
        path
        for path in candidates
        if overwrite or not path.exists() or (is_unfinished(path) and not is_in_use(path))
    )
