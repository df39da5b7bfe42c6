"""Lists the installed plugins with their origins, parameters and compatible plugins."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any, get_args

from formrisk.conformance.plugin_selection import select_plugins
from formrisk.core import registry
from formrisk.core.errors import InputError
from formrisk.core.labels import OutputKind
from formrisk.core.messages import Message, Text
from formrisk.core.plugin_contracts import Loss, Metric, Model, Plugin, Representation, Target
from formrisk.core.records import record
from formrisk.core.residual_contract import Residual
from formrisk.core.samples import SAMPLE_KINDS
from formrisk.manifest.entries import load_class
from formrisk.manifest.schema import RESERVED_ENTRY_KEYS
from formrisk.manifest.strict_validation import get_json_schema


@record
class PluginListing:
    """One plugin registration. A name that two distributions register is listed twice, each with an error."""

    kind: str
    name: str
    distribution: str
    version: str
    module: str
    error: Text = ""  # the load error; if set, the fields below are empty
    summary: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)  # JSON Schema by parameter name
    required: tuple[str, ...] = ()
    gives: tuple[str, ...] = ()  # the sample kind or output kind that it produces
    takes: tuple[str, ...] = ()  # the sample kinds or output kinds that it accepts
    works_with: tuple[str, ...] = ()  # the installed plugins that produce or accept a matching kind


def load_validated_class(kind: str, name: str) -> type[Plugin]:
    """Return the plugin's class. Raise `InputError` if its declaration is invalid."""
    cls = load_class(kind, name, RESERVED_ENTRY_KEYS.get(kind, ()))
    valid_kinds = SAMPLE_KINDS if issubclass(cls, Representation | Model) else get_args(OutputKind)
    if issubclass(cls, Representation | Target) and cls.kind not in valid_kinds:
        raise InputError(Message("plugins.invalid_kind", name=name, kind=repr(cls.kind), choices=valid_kinds))
    if issubclass(cls, Model | Loss | Metric) and not issubclass(cls, Residual):
        kinds = cls.kinds
        if not (
            isinstance(kinds, tuple | list)
            and kinds
            and all(declared_kind in valid_kinds for declared_kind in kinds)
        ):
            raise InputError(
                Message("plugins.invalid_kinds", name=name, kinds=repr(kinds), choices=valid_kinds)
            )
    return cls


def list_plugins(kind: str | None = None) -> list[PluginListing]:
    """Return all installed plugins, or those of `kind`. A plugin that fails to load has `error` set."""
    selected_keys = select_plugins((), kind)
    classes, errors = {}, {}
    for key in select_plugins((), None):
        try:
            classes[key] = load_validated_class(*key)
        except InputError as error:
            errors[key] = error.message
    listings = []
    for key in selected_keys:
        metadata = {"error": errors[key]} if key in errors else _describe_plugin(classes[key], classes)
        listings += [
            PluginListing(**vars(origin), **metadata) for origin in registry.get_plugin_origins(*key)
        ]
    return listings


def _describe_plugin(
    cls: type[Plugin], installed_classes: Mapping[tuple[str, str], type[Plugin]]
) -> dict[str, Any]:
    schema = get_json_schema(cls)
    compatible_names = [
        name
        for (_, name), other_class in installed_classes.items()
        if set(_get_produced_kinds(cls)) & set(_get_accepted_kinds(other_class))
        or set(_get_accepted_kinds(cls)) & set(_get_produced_kinds(other_class))
    ]
    return {
        "summary": schema.get("description", "").partition("\n\n")[0].replace("\n", " "),
        "parameters": schema.get("properties", {}),
        "required": tuple(schema.get("required", ())),
        "gives": _get_produced_kinds(cls),
        "takes": _get_accepted_kinds(cls),
        "works_with": tuple(compatible_names),
    }


def _get_produced_kinds(cls: type[Plugin]) -> tuple[str, ...]:
    return (cls.kind,) if issubclass(cls, Representation | Target) else ()


def _get_accepted_kinds(cls: type[Plugin]) -> tuple[str, ...]:
    return tuple(cls.kinds) if issubclass(cls, Model | Loss | Metric) else ()
