"""The rules that apply only to bundles of format 1, which store English text and no message codes.

The digest of such a bundle hashes the stored text, so it must not use these functions.
"""

from collections.abc import Collection, Mapping
from typing import Any

from formrisk.bundle.bundle_reader import Bundle
from formrisk.core.messages import Message, Text, get_code

# The keys of a weights file's description that map each output to a message.
_MESSAGE_KEYS = ("calibration", "untrained")


def is_format_1(bundle: Bundle) -> bool:
    return bool(bundle.provenance["format_version"] == 1)


def parse_note(note: Text) -> Text:
    """Convert a format-1 `note` cell, which starts with the state of the fit, to its message.

    The reason remains text. A cell in any other form is returned unchanged.
    """
    if isinstance(note, Message):
        return note
    if note == "pending":
        return Message("evaluation.fit_pending")
    state, _, reason = note.partition(": ")
    if state == "failed":
        return Message("evaluation.fit_failed", reason=reason)
    return Message("evaluation.fit_skipped", reason=reason) if state == "skipped" else note


def read_score_rows(bundle: Bundle, name: str) -> list[dict[str, Any]]:
    """Return the rows of a table of scores, with each `note` as a message in either format."""
    rows = bundle.read_rows(name)
    if not is_format_1(bundle):
        return rows
    return [row | {"note": parse_note(row["note"])} if "note" in row else row for row in rows]


def is_same_reason(bundle: Bundle, stored: Text, recomputed: Text) -> bool:
    """Compare two reasons by code. A format-1 reason has no code, so only its presence is compared."""
    if is_format_1(bundle):
        return bool(stored) == bool(recomputed)
    return get_code(stored) == get_code(recomputed)


def remove_note_reason(row: Mapping[str, Any]) -> dict[str, Any]:
    """Reduce the `note` in a row from `read_score_rows` to its code, which both formats determine."""
    return {**row, "note": get_code(row["note"]) or row["note"]} if "note" in row else dict(row)


def remove_description_messages(description: Mapping[str, Any]) -> dict[str, Any]:
    """Return a weights file's description without messages. Its arrays and outputs encode the same data."""
    return {key: value for key, value in description.items() if key not in _MESSAGE_KEYS}


def merge_group_values(
    groups_by_case: Mapping[str, Mapping[str, str]], columns: Collection[str]
) -> dict[str, dict[str, str]]:
    """Use one spelling for the values in `columns` that differ only in letter case and whitespace.

    The folds and scopes of format 1 treat "1 11" and "11 1" as one group. Later formats do not.
    """
    merged = {case: dict(groups) for case, groups in groups_by_case.items()}
    for column in columns:
        spellings: dict[str, str] = {}
        for case in sorted(merged):
            if value := merged[case].get(column):
                merged[case][column] = spellings.setdefault("".join(value.casefold().split()), value)
    return merged
