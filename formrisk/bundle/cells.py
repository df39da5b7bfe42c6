"""Escapes CSV cells so that a spreadsheet never evaluates them as formulas (CSV injection)."""

from typing import Any

_ESCAPED_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")


def encode_cell(value: Any) -> str:
    """Format `value` as a cell. None gives an empty cell, and a formula prefix gets a leading apostrophe."""
    if value is None:
        return ""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(_ESCAPED_PREFIXES) else value
    return str(value).lower() if isinstance(value, bool) else str(value)


def decode_cell(cell: str) -> str:
    return cell.removeprefix("'")
