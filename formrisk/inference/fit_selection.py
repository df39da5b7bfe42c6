"""Selects the fits of a bundle that are used for prediction. The selection does not depend on scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.inference_metadata import InferenceMetadata
from formrisk.core.errors import InputError, build_suggestion
from formrisk.core.messages import Message, Text
from formrisk.core.output_names import get_target_name, is_main_output
from formrisk.inference.prediction_options import PredictionOptions

T = TypeVar("T")
Fit = Mapping[str, Any]  # a record of provenance.json


@dataclass(frozen=True)
class ExperimentFits:
    """One experiment's fits."""

    experiment: str
    mean_fits: tuple[Fit, ...]  # their mean is the prediction
    std_fits: tuple[Fit, ...]  # their standard deviation is its spread


@dataclass(frozen=True)
class FitSelection:
    fits: tuple[ExperimentFits, ...]  # one for each target variant; the first predicts `target`
    target: str
    is_declared: bool  # whether the manifest selected the model, before any score was available
    split: str | None
    fold: str | None
    training_cases: tuple[str, ...]  # the union of the training cases of the selected fits
    notes: tuple[Message, ...]

    @property
    def is_final(self) -> bool:
        return not self.fits[0].mean_fits[0]["split"]


def select_fits(bundle: Bundle, metadata: InferenceMetadata, options: PredictionOptions) -> FitSelection:
    declared_names = metadata.get_declared_experiments()
    names = _resolve_experiments(metadata, options.experiment) if options.experiment else declared_names
    if not names and not metadata.experiments:
        raise InputError(Message("predict.no_models", bundle=bundle.directory))
    if not names:
        keys = list(dict.fromkeys(spec.model_key for spec in metadata.experiments.values()))
        raise InputError(
            Message(
                "predict.ambiguous_model",
                bundle=bundle.directory,
                models=keys,
                experiments=list(metadata.experiments),
            )
        )
    finished_fits = [fit for fit in bundle.fits if fit["experiment"] in names and fit["state"] == "done"]
    if not finished_fits:
        reasons = (fit["reason"] for fit in _read_fits(bundle) if fit["experiment"] in names)
        reason: Text = next(reasons, Message("predict.no_supported_fold"))
        raise InputError(
            Message("predict.no_finished_fit", bundle=bundle.directory, experiment=names[0], reason=reason)
        )
    split, fold = _select_split_and_fold(bundle, metadata, finished_fits, options)
    if options.seed is not None and options.seed not in (seeds := {fit["seed"] for fit in finished_fits}):
        raise InputError(
            Message("predict.unknown_seed", seed=options.seed, experiment=names[0], seeds=sorted(seeds))
        )

    fits_by_experiment = {
        name: _select_experiment_fits(name, finished_fits, split, fold, options) for name in names
    }
    usable_names = [name for name in names if fits_by_experiment[name].mean_fits]
    if not usable_names:
        reason = next(
            (
                fit["reason"]
                for fit in _read_fits(bundle)
                if fit["experiment"] in names and fit["fold"] == fold
            ),
            "",
        )
        raise InputError(
            Message(
                "predict.no_fit_for_selection", bundle=bundle.directory, experiment=names[0], reason=reason
            )
        )
    primary_name, target = _select_primary_output(bundle, metadata, usable_names, options.target)
    return FitSelection(
        fits=(
            fits_by_experiment[primary_name],
            *(fits_by_experiment[name] for name in usable_names if name != primary_name),
        ),
        target=target,
        is_declared=set(names) <= set(declared_names),
        split=split,
        fold=fold,
        training_cases=tuple(
            sorted(
                {
                    case
                    for fit in fits_by_experiment[primary_name].mean_fits
                    for case in get_fit_cases(bundle, metadata, fit)
                }
            )
        ),
        notes=tuple(
            Message("predict.experiment_omitted", experiment=name)
            for name in names
            if name not in usable_names
        ),
    )


def describe_fits(selection: FitSelection) -> Message:
    fits = selection.fits[0].mean_fits
    seeds = sorted({fit["seed"] for fit in fits})
    seed_description = (
        Message("trust.single_seed", seed=seeds[0])
        if len(seeds) == 1
        else Message("trust.mean_of_seeds", seed_count=len(seeds))
    )
    if selection.is_final:
        return Message("trust.final_fit", seeds=seed_description)
    if selection.fold is not None:
        return Message(
            "trust.single_fold", fold=selection.fold, split=selection.split, seeds=seed_description
        )
    if len(fits) == 1:
        return Message("trust.only_fit", split=selection.split)
    return Message("trust.mean_of_fits", fit_count=len(fits), split=selection.split)


