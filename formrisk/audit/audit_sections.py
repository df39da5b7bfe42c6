"""Formats the results of verify, reproduce and diff as sections and summary lines."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from formrisk.audit.environment_diff import ValueChange
from formrisk.audit.verify.findings import Verification, format_finding
from formrisk.core.messages import Message, Text
from formrisk.core.output_names import is_main_output
from formrisk.evaluation.grouping import group_rows
from formrisk.report.sections.section import Section, format_number

if TYPE_CHECKING:
    from formrisk.audit.diff.bundle_diff import BundleDiff
    from formrisk.audit.reproduce.reproduction import Reproduction

_MAX_ERRORS_PER_CHECK = 10
_MAX_LINES = 40
_MAX_CELL_LENGTH = 120
_CHANGE_CATEGORIES = ("inputs", "settings", "plugins", "versions")  # attributes of `BundleDiff`


def build_verification_sections(verification: Verification) -> Iterator[Section]:
    rows = [
        (
            check.name,
            "FAILED" if check.faults else "partly checked" if check.unchecked else "ok",
            check.covered,
        )
        for check in verification.checks
    ]
    yield Section(f"Checks of {verification.directory}", ("check", "result", "covers"), rows)
    yield Section("Notes", lines=_format_findings(verification.note_messages))
    yield Section("Unchecked", lines=_format_findings(verification.unchecked_messages))
    reported_errors: set[Text] = set()  # a corrupt file causes the same error in every check that reads it
    for check in verification.checks:
        new_errors = [error for error in check.faults if error not in reported_errors]
        reported_errors.update(new_errors)
        yield Section(
            f"Errors in the {check.name}", lines=_format_findings(new_errors, _MAX_ERRORS_PER_CHECK)
        )


def build_verification_summary(verification: Verification) -> Iterator[Text]:
    if verification.digest:
        yield f"Digest: {verification.digest}"
    if not verification.passed:
        errors = verification.error_messages
        yield format_finding(Message("audit.verification_failed", count=len(errors), first=errors[0]))
        return
    unchecked_count = len(verification.unchecked_messages)
    yield (
        Message("audit.verified_partly", count=unchecked_count)
        if unchecked_count
        else Message("audit.verified")
    )
    yield Message("audit.verification_limits")


def build_reproduction_sections(reproduction: "Reproduction") -> Iterator[Section]:
    rows = [
        (
            difference.sort,
            f"{difference.differing} of {difference.total}",
            "–" if difference.largest is None else f"{difference.largest:.3g}",
            difference.place,
        )
        for difference in reproduction.differences
    ]
    yield Section("Results that differ", ("result", "files", "largest difference", "where"), rows)
    yield _build_changes_section(
        "Changes in the environment", reproduction.environment, ("the bundle", "here")
    )


def build_reproduction_summary(reproduction: "Reproduction") -> Iterator[Text]:
    if reproduction.inputs:
        yield f"Raw files: {reproduction.inputs}"
    if reproduction.directory:
        yield f"New bundle: {reproduction.directory}"
    yield f"Digest: {reproduction.digest}"
    if reproduction.new_digest != reproduction.digest:
        yield f"Digest of this run: {reproduction.new_digest}"
        if reproduction.identical:
            yield Message("audit.formats_differ")
    if reproduction.identical:
        yield Message("audit.reproduced")
        return
    if not reproduction.environment:
        yield Message("audit.same_environment")
    yield Message("audit.not_reproduced", result=reproduction.differences[0].sort)


def build_diff_sections(bundle_diff: "BundleDiff") -> Iterator[Section]:
    for category in _CHANGE_CATEGORIES:
        yield _build_changes_section(f"Changed {category}", getattr(bundle_diff, category))
    yield _build_changes_section("Experiments with no counterpart", bundle_diff.unmatched)
    yield Section("Why scores cannot be compared", lines=bundle_diff.obstacles)
    if bundle_diff.identical:
        return
    main_rows = [vars(pair) for pair in bundle_diff.paired if not pair.region and is_main_output(pair.target)]
    for (split, target), target_rows in group_rows(main_rows, "split", "target").items():
        rows = [
            (
                row["metric"],
                " to ".join(dict.fromkeys([row["experiment_a"], row["experiment_b"]])),
                *(format_number(row[name]) for name in ("a", "b", "difference")),
                "–" if row["low"] is None else f"{format_number(row['low'])} to {format_number(row['high'])}",
                str(row["units"]),
                row["finding"],
            )
            for row in target_rows
        ]
        yield Section(
            f"Paired differences in {target}, held out by {split}",
            ("metric", "experiment", "A", "B", "B minus A", "95% interval", "units", "B is"),
            rows,
            note=f"Each {target_rows[0]['unit']} has equal weight. Intervals are approximate.",
        )


def build_diff_summary(bundle_diff: "BundleDiff") -> Iterator[Text]:
    unchanged_categories = [category for category in _CHANGE_CATEGORIES if not getattr(bundle_diff, category)]
    if unchanged_categories:
        yield f"No change in the {', '.join(unchanged_categories)}."
    if bundle_diff.identical:
        yield Message("audit.identical_results")
    if bundle_diff.comparable:
        yield Message("audit.comparable")
    else:
        yield Message("audit.partly_comparable") if bundle_diff.paired else Message("audit.not_comparable")


def _build_changes_section(
    title: str, changes: Sequence[ValueChange], column_labels: tuple[str, str] = ("A", "B")
) -> Section:
    rows = [
        (change.name, _format_cell(change.before), _format_cell(change.after))
        for change in changes[:_MAX_LINES]
    ]
    return Section(title, ("name", *column_labels), rows, _format_omitted_count(len(changes) - _MAX_LINES))


def _format_cell(value: Any) -> str:
    if value is None:
        return "–"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_CELL_LENGTH else f"{text[: _MAX_CELL_LENGTH - 3]}..."


def _format_findings(messages: Sequence[Text], max_count: int = _MAX_LINES) -> list[str]:
    return [*map(format_finding, messages[:max_count]), *_format_omitted_count(len(messages) - max_count)]


def _format_omitted_count(count: int) -> list[str]:
    return [f"... and {count:,} more, which --json lists."] if count > 0 else []
