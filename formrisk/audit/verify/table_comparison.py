"""Compares a stored table with the expected rows."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from formrisk.audit.verify.findings import ErrorFinding
from formrisk.bundle.cells import decode_cell, encode_cell
from formrisk.core.messages import Message, Text

# Another processor may round a sum differently, and a plugin may sum in float32.
RELATIVE_TOLERANCE = 5e-7
ABSOLUTE_TOLERANCE = 1e-12

Row = Mapping[str, Any]


def _format_cell(value: Any) -> str:
    """Return `value` as `Bundle.table` would read it back."""
    return decode_cell(encode_cell(value))


def is_matching_cell(stored: Text, expected: Any) -> bool:
    if isinstance(stored, Message) or isinstance(expected, Message):
        return _is_same_message(stored, expected)
    if stored == _format_cell(expected):
        return True
    try:
        return isinstance(expected, float) and math.isclose(
            float(stored), expected, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE
        )
    except ValueError:
        return False


def _is_same_message(stored: Text, expected: Any) -> bool:
    """Compare codes and parameters.

    An empty `reason` in `expected` means that no other file records it, so the stored one must only exist.
    """
    if not isinstance(stored, Message) or not isinstance(expected, Message):
        return False
    if expected.parameters == {"reason": ""}:
        has_reason = stored.parameters.keys() == {"reason"} and bool(stored.parameters["reason"])
        return stored.code == expected.code and has_reason
    return stored == expected


def compare_tables(
    name: Text, stored: Iterable[Row], expected: Iterable[Row], keys: Sequence[str]
) -> Iterator[ErrorFinding]:
    """Yield the differences between `stored` and `expected`.

    Rows are matched by the `keys` columns, in any order. Only the columns of the expected rows are compared.
    """

    def index_rows(rows: Iterable[Row]) -> Iterator[tuple[tuple[Any, ...], Row]]:
        key_counts: Counter[tuple[str, ...]] = Counter()
        for row in rows:
            key_counts[key := tuple(_format_cell(row.get(column)) for column in keys)] += 1
            yield (key, key_counts[key]), row

    def format_key(key: tuple[Any, ...]) -> list[str]:
        return [f"{column}={value}" for column, value in zip(keys, key[0], strict=True) if value]

    unmatched_rows = dict(index_rows(stored))
    for key, row in index_rows(expected):
        if (stored_row := unmatched_rows.pop(key, None)) is None:
            yield ErrorFinding(Message("verify.missing_row", file=name, row=format_key(key)))
            continue
        for column, value in row.items():
            if column not in stored_row:
                yield ErrorFinding(Message("verify.missing_column", file=name, column=column))
            elif not is_matching_cell(stored_row[column], value):
                yield ErrorFinding(
                    Message(
                        "verify.cell_mismatch",
                        file=name,
                        row=format_key(key),
                        column=column,
                        stored=stored_row[column],
                        expected=value if isinstance(value, Message) else _format_cell(value),
                    )
                )
    yield from (
        ErrorFinding(Message("verify.unexpected_row", file=name, row=format_key(key)))
        for key in unmatched_rows
    )
