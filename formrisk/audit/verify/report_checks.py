"""Checks that the report matches the bundle's tables."""

from collections.abc import Iterator

from formrisk.audit.bundle_metadata import BundleMetadata
from formrisk.audit.environment_diff import find_code_changes
from formrisk.audit.verify.findings import AuditFinding, CoverageFinding, ErrorFinding, UncheckedFinding
from formrisk.bundle.bundle_reader import get_error_cause
from formrisk.core.messages import Message
from formrisk.report.html.embedded_tables import EMBEDDED_TABLE_NAMES, read_embedded_tables
from formrisk.report.html.report_page import REPORT_FILENAME, render_report_files


def check_report(metadata: BundleMetadata) -> Iterator[AuditFinding]:
    bundle = metadata.bundle
    table_bytes = sum(
        bundle.get_path(name).stat().st_size for name in EMBEDDED_TABLE_NAMES if bundle.has_file(name)
    )
    # A cell takes at least one byte. The margin gives a report with a few extra rows a specific error.
    max_cells = 2 * table_bytes + 100_000
    try:
        embedded_tables = read_embedded_tables(bundle.read_text(REPORT_FILENAME), max_cells)
    except ValueError as error:
        yield ErrorFinding(
            Message("verify.unreadable_report_tables", file=REPORT_FILENAME, cause=get_error_cause(error))
        )
        return
    mismatched_tables = [
        name
        for name in dict.fromkeys(["summary.csv", "scores.csv", *embedded_tables])
        if embedded_tables.get(name) != bundle.table(name)
    ]
    yield from (
        ErrorFinding(Message("verify.report_table_mismatch", file=REPORT_FILENAME, table=name))
        for name in mismatched_tables
    )
    yield CoverageFinding(Message("audit.covered_report_tables"))
    if mismatched_tables:
        return
    # Edits to the text, images or script can be detected only by rendering the report again.
    rendered_files = render_report_files(bundle)
    differing_file = next(
        (
            name
            for name, text in rendered_files
            if not bundle.has_file(name) or bundle.read_text(name) != text
        ),
        None,
    )
    if differing_file is None:
        yield CoverageFinding(Message("audit.covered_report_bytes"))
    elif find_code_changes(bundle):
        yield UncheckedFinding(Message("verify.report_from_other_version", file=differing_file))
    else:
        yield ErrorFinding(Message("verify.modified_report", file=differing_file))
