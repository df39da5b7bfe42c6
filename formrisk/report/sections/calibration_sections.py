"""Builds the sections on the calibrated simulation, and on the cases that were predicted without it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.calibration_files import CONSTANTS_TABLE, read_ensemble_summary
from formrisk.core.forming_response import MECHANISMS
from formrisk.core.messages import Message, Text
from formrisk.core.output_names import get_output_suffix
from formrisk.core.plan import SIMULATION_MODEL_TYPE
from formrisk.report.sections.calibration_summaries import (
    CalibrationSummary,
    Interval,
    ParameterSummary,
    iter_calibration_summaries,
)
from formrisk.report.sections.section import Section, format_number

PARAMETER_LABELS = {
    "shear_modulus_mpa": "Stiffness of the hot sheet",
    "softening_k": "Heating that softens it by 63%",
    "heater_distance_mm": "Distance from the heaters",
    "edge_loss": "Heat lost at the zones' edges",
    "hardening": "Hardening with stretch",
    "friction": "Friction on the mould",
    "emissivity": "Emissivity in the oven",
    "rated_flux_kw_m2": "Heat flux at full power",
    "min_thickness_mm": "Thinning: a defect below",
    "max_gap_mm": "Bridging: a defect above a gap of",
    "max_temperature_c": "Overheating: a defect above",
    "max_webbing": "Webbing: a defect above",
}
EFFECT_LABELS = {
    "raised": "raised it",
    "lowered": "lowered it",
    "narrowed": "narrowed it",
    "unchanged": "says little",
    "mixed": "differs by fit",
}


def format_interval(interval: Interval, unit: str) -> str:
    centre, low, high = (format_number(value) for value in (interval.centre, interval.low, interval.high))
    return f"{centre} {unit}".rstrip() + f" ({low} to {high})"


def describe_fits(summary: CalibrationSummary) -> str:
    if summary.is_final:
        return "the final fit"
    if summary.fold_count == 1:
        return f"the only fold of {summary.split}"
    return f"the median of {summary.fold_count} folds of {summary.split}"


def build_calibration_overview(bundle: Bundle) -> Section:
    """Return the parameters that the data changed in the first summary, and each defect type's mechanism."""
    if (summary := next(iter_calibration_summaries(bundle), None)) is None:
        return Section("")
    rows = [
        [
            f"{dataset}: " * (len(summary.parameters) > 1) + parameter.name,
            format_interval(parameter.prior, parameter.unit),
            format_interval(parameter.posterior, parameter.unit),
            EFFECT_LABELS[parameter.effect],
        ]
        for (dataset, _), parameters in summary.parameters.items()
        for parameter in parameters
        if _is_changed(parameter)
    ]
    has_types = any(map(get_output_suffix, summary.mechanisms))
    lines = [
        _describe_mechanism(output, values)
        for output, values in summary.mechanisms.items()
        if bool(get_output_suffix(output)) == has_types and values["unexplained"] is not None
    ]
    return Section(
        f"Calibrated simulation of {summary.experiment}: {describe_fits(summary)}",
        ("constant or limit", "assumed (90%)", "calibrated (90%)", "the data"),
        rows,
        lines if rows else [Message("calibration.none_moved"), *lines],
        Message("calibration.brief_caveat"),
    )


def _is_changed(parameter: ParameterSummary) -> bool:
    return parameter.effect not in ("fixed", "unchanged")


def _describe_mechanism(output: str, values: Mapping[str, Any]) -> Message:
    mechanism = max(MECHANISMS, key=values.__getitem__)
    unexplained, weight = values["unexplained"], values["learned_weight"]
    if unexplained > values[mechanism]:
        return Message("calibration.no_mechanism", output=output, unexplained=unexplained, weight=weight)
    return Message(
        "calibration.mechanism",
        output=output,
        fraction=values[mechanism],
        mechanism=mechanism,
        unexplained=unexplained,
        weight=weight,
    )


def build_mechanism_section(summary: CalibrationSummary) -> Section:
    rows = [
        [
            get_output_suffix(output) or "all marks",
            *(
                "–" if values[column] is None else f"{values[column]:.0%}"
                for column in (*MECHANISMS, "unexplained")
            ),
            format_number(values["learned_weight"], 2),
        ]
        for output, values in summary.mechanisms.items()
    ]
    return Section(
        "What explains each defect type",
        ("defect type", *MECHANISMS, "none of these", "weight of the learned part"),
        rows,
        note="The fraction of the training marks that each simulated mechanism accounts for. The rest are "
        "false marks, or have a cause that the simulation lacks. The prediction mixes the simulation with "
        "the learned part: at a weight of 0 it is the simulation alone, and at 1 the learned part alone.",
    )


def build_missing_simulation_section(bundle: Bundle, readiness: Mapping[str, Any]) -> Section:
    """Return the cases that a model predicted without the simulation that it normally uses."""
    missing = read_ensemble_summary(bundle).missing
    model_types = {model["type"] for model in bundle.provenance["manifest"]["models"].values()}
    lines: list[Text] = []
    if "default" in model_types:
        lines += [
            Message("calibration.learned_alone", cases=cases, reason=reason)
            for reason, cases in _group_by_reason(missing).items()
        ]
        lines += _describe_uncalibrated_folds(bundle)
    if SIMULATION_MODEL_TYPE in model_types:
        failed = readiness.get("simulation", {}).get("failed", {})
        lines += [
            Message("calibration.uniform_baseline", cases=cases, reason=reason)
            for reason, cases in _group_by_reason({**missing, **failed}).items()
        ]
    return Section(Message("calibration.missing_title"), lines=lines)


def _group_by_reason(reasons: Mapping[str, Text]) -> dict[Text, list[str]]:
    cases_by_reason = defaultdict(list)
    for case, reason in reasons.items():
        cases_by_reason[reason].append(case)
    return cases_by_reason


def _describe_uncalibrated_folds(bundle: Bundle) -> Iterator[Message]:
    """Describe the finished folds that lack a calibration, although other fits of the experiment have one."""
    rows = bundle.table(CONSTANTS_TABLE) if bundle.has_file(CONSTANTS_TABLE) else []
    calibrated_fits = {(row["experiment"], row["split"], row["fold"]) for row in rows}
    calibrated_experiments = {row["experiment"] for row in rows}
    experiments_by_fold: dict[tuple[str, str], set[str]] = defaultdict(set)
    for fit in bundle.provenance["fits"]:
        key = fit["experiment"], fit["split"], fit["fold"]
        if fit["state"] == "done" and key[0] in calibrated_experiments and key not in calibrated_fits:
            experiments_by_fold[key[1:]].add(key[0])
    for fold in bundle.provenance["folds"]:
        if experiments := experiments_by_fold.get((fold["split"], fold["fold"])):
            yield Message("calibration.uncalibrated_fits", cases=fold["test"], experiments=experiments)
