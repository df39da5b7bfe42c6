from pathlib import Path

import pytest

from formrisk.bundle import format_1
from formrisk.bundle.bundle_reader import Bundle, open_bundle
from formrisk.core.messages import Message, get_code


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("", ""),
        ("pending", Message("evaluation.fit_pending")),
        ("failed: a: b", Message("evaluation.fit_failed", reason="a: b")),
        ("skipped: No labels.", Message("evaluation.fit_skipped", reason="No labels.")),
        ("done: anything", "done: anything"),
    ],
)
def test_parses_note_by_fit_state(cell, expected):
    assert format_1.parse_note(cell) == expected


def test_reads_format_1_notes_as_messages():
    bundle = open_bundle(Path(__file__).parent / "format_1")
    rows = format_1.read_score_rows(bundle, "scores.csv")
    assert {get_code(row["note"]) for row in rows} == {"", "evaluation.fit_skipped"}
    assert {format_1.remove_note_reason(row)["note"] for row in rows} == {"", "evaluation.fit_skipped"}


@pytest.mark.parametrize(
    ("version", "stored", "expected"),
    [
        (1, "Any text.", True),
        (1, "", False),
        (2, "Any text.", False),
        (2, Message("area.other"), False),
        (2, Message("area.reason", path="b"), True),
    ],
)
def test_compares_reason_by_presence_or_code(version, stored, expected):
    bundle = Bundle(Path(), {}, {"format_version": version})
    assert format_1.is_same_reason(bundle, stored, Message("area.reason", path="a")) == expected


def test_removes_only_messages_from_weights_description():
    description = {"inputs": {"process": []}, "outputs": {"defect": {}}}
    notes = {"calibration": {"defect": "Any text."}, "untrained": {}}
    assert format_1.remove_description_messages(description | notes) == description
