"""Runs the conformance checks on installed plugins."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from formrisk.conformance.assertions import (
    Check,
    CheckNotApplicableError,
    Checks,
    ConformanceError,
    ConformanceResult,
    require_condition,
)
from formrisk.conformance.listing import load_validated_class
from formrisk.conformance.plugin_selection import select_plugins
from formrisk.core import registry
from formrisk.core.errors import FormriskError
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Plugin
from formrisk.core.validation_errors import describe_field_error
from formrisk.execution.jobs import decode_payload, encode_payload

# Imported on demand, because the checks of models and losses import JAX.
_CHECK_MODULES = {
    "datasets": "dataset_checks",
    "targets": "target_checks",
    "channels": "channel_checks",
    "representations": "representation_checks",
    "models": "common_model_checks",
    "losses": "loss_checks",
    "splits": "split_checks",
    "metrics": "metric_checks",
}


def build_checks(kind: str, plugin: Plugin) -> Checks:
    checks: Checks = import_module(f"formrisk.conformance.kinds.{_CHECK_MODULES[kind]}").build_checks(plugin)
    return checks


def check_plugins(
    names: Sequence[str] = (), kind: str | None = None, parameters: Mapping[str, Any] | None = None
) -> Iterator[list[ConformanceResult]]:
    """Yield the check results for each plugin in `names`, or for all installed plugins if it is empty.

    Each plugin is built from its `example`, overridden by `parameters`.
    """
    return (
        _check_plugin(plugin_kind, name, parameters or {})
        for plugin_kind, name in select_plugins(names, kind)
    )


def assert_conforms(name: str, kind: str | None = None, parameters: Mapping[str, Any] | None = None) -> None:
    """Raise `AssertionError`, with what to fix, unless the installed plugin passes every check."""
    __tracebackhide__ = True
    failures = [
        f"{result.plugin}, {result.check}: {result.detail}"
        for results in check_plugins([name], kind, parameters)
        for result in results
        if result.state == "failed"
    ]
    if failures:
        raise AssertionError("\n".join(failures))


def _check_plugin(kind: str, name: str, parameters: Mapping[str, Any]) -> list[ConformanceResult]:
    """Run all checks on one plugin.

    The first check of each kind validates the type and shape of the plugin's output. If it fails, the
    remaining checks are not run.
    """
    get_plugin: Callable[[], Plugin] = cache(lambda: _build_plugin(kind, name, parameters))
    results = [_run_check(kind, name, "parameters", lambda: _check_worker_serialization(get_plugin()))]
    if results[0].state == "failed":
        return results
    checks: Checks = build_checks(kind, get_plugin())
    for check_name, check in checks.items():
        if len(results) > 1 and results[1].state == "failed":
            reason = Message("conformance.prerequisite_failed", check=results[1].check)
            results.append(ConformanceResult(kind, name, check_name, "not run", reason))
        else:
            results.append(_run_check(kind, name, check_name, check))
    return results


def _run_check(kind: str, name: str, check_name: str, check: Check) -> ConformanceResult:
    try:
        return ConformanceResult(kind, name, check_name, "passed", check() or "")
    except CheckNotApplicableError as error:
        return ConformanceResult(kind, name, check_name, "not applicable", error.message)
    except FormriskError as error:
        return ConformanceResult(kind, name, check_name, "failed", error.message)
    except Exception as error:
        return ConformanceResult(
            kind,
            name,
            check_name,
            "failed",
            _describe_exception(error, registry.get_plugin_origins(kind, name)[0].module),
        )


def _describe_exception(error: Exception, module: str) -> Message:
    """Return a message for `error` with the innermost traceback line in the plugin's package."""
    package = module.partition(".")[0]
    source_locations = [
        f"{Path(frame.f_code.co_filename).name}:{line_number}"
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] == package
    ]
    error_type, reason = type(error).__name__, str(error).partition("\n")[0]
    if source_locations:
        return Message(
            "conformance.exception_at", error_type=error_type, location=source_locations[-1], reason=reason
        )
    return Message("conformance.exception", error_type=error_type, reason=reason)


def _build_plugin(kind: str, name: str, parameters: Mapping[str, Any]) -> Plugin:
    cls = load_validated_class(kind, name)
    try:
        return cls.model_validate({**cls.example, **parameters})
    except ValidationError as error:
        reasons = list(map(describe_field_error, error.errors()))
        raise ConformanceError(Message("conformance.invalid_example", reasons=reasons)) from None


def _check_worker_serialization(plugin: Plugin) -> None:
    require_condition(
        "." not in type(plugin).__qualname__,
        Message("conformance.nested_class"),
    )
    require_condition(
        decode_payload(encode_payload(plugin)) == plugin,
        Message("conformance.parameters_change_on_reload"),
    )
