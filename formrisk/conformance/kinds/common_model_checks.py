"""Conformance checks for all models. Each check runs on every sample kind that the model accepts."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic import ValidationError

from formrisk.conformance.assertions import (
    CheckNotApplicableError,
    Checks,
    ConformanceError,
    require_arguments_unmodified,
    require_deterministic,
)
from formrisk.conformance.kinds.estimator_checks import build_estimator_checks
from formrisk.conformance.kinds.network_checks import build_network_checks
from formrisk.conformance.model_examples import build_example
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Estimator, Model, Network
from formrisk.core.samples import SampleKind
from formrisk.core.validation_errors import describe_field_error


def build_checks(model: Network | Estimator) -> Checks:
    build_kind_checks: Callable[[Any, SampleKind], Checks] = (
        build_network_checks if isinstance(model, Network) else build_estimator_checks
    )
    checks_by_kind: dict[SampleKind, Checks] = {
        kind: {**build_kind_checks(model, kind), "prepare": partial(_check_prepare, model, kind)}
        for kind in model.kinds
    }
    combined_checks = {
        check_name: partial(_run_on_each_kind, checks_by_kind, check_name)
        for check_name in checks_by_kind[model.kinds[0]]
    }
    return {**combined_checks, "presets": partial(_check_presets, model)}


def _run_on_each_kind(checks_by_kind: Mapping[SampleKind, Checks], check_name: str) -> None:
    for kind, checks in checks_by_kind.items():
        try:
            checks[check_name]()
        except ConformanceError as error:
            raise ConformanceError(
                Message("conformance_models.failed_on_kind", kind=kind, reason=error.message)
            ) from None


def _check_prepare(model: Model, kind: SampleKind) -> None:
    require_deterministic(lambda: model.prepare(build_example(kind).samples), "prepare")
    require_arguments_unmodified(model.prepare, "prepare", build_example(kind).samples)


def _check_presets(model: Model) -> None:
    if not model.presets:
        raise CheckNotApplicableError(Message("conformance_models.no_presets"))
    for name, parameters in model.presets.items():
        try:
            model.model_validate({**model.example, **parameters})
        except ValidationError as error:
            reason = describe_field_error(error.errors()[0])
            raise ConformanceError(
                Message("conformance_models.invalid_preset", preset=name, reason=reason)
            ) from None
