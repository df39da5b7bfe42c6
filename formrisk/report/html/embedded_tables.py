"""Encodes and decodes the report's JSON block of tables, which can be verified without a browser."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from formrisk.core.message_storage import decode_rows
from formrisk.core.messages import Message

TableRows = Sequence[Mapping[str, str]]

EMBEDDED_TABLE_NAMES = ("summary.csv", "scores.csv", "quality.csv", "curves.csv", "reliability.csv")
MAX_CELLS = 100_000_000

_TABLE_BLOCK_PATTERN = re.compile(r'<script type="application/json" id="tables">([^<]*)</script>')


def encode_run_lengths(rows: TableRows) -> dict[str, Any]:
    """Run-length encode each column. A run of equal cells is stored as [cell, count]."""
    return (
        {column: [_encode_run(*run) for run in groupby(row[column] for row in rows)] for column in rows[0]}
        if rows
        else {}
    )


def render_table_messages(tables: Iterable[TableRows]) -> dict[str, str]:
    """Return the display text of each message in the stored rows, for `getMessageText` in run_data.js.

    The key is the message's code cell followed by its parameters cell.
    """
    texts = {}
    for rows in tables:
        for stored_row, decoded_row in zip(rows, decode_rows(rows), strict=True):
            for column, value in decoded_row.items():
                if isinstance(value, Message):
                    texts[value.code + stored_row[f"{column}_parameters"]] = str(value)
    return texts


def read_embedded_tables(html: str, max_cells: int = MAX_CELLS) -> dict[str, list[dict[str, str]]]:
    """Return the tables embedded in `html` by file name, in the format of `Bundle.table`."""
    blocks = _TABLE_BLOCK_PATTERN.findall(html)
    if len(blocks) != 1:
        raise ValueError(Message("report.table_block_count", count=len(blocks)))
    try:
        tables = json.loads(blocks[0])
        runs = (run for table in tables.values() for column in table.values() for run in _parse_runs(column))
        if sum(abs(count) for _, count in runs) <= max_cells:
            return {name: _decode_table(columns) for name, columns in tables.items()}
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(Message("report.tables_malformed")) from error
    raise ValueError(Message("report.tables_too_large", max_cells=max_cells))


def _encode_run(cell: str, repeats: Any) -> str | tuple[str, int]:
    count = sum(1 for _ in repeats)
    return cell if count == 1 else (cell, count)


def _parse_runs(column: Sequence[Any]) -> list[tuple[str, int]]:
    return [(run, 1) if isinstance(run, str) else run for run in column]


def _decode_table(columns: Mapping[str, Any]) -> list[dict[str, str]]:
    cells = [
        [cell for cell, count in _parse_runs(column) for _ in range(count)] for column in columns.values()
    ]
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]
