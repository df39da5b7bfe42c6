"""Applies each fold's trained weights to perturbed inputs of its test cases."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from formrisk.bundle import file_names
from formrisk.bundle.bundle_writer import BundleWriter
from formrisk.bundle.documents import Index
from formrisk.core.arrays import Arrays
from formrisk.core.messages import Text
from formrisk.core.output_names import is_main_output
from formrisk.core.perturbations import Perturbation, resize_representation
from formrisk.core.plan import Experiment, Sampling
from formrisk.core.records import record, seed_from
from formrisk.core.rotations import DrawAxisRotation
from formrisk.core.samples import SampleKind
from formrisk.evaluation.robustness_scores import RobustnessAccumulator
from formrisk.execution.cache.store import Cache, CacheKey
from formrisk.execution.runner import JobRunner
from formrisk.execution.workers.worker_process import JobOutcome
from formrisk.pipeline.stages.fit_jobs import ApplyWeightsJob
from formrisk.pipeline.stages.fit_scheduling import PlannedFit, get_tensor_layout
from formrisk.pipeline.stages.sampling import InputKeys, SamplingResult, build_inputs, build_samples
from formrisk.pipeline.stages.scoring import (
    collect_case_predictions,
    collect_fit_metadata,
    collect_ground_truth,
    collect_run_metadata,
)
from formrisk.pipeline.stages.study import Study


@record
class PermuteSamplesJob:
    """Permutes the sample and edge indices. Channels and operators are then recomputed from the result."""

    samples: CacheKey
    kind: SampleKind

    @property
    def affinity(self) -> str:
        return self.samples

    def run(self, cache: Cache) -> SamplingResult:
        samples = cache[self.samples].samples
        rng = np.random.default_rng(seed_from("relabel"))
        edge_count = len(samples.links.edges) if samples.links else 0
        sample_order = rng.permutation(len(samples))
        edge_order = rng.permutation(edge_count)
        return SamplingResult(samples.permute_samples(self.kind, sample_order, edge_order), 0.0)


def evaluate_robustness(
    writer: BundleWriter, study: Study, index: Index, fits: Sequence[PlannedFit], runner: JobRunner
) -> None:
    """Predict under each perturbation, and write the predictions and the robustness tables.

    An experiment with no sampling is skipped, because the perturbations do not affect its inputs.
    """
    if not (perturbations := study.plan.robustness.get_perturbations()):
        return
    accumulator = RobustnessAccumulator(collect_run_metadata(study), perturbations)
    tested_fits = [fit for fit in fits if fit.state == "done" and fit.fold.test and fit.experiment.sampling]
    for perturbation in perturbations:
        for fit, outcome in zip(
            tested_fits, _predict_perturbed(study, perturbation, tested_fits, runner), strict=True
        ):
            result = runner.cache[fit.key]
            before = collect_case_predictions(study, fit, result)
            after: dict[str, Arrays] = {}
            if isinstance(outcome, JobOutcome):
                predictions = collect_case_predictions(study, fit, result, runner.cache[outcome.key])
                for case, arrays in predictions.items():
                    after[case] = {name: values for name, values in arrays.items() if is_main_output(name)}
            fit_metadata = collect_fit_metadata(
                study, fit if isinstance(outcome, JobOutcome) else replace(fit, reason=outcome), result
            )
            split_id, experiment_id = index.splits[fit.split], index.experiments[fit.experiment.name]
            for case in fit.fold.test:
                if case in after:
                    file = file_names.get_prediction_file(
                        split_id, experiment_id, fit.seed, index.cases[case]
                    )
                    writer.write_arrays(file_names.get_robustness_file(perturbation.name, file), after[case])
                accumulator.add_case(
                    perturbation,
                    fit_metadata,
                    collect_ground_truth(study, fit.experiment, case),
                    before[case],
                    after.get(case, {}),
                )
    for name, table in accumulator.build_tables().items():
        writer.write_table(name, table.rows, table.columns)


def _predict_perturbed(
    study: Study, perturbation: Perturbation, fits: Sequence[PlannedFit], runner: JobRunner
) -> list[JobOutcome | Text]:
    """Return, for each fit, the outcome of its job on the perturbed inputs, or an error message."""
    inputs = _build_perturbed_inputs(study, perturbation, fits, runner)
    results: dict[int, JobOutcome | Text] = {}
    jobs = {}
    for fit_index, fit in enumerate(fits):
        experiment = fit.experiment
        test_inputs = [inputs[experiment.name, case] for case in fit.fold.test]
        results[fit_index] = next((reason for reason in test_inputs if isinstance(reason, Text)), "")
        if not results[fit_index]:
            input_keys = tuple(keys for keys in test_inputs if isinstance(keys, InputKeys))
            jobs[fit_index] = ApplyWeightsJob(
                experiment.model,
                experiment.mask,
                get_tensor_layout(experiment),
                fit.key,
                input_keys,
                experiment.name,
            )
    for fit_index, outcome in runner.run_jobs(f"Testing {perturbation.name}", jobs).items():
        results[fit_index] = outcome.error or outcome
    return list(results.values())


def _build_perturbed_inputs(
    study: Study, perturbation: Perturbation, fits: Sequence[PlannedFit], runner: JobRunner
) -> Mapping[tuple[str, str], InputKeys | Text]:
    samplings = {
        sampling: _resize_sampling(sampling, perturbation)
        for fit in fits
        if (sampling := fit.experiment.sampling)
    }
    experiments: dict[Experiment, Experiment] = {
        experiment: replace(experiment, sampling=samplings[experiment.sampling])
        for experiment in study.plan.experiments
        if experiment.sampling in samplings
    }
    requests = dict.fromkeys((experiments[fit.experiment], case) for fit in fits for case in fit.fold.test)
    perturbed_study = replace(
        study,
        plan=replace(study.plan, samplings=tuple(samplings.values())),
        entries={case: study.entries[case] for case in sorted({case for _, case in requests})},
        rotation=DrawAxisRotation(perturbation.amount or 0)
        if perturbation.kind == "rotate"
        else study.rotation,
    )
    sample_outcomes = build_samples(perturbed_study, runner)
    if perturbation.kind == "relabel":
        kinds = {sampling.name: sampling.representation.kind for sampling in samplings}
        jobs = {
            pair: PermuteSamplesJob(outcome.key, kinds[pair[0]])
            for pair, outcome in sample_outcomes.items()
            if not outcome.error
        }
        sample_outcomes |= runner.run_jobs("Relabelling samples", jobs)
    return build_inputs(perturbed_study, requests, sample_outcomes, runner)


def _resize_sampling(sampling: Sampling, perturbation: Perturbation) -> Sampling:
    if perturbation.kind != "remesh" or perturbation.amount is None:
        return sampling
    return replace(
        sampling, representation=resize_representation(sampling.representation, perturbation.amount)
    )