def get_fit_cases(bundle: Bundle, metadata: InferenceMetadata, fit: Fit, subset: str = "train") -> list[str]:
    """Return the training cases of `fit`, or its scored cases if `subset` is "test"."""
    if fit["split"]:
        fold_key = fit["split"], fit["fold"]
        cases = next(
            fold[subset] for fold in bundle.provenance["folds"] if (fold["split"], fold["fold"]) == fold_key
        )
    else:
        cases = metadata.cases if subset == "train" else ()
    excluded = {(exclusion["case"], exclusion["target"]) for exclusion in bundle.provenance["exclusions"]}
    targets = metadata.experiments[fit["experiment"]].targets
    return [case for case in cases if any((case, target) not in excluded for target in targets)]


def subsample_evenly(items: Sequence[T], max_count: int) -> Sequence[T]:
    """Return at most `max_count` evenly spaced items."""
    return items[:: -(-len(items) // max_count) or 1]


def _read_fits(bundle: Bundle) -> list[Fit]:
    """Return the records of `bundle.fits`, with each `reason` restored as a message."""
    provenance = bundle.read_document("provenance.json")
    return [*provenance["fits"], *provenance.get("final_fits", ())]


def _resolve_experiments(metadata: InferenceMetadata, name: str) -> list[str]:
    keys = {spec.model_key for spec in metadata.experiments.values()}
    if name not in metadata.experiments and name not in keys:
        raise InputError(
            Message(
                "predict.unknown_experiment",
                name=name,
                suggestion=build_suggestion(name, metadata.experiments),
            )
        )
    return [name] if name in metadata.experiments else metadata.get_model_experiments(name)


def _select_split_and_fold(
    bundle: Bundle, metadata: InferenceMetadata, finished_fits: Sequence[Fit], options: PredictionOptions
) -> tuple[str | None, str | None]:
    splits = [
        split for split in bundle.index["splits"] if any(fit["split"] == split for fit in finished_fits)
    ]
    if options.split is not None:
        if options.split not in splits:
            raise InputError(
                Message(
                    "predict.unknown_split",
                    name=options.split,
                    suggestion=build_suggestion(options.split, splits),
                )
            )
        splits = [options.split]
    if options.fold is None:
        return next(iter(splits), None), None
    name = str(options.fold)
    folds = [fold for fold in bundle.provenance["folds"] if fold["split"] in splits]
    path_ids = bundle.index["folds"]
    matches = (
        [fold for fold in folds if name in (fold["fold"], path_ids[fold["split"]][fold["fold"]])]
        or [fold for fold in folds if fold["fold"] == f"fold-{name}"]
        or [
            fold
            for fold in folds
            if any(name in (case, metadata.cases[case].design) for case in fold["test"])
        ]
    )
    if not matches:
        # Do not accept a list index: it may be 0- or 1-based, and the wrong fold was trained on the part.
        if names := list(dict.fromkeys(fold["fold"] for fold in folds)):
            raise InputError(Message("predict.unknown_fold", name=name, folds=names))
        raise InputError(Message("predict.no_folds", name=name))
    if len(matches) > 1:
        choices = [f"--split {fold['split']} --fold {fold['fold']}" for fold in matches]
        raise InputError(Message("predict.ambiguous_fold", name=name, choices=choices))
    return matches[0]["split"], matches[0]["fold"]


def _select_experiment_fits(
    name: str, finished_fits: Sequence[Fit], split: str | None, fold: str | None, options: PredictionOptions
) -> ExperimentFits:
    experiment_fits = [
        fit for fit in finished_fits if fit["experiment"] == name and options.seed in (None, fit["seed"])
    ]
    fold_fits = tuple(fit for fit in experiment_fits if fit["split"] == split and fold in (None, fit["fold"]))
    final_fits = tuple(fit for fit in experiment_fits if not fit["split"])
    if final_fits and fold is None and not options.ensemble and options.split is None:
        return ExperimentFits(name, final_fits, fold_fits or final_fits)
    return ExperimentFits(name, fold_fits, fold_fits)


def _select_primary_output(
    bundle: Bundle, metadata: InferenceMetadata, names: Sequence[str], target: str | None
) -> tuple[str, str]:
    """Return the primary experiment and output: by default the middle variant and a binary main output."""
    outputs = bundle.index["targets"]
    ordered_names = [names[(len(names) - 1) // 2], *names]
    pairs = [
        (name, output)
        for name in ordered_names
        for variant in metadata.experiments[name].targets
        for output in outputs
        if get_target_name(output) == variant
    ]
    if target is None:
        return min(
            pairs, key=lambda pair: (not is_main_output(pair[1]), outputs[pair[1]]["kind"] != "binary")
        )
    matching_pairs = [pair for pair in pairs if pair[1] == target]
    if not matching_pairs:
        suggestion = build_suggestion(target, (pair[1] for pair in pairs))
        raise InputError(Message("predict.unknown_target", name=target, suggestion=suggestion))
    return matching_pairs[0]
