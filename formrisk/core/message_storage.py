"""How messages are stored in JSON documents and tables.

The field or column of a message contains its English text, for human readers. Its code and parameters are
stored separately, and formrisk compares, hashes and displays only those.
"""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from formrisk.core.messages import Message

MESSAGES_KEY = "messages"
_CODE_SUFFIX = "_code"
_PARAMETERS_SUFFIX = "_parameters"


def encode_document(document: Any) -> Any:
    """Return plain JSON data in which each `Message` is replaced by its English text.

    The top-level key `messages` lists the `path`, `code` and `parameters` of each one. If `document` is a
    list, each item is encoded as a document.
    """
    if isinstance(document, list | tuple):
        return [encode_document(item) for item in document]
    entries: list[dict[str, Any]] = []

    def encode_value(value: Any, path: tuple[str | int, ...]) -> Any:
        if isinstance(value, Message):
            entries.append({"path": list(path), **value.to_json()})
            return str(value)
        if isinstance(value, Mapping):
            return {key: encode_value(item, (*path, str(key))) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [encode_value(item, (*path, index)) for index, item in enumerate(value)]
        return value

    encoded = encode_value(document, ())
    return encoded | {MESSAGES_KEY: entries} if entries and isinstance(encoded, dict) else encoded


def decode_document(document: Any) -> Any:
    """Invert `encode_document`. Raises `LookupError`, `TypeError` or `ValueError` for an invalid entry."""
    if not isinstance(document, dict) or MESSAGES_KEY not in document:
        return document
    decoded = deepcopy({key: value for key, value in document.items() if key != MESSAGES_KEY})
    for entry in document[MESSAGES_KEY]:
        *parent_path, key = entry["path"]
        parent = decoded
        for step in parent_path:
            parent = parent[step]
        if not isinstance(parent[key], str):
            raise TypeError(f"the message path {entry['path']} does not refer to text")
        parent[key] = Message.from_json(entry, parent[key])
    return decoded


def encode_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each `Message` by its English text, and add `<column>_code` and `<column>_parameters`."""
    encoded = dict(row)
    for column, value in row.items():
        if isinstance(value, Message):
            encoded[column] = str(value)
            encoded[column + _CODE_SUFFIX] = value.code
            encoded[column + _PARAMETERS_SUFFIX] = json.dumps(
                value.to_json()["parameters"], ensure_ascii=False
            )
    return encoded


def decode_rows(rows: Sequence[Mapping[str, str]]) -> list[dict[str, Any]]:
    """Invert `encode_row` for rows that share their columns. Other cells remain text."""
    decoded: list[dict[str, Any]] = [dict(row) for row in rows]
    header = rows[0].keys() if rows else set()
    for column in header:
        if {column + _CODE_SUFFIX, column + _PARAMETERS_SUFFIX} <= header:
            for row in decoded:
                code, parameters = row.pop(column + _CODE_SUFFIX), row.pop(column + _PARAMETERS_SUFFIX)
                if code:
                    data = {"code": code, "parameters": json.loads(parameters)}
                    row[column] = Message.from_json(data, row[column])
    return decoded
