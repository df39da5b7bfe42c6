"""Validates a manifest node against a pydantic model, without implicit type coercion.

Pydantic's strict mode rejects a list for a tuple, and its errors do not list a nested model's valid keys. So
a traversal of the model's JSON Schema checks scalar types and keys, and pydantic checks the remaining
constraints.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from formrisk.core.errors import ErrorCollector, build_suggestion
from formrisk.core.messages import Message
from formrisk.core.validation_errors import get_validation_reason
from formrisk.manifest.tree import ManifestNode, add_error

M = TypeVar("M", bound=BaseModel)
Schema = Mapping[str, Any]

_TYPE_DESCRIPTIONS = {
    "integer": Message("manifest.type_integer"),
    "number": Message("manifest.type_number"),
    "boolean": Message("manifest.type_boolean"),
    "string": Message("manifest.type_string"),
    "array": Message("manifest.type_array"),
    "object": Message("manifest.type_object"),
}


def build_type_error(node: ManifestNode, *json_types: str) -> Message:
    """Return the error for a node whose value has none of `json_types`, which are JSON Schema type names."""
    expected = [_TYPE_DESCRIPTIONS[name] for name in dict.fromkeys(json_types) if name in _TYPE_DESCRIPTIONS]
    return Message("manifest.wrong_type", key=node.key, expected=expected, found=node.value_description)


def build_settings(
    model: type[M], node: ManifestNode, errors: ErrorCollector, owner: str, reserved_keys: Sequence[str] = ()
) -> M | None:
    """Return `node` as an instance of `model`, or record its errors in `errors` and return None.

    `owner` names the model in error messages. `reserved_keys` are keys that the caller handles; they are only
    used in spelling suggestions.
    """
    validator = _SchemaValidator(get_json_schema(model), node, owner, reserved_keys)
    data = validator.convert_node(node, [get_json_schema(model)]) if node.value is not None else {}
    instance = None
    try:
        # Validating the dump converts defaults to their declared types, so that the resolved manifest builds
        # an equal instance.
        instance = model.model_validate(dump_settings(model.model_validate(data)))
    except ValidationError as error:
        for detail in error.errors():
            validator.add_pydantic_error(detail)
    for error_node, message in validator.errors_by_key.values():
        add_error(errors, error_node, message)
    return None if validator.errors_by_key else instance


def dump_settings(settings: BaseModel) -> dict[str, Any]:
    """Return every field of `settings` as plain data, in manifest syntax."""
    return settings.model_dump(mode="json", by_alias=True, round_trip=True)


@cache
def get_json_schema(model: type[BaseModel]) -> Schema:
    return model.model_json_schema()


class _SchemaValidator:
    def __init__(self, schema: Schema, root: ManifestNode, owner: str, reserved_keys: Sequence[str]) -> None:
        self.definitions = schema.get("$defs", {})
        self.root, self.owner, self.reserved_keys = root, owner, reserved_keys
        self.errors_by_key: dict[str, tuple[ManifestNode, Message]] = {}  # the first error of each key
        self.key_suggestions: set[Message] = set()

    def record_error(self, node: ManifestNode, message: Message) -> None:
        self.errors_by_key.setdefault(node.key, (node, message))

    def iter_alternatives(self, schemas: Sequence[Schema]) -> Iterator[Schema]:
        for schema in schemas:
            if "$ref" in schema:
                yield from self.iter_alternatives([self.definitions[schema["$ref"].rpartition("/")[2]]])
            elif union := schema.get("anyOf") or schema.get("oneOf"):
                yield from self.iter_alternatives(union)
            else:
                yield schema

    def convert_node(self, node: ManifestNode, schemas: Sequence[Schema]) -> Any:
        """Return `node` as plain data. A number becomes its source text if `schemas` require a string."""
        alternatives = list(self.iter_alternatives(schemas)) or [{}]
        matching_schemas = [
            alternative
            for alternative in alternatives
            if alternative.get("type") in (None, *_get_json_types(node.value))
        ]
        value = node.value
        if not matching_schemas:
            types = [str(alternative.get("type")) for alternative in alternatives]
            if "string" in types and isinstance(value, int | float):
                value, matching_schemas = (
                    node.text,
                    [alternative for alternative in alternatives if alternative["type"] == "string"],
                )
            else:
                self.record_error(node, build_type_error(node, *types))
        if isinstance(value, list):
            return [
                self.convert_node(
                    item, [_get_item_schema(alternative, index) for alternative in matching_schemas]
                )
                for index, item in enumerate(value)
            ]
        if isinstance(value, dict):
            return {name: self.convert_member(node, name, matching_schemas) for name in value}
        if (
            isinstance(value, str)
            and matching_schemas
            and all("enum" in alternative or "const" in alternative for alternative in matching_schemas)
        ):
            allowed_values = [
                str(option)
                for alternative in matching_schemas
                for option in alternative.get("enum", [alternative.get("const")])
            ]
            if value not in allowed_values:
                suggestion = build_suggestion(value, allowed_values)
                self.record_error(
                    node,
                    Message("manifest.invalid_choice", key=node.key, value=value[:60], suggestion=suggestion),
                )
        return value

    def convert_member(self, node: ManifestNode, name: str, alternatives: Sequence[Schema]) -> Any:
        member_schemas = [
            alternative.get("properties", {}).get(name, alternative.get("additionalProperties", True))
            for alternative in alternatives
        ]
        if member_schemas and all(schema is False for schema in member_schemas):
            valid_keys = [key for alternative in alternatives for key in alternative.get("properties", {})]
            owner = self.owner if node is self.root else node.key
            suggestion = build_suggestion(
                name, [*valid_keys, *self.reserved_keys] if node is self.root else valid_keys
            )
            self.key_suggestions.add(suggestion)
            child = node.value[name]
            self.record_error(
                child,
                Message("manifest.unknown_parameter", key=child.key, owner=owner, suggestion=suggestion),
            )
        return self.convert_node(
            node.value[name],
            [{} if schema is True else schema for schema in member_schemas if schema is not False],
        )

    def add_pydantic_error(self, detail: Mapping[str, Any]) -> None:
        """Record one pydantic error, unless the schema traversal already reported an error for that key."""
        node = self.root
        for part in detail["loc"]:  # parts that name a union member match no key, and are skipped
            node = node.children.get(str(part), node)
        if detail["type"] != "missing":
            self.record_error(node, _describe_error(node, detail))
        elif isinstance(node.value, list):
            self.record_error(node, Message("manifest.incomplete_list", key=node.key, count=len(node.value)))
        else:
            name = str(detail["loc"][-1])
            # Report a misspelt key only as unknown, and not also as missing.
            if Message("text.suggestion", name=name) not in self.key_suggestions:
                child = node.get_child(name)
                self.record_error(child, Message("manifest.missing_key", key=child.key))


def _describe_error(node: ManifestNode, detail: Mapping[str, Any]) -> Message:
    """Convert one item of `ValidationError.errors()` to a message about `node`."""
    key, actual = node.key, node.value_description
    # pydantic reports the bound 0 of a float field as 0.0.
    context = {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in detail.get("ctx", {}).items()
    }
    match detail["type"]:
        case "greater_than_equal":
            return Message("manifest.below_minimum", key=key, limit=context["ge"], found=actual)
        case "less_than_equal":
            return Message("manifest.above_maximum", key=key, limit=context["le"], found=actual)
        case "greater_than":
            return Message("manifest.not_greater_than", key=key, limit=context["gt"], found=actual)
        case "less_than":
            return Message("manifest.not_less_than", key=key, limit=context["lt"], found=actual)
        case "multiple_of":
            return Message("manifest.not_multiple", key=key, factor=context["multiple_of"], found=actual)
        case "finite_number":
            return Message("manifest.not_finite", key=key, found=actual)
        case "literal_error" | "enum":
            return Message("manifest.wrong_literal", key=key, expected=context["expected"], found=actual)
        case "string_too_short":
            return Message("manifest.text_too_short", key=key, limit=context["min_length"], found=actual)
        case "too_short":
            return Message(
                "manifest.list_too_short", key=key, limit=context["min_length"], count=len(node.children)
            )
        case "too_long":
            return Message(
                "manifest.list_too_long", key=key, limit=context["max_length"], count=len(node.children)
            )
        case "value_error" | "assertion_error":
            return Message("manifest.invalid_value", key=key, reason=get_validation_reason(detail))
        case _:
            return Message(
                "manifest.constraint_violated", key=key, found=actual, reason=get_validation_reason(detail)
            )


def _get_json_types(value: Any) -> tuple[str, ...]:
    if isinstance(value, float):
        return ("number", "integer") if value.is_integer() else ("number",)
    if type(value) is int:
        return ("number", "integer")
    return ({bool: "boolean", str: "string", list: "array", dict: "object"}.get(type(value), "null"),)


def _get_item_schema(schema: Schema, index: int) -> Schema:
    prefix_items = schema.get("prefixItems", ())
    return prefix_items[index] if index < len(prefix_items) else schema.get("items", {})
