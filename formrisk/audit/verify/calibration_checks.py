"""Recomputes the tables of the calibrated simulation from the weights files."""

from collections.abc import Iterator

from formrisk.audit.bundle_metadata import BundleMetadata, build_fit_name
from formrisk.audit.verify.findings import AuditFinding, CoverageFinding, ErrorFinding
from formrisk.audit.verify.table_comparison import Row, compare_tables
from formrisk.bundle.calibration_files import ENSEMBLES_FILE, KEY_COLUMNS, read_ensemble_summary
from formrisk.core.arrays import section
from formrisk.core.messages import Message
from formrisk.models.estimators.hybrid_state import read_state_calibrations
from formrisk.pipeline.export.calibration_tables import build_calibration_rows


def check_calibration_tables(metadata: BundleMetadata) -> Iterator[AuditFinding]:
    bundle = metadata.bundle
    setups = read_ensemble_summary(bundle).setups
    setup_ids = {setup.setup_id for setup in setups}
    expected_rows: dict[str, list[Row]] = {name: [] for name in KEY_COLUMNS}
    calibrated_count = 0
    for fit in bundle.fits:
        if fit["state"] != "done" or not fit["weights"]:
            continue
        arrays, _ = bundle.read_weights(fit["weights"])
        calibrations = read_state_calibrations(section(arrays, "model/")).values()
        calibrated_count += bool(calibrations)
        if not all(setup_ids.issuperset(calibration.setup_ids) for calibration in calibrations):
            yield ErrorFinding(Message("verify.unknown_setup", fit=build_fit_name(fit), file=ENSEMBLES_FILE))
        for name, rows in build_calibration_rows(fit, arrays, setups).items():
            expected_rows[name] += rows
    for name, key_columns in KEY_COLUMNS.items():
        if expected_rows[name] or bundle.has_file(name):
            yield from compare_tables(name, bundle.table(name), expected_rows[name], key_columns)
    if calibrated_count:
        yield CoverageFinding(Message("audit.covered_calibrations", count=calibrated_count))
