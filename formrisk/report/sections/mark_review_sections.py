"""Builds the sections on the marks that held-out predictions doubt."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.file_names import MARK_REVIEW_FILE, MARK_REVIEW_TABLE
from formrisk.core.messages import Message, Text, add_prefix
from formrisk.report.sections.section import LinkCell, Section, format_number

MAX_ROWS = 20
_COLUMNS = ("case", "status", "finding", "row", "type", "x mm", "y mm", "z mm", "risk", "doubt")

Row = Mapping[str, Any]


def build_mark_review_sections(bundle: Bundle) -> Iterator[Section]:
    """Yield one section for each target, with its most doubted items."""
    for summary, rows in _iter_reviews(bundle):
        doubted_rows = [row for row in rows if row["doubted"] == "true"]
        lines: list[Text] = [_describe_review(summary, rows), *summary["withheld"]]
        if len(doubted_rows) > MAX_ROWS:
            count = len(doubted_rows) - MAX_ROWS
            lines.append(Message("mark_review.omitted_rows", count=count, file=MARK_REVIEW_TABLE))
        count = summary["mark_count"] - sum(row["kind"] == "mark" for row in rows)
        if count and not summary["reason"]:
            lines.append(Message("mark_review.not_held_out", count=count, split=summary["split"]))
        yield Section(
            Message("mark_review.title", target=summary["target"]),
            _COLUMNS,
            [_format_row(summary, row) for row in doubted_rows[:MAX_ROWS]],
            lines,
            Message("mark_review.note") if doubted_rows else "",
        )


def build_mark_review_headline(bundle: Bundle) -> Section:
    """Return one line for each target."""
    lines = [
        Message(
            "mark_review.terminal_line",
            target=summary["target"],
            summary=_describe_review(summary, rows),
            file=MARK_REVIEW_TABLE,
        )
        if any(row["doubted"] == "true" for row in rows)
        else add_prefix(summary["target"], _describe_review(summary, rows))
        for summary, rows in _iter_reviews(bundle)
    ]
    return Section(Message("mark_review.terminal_title"), lines=lines)


def _iter_reviews(bundle: Bundle) -> Iterator[tuple[Row, list[dict[str, str]]]]:
    """Yield the summary and the rows of each target. An unfinished run or a bundle of format 1 has none."""
    if bundle.has_file(MARK_REVIEW_TABLE):
        rows = bundle.table(MARK_REVIEW_TABLE)
        for summary in bundle.read_document(MARK_REVIEW_FILE)["targets"]:
            yield summary, [row for row in rows if row["target"] == summary["target"]]


def _describe_review(summary: Row, rows: Sequence[Row]) -> Message:
    if summary["reason"]:
        return Message("mark_review.nothing_doubted", reason=summary["reason"])
    doubted_kinds = [row["kind"] for row in rows if row["doubted"] == "true"]
    return Message(
        "mark_review.summary",
        experiment=summary["experiment"],
        doubted_count=doubted_kinds.count("mark"),
        mark_count=sum(row["kind"] == "mark" for row in rows),
        patch_count=doubted_kinds.count("unmarked_patch"),
    )


def _format_row(summary: Row, row: Row) -> list[Text]:
    parameters = {"page": "case"} | {key: summary[key] for key in ("split", "target", "experiment")}
    return [
        LinkCell(row["case"], "#" + urlencode(parameters | {"case": row["case"], "node": row["node"]})),
        row["status"],
        Message("mark_review.doubted_mark")
        if row["kind"] == "mark"
        else Message("mark_review.unmarked_patch"),
        row["place"],
        row["type"],
        *(format_number(round(float(row[f"{axis}_mm"]))) for axis in "xyz"),
        f"{float(row['risk']):.2f}",
        f"{float(row['doubt']):.2f}",
    ]
