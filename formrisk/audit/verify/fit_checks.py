"""Checks that every fit in the manifest is recorded, and has a prediction for each test case."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

from formrisk.audit.bundle_metadata import BundleMetadata, build_fit_name
from formrisk.audit.installed_plugins import is_built_in
from formrisk.audit.verify.calibration_checks import check_calibration_tables
from formrisk.audit.verify.findings import AuditFinding, CoverageFinding, ErrorFinding, NoteFinding
from formrisk.bundle.results_digest import iter_array_files
from formrisk.core.examples import Fold
from formrisk.core.messages import Message
from formrisk.core.output_names import get_target_name
from formrisk.core.plan import MAX_FITS, SIMULATION_MODEL_TYPE

_FIT_KEY_FIELDS = ("experiment", "split", "fold", "seed")


def check_fits(metadata: BundleMetadata) -> Iterator[AuditFinding]:
    bundle = metadata.bundle
    yield from _check_experiments(metadata)
    yield from _check_planned_fits(metadata)
    expected_files: set[str] = set()
    unscored_fits = defaultdict(list)
    for fit in bundle.fits:
        if fit["state"] == "pending":
            yield ErrorFinding(Message("verify.pending_fit", fit=build_fit_name(fit)))
        elif (fold := metadata.get_fit_cases(fit)) is None:
            continue
        elif fit["state"] == "done":
            cases_by_file = {
                bundle.get_prediction_file(fit["split"], fit["experiment"], case, fit["seed"]): case
                for case in fold.test
            }
            expected_files.update(cases_by_file)
            for case in (case for name, case in cases_by_file.items() if not bundle.has_file(name)):
                yield ErrorFinding(Message("verify.missing_prediction", case=case, fit=build_fit_name(fit)))
        else:
            unscored_fits[fit["state"], fit["reason"]].append(build_fit_name(fit))
            is_built_in_model = is_built_in("models", metadata.experiments[fit["experiment"]].type)
            if (
                fit["state"] == "skipped"
                and is_built_in_model
                and (outputs := find_trainable_outputs(metadata, fit, fold))
            ):
                yield ErrorFinding(
                    Message("verify.unjustified_skip", fit=build_fit_name(fit), outputs=outputs)
                )
            if fit["weights"]:
                yield ErrorFinding(
                    Message("verify.unexpected_weights", fit=build_fit_name(fit), state=fit["state"])
                )
    for name in sorted(set(iter_array_files(bundle, "predictions")) - expected_files):
        yield ErrorFinding(Message("verify.unexpected_prediction", file=name))
    for (state, reason), fit_names in unscored_fits.items():
        if state == "failed":
            yield NoteFinding(
                Message("verify.failed_fits", count=len(fit_names), fit=fit_names[0], reason=reason)
            )
        else:
            yield NoteFinding(
                Message("verify.skipped_fits", count=len(fit_names), fit=fit_names[0], reason=reason)
            )
    yield CoverageFinding(
        Message("audit.covered_fits", fit_count=len(bundle.fits), prediction_count=len(expected_files))
    )
    yield from check_calibration_tables(metadata)


def find_trainable_outputs(metadata: BundleMetadata, fit: dict[str, Any], fold: Fold) -> set[str]:
    """Return the outputs for which the training cases of `fold` have enough labels to train."""
    targets, outputs = metadata.experiments[fit["experiment"]].targets, metadata.bundle.index["targets"]
    return {
        name
        for case in fold.train
        for name, counts in metadata.label_counts[case].items()
        if get_target_name(name) in targets
        and (
            counts.positive_count
            if outputs[name]["kind"] == "binary"
            else counts.scored_count and name in targets
        )
    }


def _get_training_settings(metadata: BundleMetadata, model: str) -> dict[str, Any]:
    return {**metadata.manifest["training"], **metadata.manifest["models"][model]["training"]}


def _check_experiments(metadata: BundleMetadata) -> Iterator[ErrorFinding]:
    """Compare experiments.csv with the manifest, expanded as data: loading it would import its models."""
    manifest, configurations_by_model = metadata.manifest, defaultdict(set)
    for name, experiment in metadata.experiments.items():
        configurations_by_model[experiment.model].add(
            (experiment.input, experiment.size, experiment.mask, frozenset(experiment.targets))
        )
        if manifest["models"].get(experiment.model, {}).get("type") != experiment.type:
            yield ErrorFinding(Message("verify.unknown_experiment", experiment=name))
        elif set(experiment.seeds) != set(
            seeds := _get_training_settings(metadata, experiment.model)["seeds"]
        ):
            yield ErrorFinding(
                Message("verify.seed_mismatch", experiment=name, seeds=experiment.seeds, expected=seeds)
            )
    variants = [
        [name for name, manifest_key in metadata.variants.items() if manifest_key == key]
        for key in manifest["targets"]
    ]
    for key, model in manifest["models"].items():
        inputs = [
            (name, size)
            for name in model["input"]
            for size in _ensure_list(manifest["preprocessing"][name]["size"])
        ]
        model_variants = variants
        if model["type"] == SIMULATION_MODEL_TYPE:
            # A target without any label has no kind in the index, so the recorded experiments decide.
            outputs = metadata.bundle.index["targets"]
            binary_names = {name for name, output in outputs.items() if output["kind"] == "binary"}
            binary_names.update(*(targets - outputs.keys() for *_, targets in configurations_by_model[key]))
            model_variants = [names for names in variants if binary_names.intersection(names)]
        for (name, size), mask, *targets in product(inputs or [("", None)], model["masks"], *model_variants):
            if (expected := (name, size, mask, frozenset(targets))) not in configurations_by_model[key]:
                yield ErrorFinding(
                    Message(
                        "verify.missing_input_experiment",
                        model=key,
                        input=name,
                        size=size,
                        mask=mask,
                        targets=targets,
                    )
                    if name
                    else Message("verify.missing_experiment", model=key, mask=mask, targets=targets)
                )
                return
            configurations_by_model[key].remove(expected)
        if configurations_by_model[key]:
            yield ErrorFinding(Message("verify.unexpected_experiment", model=key))


def _ensure_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _check_planned_fits(metadata: BundleMetadata) -> Iterator[ErrorFinding]:
    recorded_counts = Counter(tuple(fit[key] for key in _FIT_KEY_FIELDS) for fit in metadata.bundle.fits)
    planned: set[tuple[Any, ...]] = set()
    for (name, split, fold), cases in metadata.fit_cases.items():
        if (model := metadata.experiments[name].model) in metadata.manifest["models"]:
            training = _get_training_settings(metadata, model)
            if cases.test if split else training.get("final_fit"):
                planned.update((name, split, fold, seed) for seed in training["seeds"])
        if len(planned) > 2 * MAX_FITS:
            yield ErrorFinding(Message("verify.too_many_fits"))
            return
    for fit in _format_fit_keys(planned - recorded_counts.keys()):
        yield ErrorFinding(Message("verify.missing_fit", fit=fit))
    for fit in _format_fit_keys(recorded_counts.keys() - planned):
        yield ErrorFinding(Message("verify.unexpected_fit", fit=fit))
    for fit in _format_fit_keys(key for key, count in recorded_counts.items() if count > 1):
        yield ErrorFinding(Message("verify.duplicate_fit", fit=fit))


def _format_fit_keys(keys: Iterable[tuple[Any, ...]]) -> list[Message]:
    return [build_fit_name(dict(zip(_FIT_KEY_FIELDS, key, strict=True))) for key in sorted(keys)]
