"""Builds the installed plugins that a bundle's manifest names. The bundle supplies parameters, never code."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from formrisk.core import registry
from formrisk.core.errors import ErrorCollector, FormriskError, InputError
from formrisk.core.messages import Message
from formrisk.manifest.entries import load_class, read_entry
from formrisk.manifest.strict_validation import get_json_schema
from formrisk.manifest.tree import ManifestNode


class PluginUnavailableError(FormriskError):
    """A plugin is not installed or cannot be built safely. Checks that need it are reported as unchecked."""


def is_built_in(kind: str, name: str) -> bool:
    return [origin.distribution for origin in registry.get_plugin_origins(kind, name)] == ["formrisk"]


def build_plugin_variants(kind: str, key: str, entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return the plugins of a manifest entry by variant name: one, or one for each sweep value."""
    name, errors = entry["type"], ErrorCollector()
    if not registry.get_plugin_origins(kind, name):
        raise PluginUnavailableError(Message("audit.plugin_not_installed", name=name))
    try:
        plugin_class = load_class(kind, name)
    except InputError as error:
        raise PluginUnavailableError(*error.messages) from error
    if not is_built_in(kind, name) and (
        unsafe_parameter := next(_iter_unsafe_parameters(kind, plugin_class, entry), None)
    ):
        raise PluginUnavailableError(Message("audit.unsafe_parameter", parameter=unsafe_parameter))
    parameters = {
        parameter: value for parameter, value in entry.items() if parameter != "name" or kind != "metrics"
    }
    parsed_entry = read_entry(
        kind, ManifestNode({}, "manifest.yaml", key=kind).get_child(key, parameters), errors
    )
    if errors:
        input_error = errors.build_error()
        raise input_error if is_built_in(kind, name) else PluginUnavailableError(*input_error.messages)
    return {key + suffix: plugin for suffix, plugin in parsed_entry.variants}


def _iter_unsafe_parameters(kind: str, plugin_class: Any, entry: Mapping[str, Any]) -> Iterator[str]:
    """Yield the parameters of `entry` that could contain a file path: paths and non-default strings.

    This runs before the plugin receives any parameter from the bundle.
    """
    for name, schema in get_json_schema(plugin_class).get("properties", {}).items():
        if name in registry.PLUGIN_KINDS[kind].model_fields or "enum" in schema or name not in entry:
            continue
        default = getattr(plugin_class.model_fields.get(name), "default", 0)
        is_path = "path'" in str(schema) or isinstance(default, PurePath)
        if _contains_string(entry[name]) and (is_path or entry[name] != schema.get("default")):
            yield name


def _contains_string(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value)
    return any(map(_contains_string, value)) if isinstance(value, list) else isinstance(value, str)
