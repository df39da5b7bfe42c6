"""Instantiates plugins from entries of the form `{type: name, parameter: value}`, one per sweep value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import PydanticUserError

from formrisk.core import registry
from formrisk.core.errors import ErrorCollector, InputError, build_suggestion
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Plugin
from formrisk.manifest.strict_validation import (
    build_settings,
    build_type_error,
    dump_settings,
    get_json_schema,
)
from formrisk.manifest.tree import ManifestNode, add_error

MAX_SWEEP_VALUES = 1000


@dataclass(frozen=True)
class PluginEntry:
    """One plugin entry of a manifest. If it is invalid, `variants` is empty and `cls` can be None."""

    node: ManifestNode
    kind: str
    type: str = ""
    cls: Any = None
    variants: tuple[tuple[str, Any], ...] = ()  # pairs of a name suffix, such as "-r5" or "", and a plugin

    @property
    def plugins(self) -> list[Any]:
        return [plugin for _, plugin in self.variants]

    def to_resolved_dict(self) -> dict[str, Any]:
        dumps = [dump_settings(plugin) for plugin in self.plugins]
        if not self.variants[0][0]:
            return {"type": self.type} | dumps[0]
        sweep_parameter = self.cls.sweep.parameter
        return {"type": self.type} | dumps[0] | {sweep_parameter: [dump[sweep_parameter] for dump in dumps]}


def read_mapping(section: ManifestNode, errors: ErrorCollector) -> dict[str, ManifestNode]:
    """Return the children of `section`, which must be a mapping or null."""
    if isinstance(section.value, dict | None):
        return section.children
    add_error(errors, section, build_type_error(section, "object"))
    return {}


def load_class(kind: str, name: str, reserved_keys: Sequence[str] = ()) -> type[Plugin]:
    """Return the plugin's class. Raises `InputError` if a manifest cannot express its parameters.

    `reserved_keys` are the entry's keys, other than `type`, that are not plugin parameters.
    """
    cls = registry.load_plugin(kind, name)
    if conflicting_fields := sorted({"type", *reserved_keys} & set(cls.model_fields)):
        raise InputError(Message("plugins.reserved_field", name=name, field=conflicting_fields[0]))
    if cls.sweep and cls.sweep.parameter not in cls.model_fields:
        raise InputError(Message("plugins.unknown_sweep_parameter", name=name, parameter=cls.sweep.parameter))
    try:
        get_json_schema(cls)
    except PydanticUserError as error:
        raise InputError(
            Message("plugins.unsupported_field_type", name=name, reason=error.message)
        ) from error
    return cls


def resolve_entry_class(
    kind: str, node: ManifestNode, errors: ErrorCollector, reserved_keys: Sequence[str] = ()
) -> PluginEntry:
    """Return the entry for `node` with its class loaded. A string is shorthand for `{type: string}`."""
    if isinstance(node.value, str):
        node = node.replace_children({"type": node})
    type_node = node.get_child("type")
    if not isinstance(node.value, dict):
        add_error(errors, node, Message("manifest.invalid_entry", key=node.key, found=node.value_description))
    elif not isinstance(type_node.value, str):
        suggestion = build_suggestion(node.key.rpartition(".")[2], registry.get_plugin_names(kind))
        add_error(
            errors,
            type_node,
            Message(
                "manifest.invalid_plugin_type",
                key=type_node.key,
                kind=kind,
                found=type_node.value_description,
                suggestion=suggestion,
            ),
        )
    else:
        try:
            return PluginEntry(node, kind, type_node.value, load_class(kind, type_node.value, reserved_keys))
        except InputError as error:
            add_error(
                errors, type_node, Message("manifest.invalid_value", key=type_node.key, reason=error.message)
            )
    return PluginEntry(node, kind)


def instantiate_variants(
    entry: PluginEntry, errors: ErrorCollector, reserved_keys: Sequence[str] = ()
) -> PluginEntry:
    """Return `entry` with its `variants` instantiated. Invalid parameters are recorded in `errors`."""
    if entry.cls is None:
        return entry
    parameters, sweep = entry.node.drop_children("type", *reserved_keys), entry.cls.sweep
    sweep_node = parameters.get_child(sweep.parameter, sweep.default or None) if sweep else parameters
    if not isinstance(sweep_node.value, list):
        plugin = build_settings(entry.cls, parameters, errors, entry.type, reserved_keys)
        return entry if plugin is None else replace(entry, variants=(("", plugin),))
    if not 1 <= len(sweep_node.value) <= MAX_SWEEP_VALUES:
        add_error(
            errors,
            sweep_node,
            Message(
                "manifest.invalid_sweep_length",
                key=sweep_node.key,
                count=len(sweep_node.value),
                limit=MAX_SWEEP_VALUES,
            ),
        )
        return entry
    variants: dict[str, Plugin] = {}
    for value_node in sweep_node.value:
        variant_parameters = parameters.replace_children(parameters.children | {sweep.parameter: value_node})
        plugin = build_settings(entry.cls, variant_parameters, errors, entry.type, reserved_keys)
        if plugin is None:
            continue
        suffix = f"-{sweep.prefix}{_format_sweep_value(getattr(plugin, sweep.parameter))}"
        if suffix in variants:
            add_error(
                errors,
                sweep_node,
                Message(
                    "manifest.duplicate_sweep_value", key=sweep_node.key, value=value_node.value_description
                ),
            )
        variants[suffix] = plugin
    return replace(entry, variants=tuple(variants.items()))


def read_entry(
    kind: str, node: ManifestNode, errors: ErrorCollector, reserved_keys: Sequence[str] = ()
) -> PluginEntry:
    return instantiate_variants(resolve_entry_class(kind, node, errors, reserved_keys), errors, reserved_keys)


def read_section(kind: str, section: ManifestNode, errors: ErrorCollector) -> dict[str, PluginEntry]:
    return {key: read_entry(kind, node, errors) for key, node in read_mapping(section, errors).items()}


def read_list(
    kind: str, section: ManifestNode, errors: ErrorCollector, reserved_keys: Sequence[str] = ()
) -> dict[str, PluginEntry]:
    """Return the entries of a list, keyed by `name` if the entry allows and has one, or else by `type`."""
    if not isinstance(section.value, list):
        add_error(
            errors,
            section,
            Message(
                "manifest.invalid_entry_list", key=section.key, kind=kind, found=section.value_description
            ),
        )
        return {}
    entries: dict[str, PluginEntry] = {}
    for node in section.value:
        entry = read_entry(kind, node, errors, reserved_keys)
        name_node = entry.node.get_child("name") if reserved_keys else replace(node, value=None)
        if name_node.value is not None and not name_node.text.strip():
            add_error(
                errors,
                name_node,
                Message("manifest.invalid_entry_name", key=name_node.key, found=name_node.value_description),
            )
        key = (entry.type or node.key) if name_node.value is None else name_node.text
        if key in entries and reserved_keys:
            add_error(errors, node, Message("manifest.duplicate_nameable_entry", key=node.key, name=key))
        elif key in entries:
            add_error(errors, node, Message("manifest.duplicate_entry", key=node.key, name=key))
        entries[key] = entry
    return entries


def collect_plugins_by_name(entries: Mapping[str, PluginEntry], errors: ErrorCollector) -> dict[str, Any]:
    """Return the plugins of all `entries`, each keyed by the entry's key plus the variant's suffix."""
    named_variants = [
        (key + suffix, entry.node, plugin)
        for key, entry in entries.items()
        for suffix, plugin in entry.variants
    ]
    check_unique_names(((name, node) for name, node, _ in named_variants), errors)
    return {name: plugin for name, _, plugin in named_variants}


def check_unique_names(named_nodes: Iterable[tuple[str, ManifestNode]], errors: ErrorCollector) -> None:
    first_nodes: dict[str, ManifestNode] = {}
    for name, node in named_nodes:
        if name in first_nodes:
            add_error(
                errors,
                node,
                Message("manifest.duplicate_name", key=node.key, name=name, other_key=first_nodes[name].key),
            )
        first_nodes.setdefault(name, node)


def _format_sweep_value(value: Any) -> str:
    # A dot would be parsed as the separator of an output suffix, as in defect.thinning.
    return str(value).removesuffix(".0").replace(".", "p")
