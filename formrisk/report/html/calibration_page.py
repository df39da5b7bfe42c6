"""Lays out the page of the calibrated simulation: each interval against its prior, on one axis."""

import math
from collections.abc import Sequence
from typing import Any

from formrisk.bundle.bundle_reader import Bundle
from formrisk.core.messages import Message
from formrisk.report.sections.calibration_sections import (
    EFFECT_LABELS,
    PARAMETER_LABELS,
    build_mechanism_section,
    describe_fits,
    format_interval,
)
from formrisk.report.sections.calibration_summaries import (
    Interval,
    ParameterSummary,
    iter_calibration_summaries,
)
from formrisk.report.sections.section import format_number

MAX_DRAWN_FOLDS = 40


def build_calibration_context(bundle: Bundle) -> dict[str, Any]:
    """Return the data of pages/calibration.html. It is empty if no fit has a calibrated simulation."""
    cards = [
        {
            "summary": summary,
            "fits": describe_fits(summary),
            "setups": [_describe_setup(*key, parameters) for key, parameters in summary.parameters.items()],
            "mechanisms": build_mechanism_section(summary),
        }
        for summary in iter_calibration_summaries(bundle)
    ]
    return {"cards": cards, "caveat": Message("calibration.caveat")} if cards else {}


def _describe_setup(dataset: str, material: str, parameters: Sequence[ParameterSummary]) -> dict[str, Any]:
    # Limits come first, because they are in the units of an inspection.
    ordered = sorted(parameters, key=lambda parameter: parameter.kind != "limit")
    return {
        "dataset": dataset,
        "material": material,
        "rows": [_describe_parameter(parameter) for parameter in ordered if parameter.effect != "fixed"],
        "fixed": [
            f"{parameter.name} = {parameter.prior.centre:g}"
            for parameter in parameters
            if parameter.effect == "fixed"
        ],
    }


def _describe_parameter(parameter: ParameterSummary) -> dict[str, Any]:
    folds = parameter.folds[:: math.ceil(len(parameter.folds) / MAX_DRAWN_FOLDS) or 1]
    intervals = [parameter.prior, parameter.posterior, *folds]
    low, high = min(interval.low for interval in intervals), max(interval.high for interval in intervals)
    transform = math.log if parameter.scale == "log" else float

    def to_percentages(interval: Interval) -> dict[str, float]:
        width = transform(high) - transform(low) or 1
        return {
            key: round(100 * (transform(value) - transform(low)) / width, 1)
            for key, value in vars(interval).items()
        }

    return {
        "label": PARAMETER_LABELS.get(parameter.name, parameter.name),
        "key": f"{parameter.kind}s.{parameter.name}",
        "prior_text": format_interval(parameter.prior, parameter.unit),
        "posterior_text": format_interval(parameter.posterior, parameter.unit),
        "effect": EFFECT_LABELS[parameter.effect],
        "is_changed": parameter.effect != "unchanged",
        "axis": (format_number(low), format_number(high)),
        "is_logarithmic": parameter.scale == "log",
        "prior": to_percentages(parameter.prior),
        "posterior": to_percentages(parameter.posterior),
        "folds": [to_percentages(interval)["centre"] for interval in folds],
    }
