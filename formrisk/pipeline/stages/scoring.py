"""Converts a study and its fits to the inputs of `ScoreAccumulator`."""

from collections.abc import Mapping, Sequence

import numpy as np

from formrisk.core.arrays import Array, Arrays
from formrisk.core.plan import Experiment
from formrisk.evaluation.score_accumulator import ScoreAccumulator
from formrisk.evaluation.scoring_metadata import (
    ExperimentMetadata,
    FitMetadata,
    GroundTruth,
    RunMetadata,
    SplitMetadata,
)
from formrisk.pipeline.stages.fit_jobs import FitResult
from formrisk.pipeline.stages.fit_scheduling import PlannedFit
from formrisk.pipeline.stages.fold_building import collect_case_metadata
from formrisk.pipeline.stages.study import Study
from formrisk.pipeline.stages.target_building import get_design_regions


def collect_case_predictions(
    study: Study, fit: PlannedFit, result: FitResult, perturbed_predictions: Sequence[Arrays] = ()
) -> dict[str, dict[str, Array]]:
    """Return the predictions by case and output name.

    Class columns follow the study's class list, and a class absent from the training cases has probability
    zero. `perturbed_predictions`, if not empty, replaces `result.predictions`.
    """
    predictions: dict[str, dict[str, Array]] = {}
    for case, arrays in zip(fit.fold.test, perturbed_predictions or result.predictions, strict=True):
        predictions[case] = dict(arrays)
        for name, output in result.outputs.items():
            if output.kind == "categorical":
                classes = study.outputs[name].classes
                probabilities = predictions[case][name] = np.zeros(
                    (len(arrays[name]), len(classes)), np.float32
                )
                probabilities[:, [classes.index(class_name) for class_name in output.classes]] = arrays[name]
    return predictions


def collect_run_metadata(study: Study) -> RunMetadata:
    plan = study.plan
    cases = collect_case_metadata(study.entries.values())
    experiments = {
        experiment.name: _collect_experiment_metadata(study, experiment) for experiment in plan.experiments
    }
    splits = {name: SplitMetadata(plan.splits[name].by, folds) for name, folds in study.folds.items()}
    excluded_cases = {name: target.exclusion_reasons.keys() for name, target in study.targets.items()}
    return RunMetadata(plan.task, cases, experiments, splits, plan.metrics, excluded_cases)


def score_fit(
    accumulator: ScoreAccumulator,
    study: Study,
    fit: PlannedFit,
    result: FitResult | None,
    predictions: Mapping[str, Arrays],
) -> None:
    """Score each test case of `fit`, whatever its state. A final fit has no test cases."""
    fit_metadata = collect_fit_metadata(study, fit, result)
    for case in fit.fold.test:
        accumulator.add_case(
            fit_metadata, collect_ground_truth(study, fit.experiment, case), predictions.get(case, {})
        )


def collect_fit_metadata(study: Study, fit: PlannedFit, result: FitResult | None) -> FitMetadata:
    return FitMetadata(
        split=fit.split,
        fold=fit.fold.name,
        experiment=fit.experiment.name,
        seed=fit.seed,
        state=fit.state,
        reason=study.rewrite_paths(fit.reason),
        parameters=result.parameter_count if result else None,
        untrained=result.untrained_reasons if result else {},
    )


def collect_ground_truth(study: Study, experiment: Experiment, case: str) -> GroundTruth:
    design = study.entries[case].design
    grid = study.designs[design].grid
    targets = {variant.name: study.targets[variant.name] for variant in experiment.targets}
    return GroundTruth(
        case,
        grid,
        labels={
            name: label
            for target in targets.values()
            for name, label in target.get_output_labels(case).items()
        },
        evidence={
            name: target.labels[case].grade for name, target in targets.items() if case in target.labels
        },
        regions={
            name: box.contains(grid.xyz) for name, box in get_design_regions(study.plan, design).items()
        },
    )


def _collect_experiment_metadata(study: Study, experiment: Experiment) -> ExperimentMetadata:
    sampling = experiment.sampling
    return ExperimentMetadata(
        model=experiment.model_key,
        type=study.plan.resolved["models"][experiment.model_key]["type"],
        input=sampling.key if sampling else "",
        size=sampling.representation.size if sampling else None,
        mask=experiment.mask_key,
        variant="+".join(variant.name for variant in experiment.targets if variant.name != variant.key),
        targets=tuple(variant.name for variant in experiment.targets),
        seeds=experiment.training.seeds,
    )
