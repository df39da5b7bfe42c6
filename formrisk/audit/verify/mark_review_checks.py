"""Recomputes the review of the marks from the stored predictions and labels."""

from collections.abc import Iterator

from formrisk.audit.bundle_metadata import BundleMetadata
from formrisk.audit.verify.findings import AuditFinding, CoverageFinding, ErrorFinding
from formrisk.audit.verify.table_comparison import compare_tables
from formrisk.bundle.file_names import MARK_REVIEW_FILE, MARK_REVIEW_TABLE
from formrisk.bundle.format_1 import is_format_1
from formrisk.core.messages import Message
from formrisk.pipeline.export.mark_review_export import build_mark_review


def check_mark_review(metadata: BundleMetadata) -> Iterator[AuditFinding]:
    if is_format_1(bundle := metadata.bundle):
        return
    summaries, table = build_mark_review(bundle)
    if bundle.read_document(MARK_REVIEW_FILE) != {"targets": summaries}:
        yield ErrorFinding(Message("verify.mark_review_mismatch", file=MARK_REVIEW_FILE))
    keys = "target", "kind", "case", "place", "node"
    yield from compare_tables(MARK_REVIEW_TABLE, bundle.read_rows(MARK_REVIEW_TABLE), table.rows, keys)
    yield CoverageFinding(Message("audit.covered_mark_review", count=len(table.rows)))
