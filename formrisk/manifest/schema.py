"""The JSON Schema of a manifest, generated from the installed plugins so that editors can complete keys."""

from collections.abc import Collection, Iterator
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from formrisk.core import registry
from formrisk.core.errors import InputError
from formrisk.core.plugin_contracts import Model, Plugin
from formrisk.core.settings import Training
from formrisk.manifest import section_defaults
from formrisk.manifest.entries import MAX_SWEEP_VALUES, load_class

Schema = dict[str, Any]

# By plugin kind, the entry keys other than `type` that are not plugin parameters.
RESERVED_ENTRY_KEYS = {"models": section_defaults.MODEL_KEYS, "metrics": ("name",)}


class _ManifestSchemaGenerator(GenerateJsonSchema):
    def str_schema(self, schema: Any) -> Schema:
        # The loader accepts a number for a string parameter, and keeps its source text.
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def build_manifest_schema(distributions: Collection[str] | None = None) -> Schema:
    """Return the schema for all installed plugins, or only for those in `distributions`.

    A plugin that fails to load is omitted. Constraints between entries, such as whether a model accepts its
    input, cannot be expressed in the schema; `load_plan` checks them.
    """
    definitions: Schema = {}
    training = _build_model_schema(Training, "training", definitions)
    training["properties"]["losses"] = _build_list_schema("losses", "The terms of a network's objective.")
    definitions["training"] = _allow_null(training)
    for kind in registry.PLUGIN_KINDS:
        plugins = dict(_iter_plugin_classes(kind, distributions))
        for name, cls in plugins.items():
            definitions[f"{kind}.{name}"] = _build_entry_schema(kind, name, cls, definitions)
        definitions[kind] = _build_kind_schema(kind, list(plugins))

    properties = _build_model_schema(section_defaults.ManifestHeader, "header", definitions)["properties"]
    for key, model in section_defaults.SETTINGS_SECTIONS.items():
        properties[key] = _allow_null(_build_model_schema(model, key, definitions))
    for key, model in section_defaults.NAMED_SECTIONS.items():
        properties[key] = _allow_null(
            {"additionalProperties": _allow_null(_build_model_schema(model, key, definitions))}
        )
    for key, (kind, description) in section_defaults.PLUGIN_SECTIONS.items():
        properties[key] = _allow_null(
            {"description": description, "additionalProperties": _build_reference(kind)}
        )
    properties["datasets"] |= {"type": "object", "minProperties": 1}
    properties["training"] = _build_reference("training")
    properties["metrics"] = _build_list_schema(
        "metrics", "The scores. The default depends on the target kinds."
    )
    properties["metrics"]["type"] = ["array", "null"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "formrisk manifest",
        "type": "object",
        "required": ["version", "datasets"],
        "properties": {key: properties[key] for key in section_defaults.TOP_LEVEL_KEYS},
        "additionalProperties": False,
        "$defs": dict(sorted(definitions.items())),
    }


def _iter_plugin_classes(
    kind: str, distributions: Collection[str] | None
) -> Iterator[tuple[str, type[Plugin]]]:
    for name in registry.get_plugin_names(kind):
        if distributions is None or any(
            origin.distribution in distributions for origin in registry.get_plugin_origins(kind, name)
        ):
            try:
                yield name, load_class(kind, name, RESERVED_ENTRY_KEYS.get(kind, ()))
            except InputError:
                continue


def _build_model_schema(model: type[BaseModel], name: str, definitions: Schema) -> Schema:
    """Return the schema of `model`, and add its nested models to `definitions`.

    Their keys are prefixed with `name`, because nested models of two plugins can have the same class name.
    """
    schema = model.model_json_schema(
        ref_template=f"#/$defs/{name}.{{model}}", schema_generator=_ManifestSchemaGenerator
    )
    nested_definitions = schema.pop("$defs", {})
    definitions.update({f"{name}.{key}": value for key, value in nested_definitions.items()})
    return dict(nested_definitions[model.__name__]) if "$ref" in schema else schema


def _build_entry_schema(kind: str, name: str, cls: type[Plugin], definitions: Schema) -> Schema:
    schema = _build_model_schema(cls, f"{kind}.{name}", definitions)
    properties = {"type": {"const": name}} | schema["properties"]
    optional_keys = set()
    if cls.sweep:
        value_schema = dict(properties[cls.sweep.parameter])
        schema_annotations = {
            key: value_schema.pop(key) for key in ("description", "default") if key in value_schema
        }
        if cls.sweep.default:
            schema_annotations["default"] = list(cls.sweep.default)
            optional_keys.add(cls.sweep.parameter)
        list_schema = {
            "type": "array",
            "items": value_schema,
            "minItems": 1,
            "maxItems": MAX_SWEEP_VALUES,
            "uniqueItems": True,
        }
        properties[cls.sweep.parameter] = schema_annotations | {"anyOf": [value_schema, list_schema]}
    if issubclass(cls, Model):
        properties |= _build_model_schema(section_defaults.ModelInputSettings, "model_inputs", definitions)[
            "properties"
        ]
        properties["preset"] = {
            "description": properties["preset"]["description"],
            "enum": [*cls.presets, None],
        }
        properties["training"] = _build_reference("training")
        optional_keys.update(*cls.presets.values())
    if kind == "metrics":
        properties["name"] = {"type": ["string", "number"], "description": "Its name in the scores."}
    required_keys = [key for key in schema.get("required", ()) if key not in optional_keys]
    return schema | {"title": name, "properties": properties, "required": ["type", *required_keys]}


def _build_kind_schema(kind: str, names: list[str]) -> Schema:
    """Return the schema of a plugin name or an entry.

    It dispatches on `type` with if/then, for which editors report clearer errors than for a union.
    """
    conditionals = [
        {
            "if": {"properties": {"type": {"const": name}}, "required": ["type"]},
            "then": _build_reference(f"{kind}.{name}"),
        }
        for name in names
    ]
    entry = {"type": "object", "required": ["type"], "properties": {"type": {"enum": names}}}
    return {
        "if": {"type": "string"},
        "then": {"enum": names},
        "else": entry | ({"allOf": conditionals} if conditionals else {}),
    }


def _build_list_schema(kind: str, description: str) -> Schema:
    return {"description": description, "type": "array", "items": _build_reference(kind)}


def _allow_null(schema: Schema) -> Schema:
    return schema | {"type": ["object", "null"]}


def _build_reference(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}
