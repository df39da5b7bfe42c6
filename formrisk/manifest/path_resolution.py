"""Resolves the paths in plugin parameters against `Plan.base_directory`, not the working directory."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from formrisk.core.plan import Plan

# Datasets are excluded: they receive the base directory, and list their files in `Case.sources`.
_PLAN_FIELDS_WITH_PLUGINS = ("channels", "targets", "samplings", "experiments", "splits", "metrics")


def resolve_plugin_paths(plan: Plan) -> Plan:
    paths: dict[Path, None] = {}
    resolved_by_id: dict[
        int, Any
    ] = {}  # memoised by id: records compare by identity, so a shared one must stay shared

    def resolve_memoized(value: Any) -> Any:
        if id(value) not in resolved_by_id:
            resolved_by_id[id(value)] = resolve_value(value)
        return resolved_by_id[id(value)]

    def collect_updates(members: Any) -> dict[Any, Any]:
        return {
            key: resolved
            for key, original in members
            if (resolved := resolve_memoized(original)) is not original
        }

    def resolve_value(value: Any) -> Any:
        if isinstance(value, Path):
            path = plan.base_directory / value
            paths[path] = None
            return path
        if isinstance(value, BaseModel) and (updates := collect_updates(value)):
            return value.model_copy(update=updates)
        if is_dataclass(value):
            members = ((field.name, getattr(value, field.name)) for field in fields(value))
            if updates := collect_updates(members):
                return replace(value, **updates)  # type: ignore[type-var]
        if isinstance(value, Mapping) and (updates := collect_updates(value.items())):
            return {**value, **updates}
        if isinstance(value, tuple | list) and (updates := collect_updates(enumerate(value))):
            return type(value)(updates.get(index, item) for index, item in enumerate(value))
        return value

    plan_updates = collect_updates((name, getattr(plan, name)) for name in _PLAN_FIELDS_WITH_PLUGINS)
    return replace(plan, **plan_updates, files=tuple(path for path in paths if path.is_file()))
