"""Iterates over a bundle's held-out cases, each with its labels and the prediction of one fit."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields

import numpy as np

from formrisk.audit.bundle_metadata import BundleMetadata
from formrisk.audit.verify.findings import ErrorFinding
from formrisk.audit.verify.fit_checks import find_trainable_outputs
from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.surfaces import restore_design
from formrisk.core.arrays import Array
from formrisk.core.labels import Label
from formrisk.core.messages import Message, Text
from formrisk.core.output_names import get_target_name
from formrisk.core.records import record
from formrisk.core.settings import Region
from formrisk.evaluation.grouping import group_rows
from formrisk.evaluation.scoring_metadata import FitMetadata, GroundTruth


@record
class HeldOutCase:
    fit: FitMetadata
    truth: GroundTruth
    prediction_file: str
    required_outputs: Collection[str]  # outputs for which the fit had training labels


def iter_held_out_cases(metadata: BundleMetadata) -> Iterator[HeldOutCase]:
    """Yield the held-out cases grouped by design, so that each grid and each label is read once."""
    bundle, fits_by_case = metadata.bundle, defaultdict(list)
    for fit in bundle.read_provenance()["fits"]:
        if fold := metadata.get_fit_cases(fit):
            untrained = _read_untrained_reasons(bundle, fit["weights"]) if fit["weights"] else {}
            recorded_fields = {
                field.name: fit[field.name] for field in fields(FitMetadata) if field.name in fit
            }
            fit_metadata = FitMetadata(**recorded_fields, untrained=untrained)
            required_outputs = find_trainable_outputs(metadata, fit, fold)
            for case in fold.test:
                fits_by_case[case].append((fit_metadata, required_outputs))
    regions = {name: Region(**box) for name, box in metadata.manifest["regions"].items()}
    for design, rows in group_rows((metadata.cases[case] for case in fits_by_case), "design").items():
        grid = restore_design(bundle.grid(design), None).grid
        region_masks = {
            name: box.contains(grid.xyz)
            for name, box in regions.items()
            if design in (box.designs or (design,))
        }
        for case in (row["case"] for row in rows):
            labels = metadata.read_labels(case)
            evidence = {name: label["evidence"] for name, label in metadata.readiness[case]["labels"].items()}
            for fit, required_outputs in fits_by_case[case]:
                targets = metadata.experiments[fit.experiment].targets
                experiment_labels = {
                    name: label for name, label in labels.items() if get_target_name(name) in targets
                }
                file = bundle.get_prediction_file(fit.split, fit.experiment, case, fit.seed)
                yield HeldOutCase(
                    fit,
                    GroundTruth(case, grid, experiment_labels, evidence, region_masks),
                    file,
                    required_outputs,
                )


def _read_untrained_reasons(bundle: Bundle, weights_file: str) -> Mapping[str, Text]:
    """Return why a fit did not train each output. A reason is empty if the weights do not record reasons."""
    _, description = bundle.read_weights(weights_file)
    return dict(description.get("untrained", dict.fromkeys(bundle.index["targets"], "")))


def read_prediction(
    bundle: Bundle, file: str, labels: Mapping[str, Label], required_outputs: Collection[str]
) -> tuple[dict[str, Array], list[ErrorFinding]]:
    """Return the valid arrays of a prediction file, and an error for missing or invalid outputs.

    These are errors because a missing or NaN score would be silently omitted from the mean.
    """
    if not bundle.has_file(file):
        return {}, []
    prediction, errors = bundle.read_arrays(file), []
    if missing_outputs := set(required_outputs) - prediction.keys():
        errors.append(ErrorFinding(Message("verify.missing_outputs", file=file, outputs=missing_outputs)))
    if invalid_outputs := [
        name
        for name in labels
        if name in prediction and not _is_valid_prediction(prediction[name], labels[name])
    ]:
        errors.append(ErrorFinding(Message("verify.invalid_prediction", file=file, outputs=invalid_outputs)))
    return {name: values for name, values in prediction.items() if name not in invalid_outputs}, errors


def _is_valid_prediction(values: Array, label: Label) -> bool:
    if values.shape != (len(label.mask), *label.output.predicted_axes) or not np.isfinite(values).all():
        return False
    return label.output.kind == "continuous" or bool((np.abs(values - 0.5) <= 0.5 + 1e-6).all())
