"""Runs all checks on a bundle. No bundle content is executed, and no path in it is followed outside."""

import re
from collections.abc import Iterator
from pathlib import Path

from formrisk.audit.bundle_metadata import BundleMetadata
from formrisk.audit.environment_diff import find_code_changes
from formrisk.audit.raw_files import require_directory
from formrisk.audit.verify.file_checks import check_files, list_bundle_files
from formrisk.audit.verify.findings import (
    AuditFinding,
    CoverageFinding,
    ErrorFinding,
    NoteFinding,
    Verification,
    run_check,
)
from formrisk.audit.verify.fit_checks import check_fits
from formrisk.audit.verify.fold_checks import check_folds
from formrisk.audit.verify.label_checks import check_targets
from formrisk.audit.verify.mark_review_checks import check_mark_review
from formrisk.audit.verify.model_input_checks import check_model_inputs
from formrisk.audit.verify.raw_data_checks import check_raw_data
from formrisk.audit.verify.record_checks import check_records
from formrisk.audit.verify.report_checks import check_report
from formrisk.audit.verify.score_checks import check_scores
from formrisk.bundle.bundle_reader import Bundle, open_bundle
from formrisk.bundle.bundle_writer import CHECKSUMS_FILE, UNFINISHED_MARKER_FILE
from formrisk.bundle.results_digest import compute_results_digest
from formrisk.core.errors import InputError
from formrisk.core.messages import Message

_CHECKS = {
    "records": check_records,
    "targets": check_targets,
    "folds": check_folds,
    "fits": check_fits,
    "model inputs": check_model_inputs,
    "scores": check_scores,
    "mark review": check_mark_review,
    "report": check_report,
}


def verify(
    bundle: Path | str | Bundle, *, inputs: Path | str | None = None, expect: str | None = None
) -> Verification:
    """Check a bundle. A corrupt or edited bundle does not raise: see `passed` and `faults`.

    `inputs` is a directory that contains the raw files, and `expect` is the expected results digest.
    """
    directory = bundle.directory if isinstance(bundle, Bundle) else Path(bundle)
    if not any(
        (directory / name).exists()
        for name in (CHECKSUMS_FILE, UNFINISHED_MARKER_FILE, "index.json", "provenance.json")
    ):
        raise InputError(Message("audit.not_a_bundle", directory=directory))
    if expect is not None and not re.fullmatch("[0-9a-f]{64}", expect := expect.strip().lower()):
        raise InputError(Message("audit.invalid_digest", value=expect))
    inputs_directory = None if inputs is None else require_directory(inputs)

    listing = list_bundle_files(directory)
    checks = [run_check("files", check_files(directory, listing))]
    if listing.rejected_entries or UNFINISHED_MARKER_FILE in listing.files:
        return Verification(directory, checks, "")
    try:
        opened_bundle = open_bundle(directory)
        opened_bundle.read_provenance()
    except InputError as error:
        return Verification(directory, [*checks, run_check("records", [ErrorFinding(error.message)])], "")
    metadata = BundleMetadata(opened_bundle)
    checks += [run_check(name, check(metadata)) for name, check in _CHECKS.items()]
    if inputs_directory:
        checks.append(run_check("raw files", check_raw_data(metadata, inputs_directory)))
    digests: list[str] = []
    has_errors = any(check.faults for check in checks[1:])
    checks.append(run_check("digest", _check_digest(opened_bundle, expect, digests, has_errors)))
    return Verification(directory, checks, "".join(digests))


def _check_digest(
    bundle: Bundle, expect: str | None, digests: list[str], has_errors: bool
) -> Iterator[AuditFinding]:
    if has_errors and (code_changes := find_code_changes(bundle)):
        versions = [f"{change.name} {change.before}" for change in code_changes[:5]]
        yield NoteFinding(Message("verify.other_code_versions", versions=versions))
    digests.append(digest := compute_results_digest(bundle))
    if expect is None:
        yield CoverageFinding(Message("audit.digest_not_compared"))
    elif digest == expect:
        yield CoverageFinding(Message("audit.digest_matches"))
    else:
        yield ErrorFinding(Message("verify.digest_mismatch", digest=digest, expected=expect))
