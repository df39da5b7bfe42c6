"""The findings of one check, and the result of a whole verification."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from formrisk.bundle.bundle_reader import get_error_cause
from formrisk.core.errors import FormriskError
from formrisk.core.message_storage import encode_document
from formrisk.core.messages import Message, Text
from formrisk.core.records import record, value_record


@value_record
class ErrorFinding:
    """An error in the bundle. One is enough to fail the verification."""

    message: Text


@value_record
class UncheckedFinding:
    """Something that could not be checked with this installation, and why."""

    message: Text


@value_record
class NoteFinding:
    """Something that is valid, but affects how to interpret the scores."""

    message: Text


@value_record
class CoverageFinding:
    """A short description of what a check examined."""

    message: Text


AuditFinding = ErrorFinding | UncheckedFinding | NoteFinding | CoverageFinding


@record
class AuditCheckResult:
    """The findings of one check. The field names are keys of the --json output."""

    name: str
    covered: Text
    faults: Sequence[Text]
    unchecked: Sequence[Text]
    notes: Sequence[Text]


@record
class Verification:
    """The result of `verify`. `digest` is empty if the results cannot be read."""

    directory: Path
    checks: Sequence[AuditCheckResult]
    digest: str

    @property
    def passed(self) -> bool:
        return not self.error_messages

    @property
    def error_messages(self) -> list[Text]:
        return list(dict.fromkeys(message for check in self.checks for message in check.faults))

    @property
    def unchecked_messages(self) -> list[Text]:
        return [message for check in self.checks for message in check.unchecked]

    @property
    def note_messages(self) -> list[Text]:
        return [message for check in self.checks for message in check.notes]

    @property
    def faults(self) -> list[str]:
        """`error_messages` in English."""
        return list(map(format_finding, self.error_messages))

    @property
    def unchecked(self) -> list[str]:
        """`unchecked_messages` in English."""
        return list(map(format_finding, self.unchecked_messages))

    def as_json(self) -> dict[str, Any]:
        checks = [vars(check) for check in self.checks]
        return dict(encode_document({"passed": self.passed, "digest": self.digest, "checks": checks}))


def format_finding(message: Text) -> str:
    """Render `message` for printing. A bundle's JSON can contain a lone surrogate, which must be escaped."""
    return str(message).encode(errors="backslashreplace").decode()


def run_check(name: str, findings: Iterable[AuditFinding]) -> AuditCheckResult:
    """Collect `findings`. Any exception becomes an `ErrorFinding`, since a valid bundle raises none."""
    collected: list[AuditFinding] = []
    try:
        for finding in findings:
            collected.append(finding)
    except FormriskError as error:
        collected.append(ErrorFinding(error.message))
    except Exception as error:
        error_type, cause = type(error).__name__, get_error_cause(error)
        collected.append(
            ErrorFinding(Message("audit.check_aborted", check=name, error_type=error_type, cause=cause))
        )
    unique_findings = dict.fromkeys(collected)
    covered, errors, unchecked, notes = (
        [finding.message for finding in unique_findings if isinstance(finding, kind)]
        for kind in (CoverageFinding, ErrorFinding, UncheckedFinding, NoteFinding)
    )
    return AuditCheckResult(
        name, Message("audit.coverage", items=covered) if covered else "", errors, unchecked, notes
    )
