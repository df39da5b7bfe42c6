"""Tools that tamper with a copy of a bundle, optionally recomputing its scores and checksums."""

import json
import re
import shutil

import formrisk
from formrisk.audit.bundle_metadata import BundleMetadata
from formrisk.audit.installed_plugins import build_plugin_variants
from formrisk.audit.verify.score_checks import recompute_tables
from formrisk.bundle.bundle_writer import CHECKSUMS_FILE, BundleWriter, list_relative_files
from formrisk.core.file_hashes import file_sha256
from formrisk.core.message_storage import MESSAGES_KEY, encode_document
from formrisk.core.weights import Weights
from formrisk.manifest.dump import dump_yaml
from formrisk.pipeline.export.mark_review_export import write_mark_review
from formrisk.report.html.report_page import render_report_files


class BundleCopy:
    """Each `edit_*` method passes the content of a file to `edit`, which modifies it in place."""

    def __init__(self, bundle, directory):
        self.directory = shutil.copytree(bundle.directory, directory)
        self.writer = BundleWriter(self.directory)

    @property
    def bundle(self):
        return formrisk.open_bundle(self.directory)

    def edit_json(self, name, edit):
        edit(data := self.bundle.read_document(name))
        self.writer.write_json(name, data)

    def edit_stored_json(self, name, edit):
        """Edit a document as it is stored, with its text and its `messages` entries separate."""
        edit(data := self.bundle.read_json(name))
        self.writer.write_json(name, data)

    def edit_arrays(self, name, edit):
        edit(arrays := self.bundle.read_arrays(name))
        self.writer.write_arrays(name, arrays)

    def edit_weights(self, name, edit):
        arrays, description = self.bundle.read_weights(name)
        edit(description)
        self.writer.write_weights(name, Weights(arrays, description))

    def edit_manifest(self, edit):
        self.edit_json("provenance.json", lambda provenance: edit(provenance["manifest"]))
        self.writer.write_text("manifest.yaml", dump_yaml(self.bundle.provenance["manifest"]))

    def set_cells(self, name, criteria, **values):
        """Overwrite cells in the rows that match `criteria`."""
        rows = self.bundle.table(name)
        matching_rows = [row for row in rows if is_matching_row(row, criteria)]
        assert matching_rows
        for row in matching_rows:
            row.update(values)
        self._write_table(name, rows)

    def drop_rows(self, name, **criteria):
        rows = self.bundle.table(name)
        self._write_table(name, [row for row in rows if not is_matching_row(row, criteria)], list(rows[0]))

    def remove_files(self, pattern):
        paths = list(self.directory.glob(pattern))
        assert paths
        for path in paths:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _write_table(self, name, rows, columns=()):
        # A negative number is written as a number, with no apostrophe before it.
        cells = [
            {column: float(value) if re.match(r"-\d", str(value)) else value for column, value in row.items()}
            for row in rows
        ]
        self.writer.write_table(name, cells, columns)

    def recompute_scores(self):
        """Rewrite every score table and the report, so that they are consistent with the edits."""
        metadata = BundleMetadata(self.bundle)
        metrics = {}
        for entry in metadata.manifest["metrics"]:
            metrics |= build_plugin_variants("metrics", entry["name"], entry)
        for name, table in recompute_tables(metadata, metrics)[0].items():
            self.writer.write_table(name, table.rows, table.columns)
        write_mark_review(self.writer)
        self.write_report()

    def write_report(self):
        for name, text in render_report_files(self.bundle):
            self.writer.write_text(name, text)

    def convert_to_format_1(self):
        """Keep only the English text of each message, as format 1 does."""
        for name in ("scores.csv", "quality.csv", "model_checks.csv"):
            rows = self.bundle.read_rows(name)
            if rows:
                self._write_table(name, [{column: str(cell) for column, cell in row.items()} for row in rows])
        for name in filter(None, (fit["weights"] for fit in self.bundle.fits)):
            arrays, description = self.bundle.read_weights(name)
            description = encode_document(description)
            released_keys = {key: description[key] for key in ("inputs", "outputs", "calibration")}
            self.writer.write_weights(name, Weights(arrays, released_keys))
        for path in self.directory.rglob("*.json"):
            document = json.loads(path.read_bytes())
            if isinstance(document, dict):
                document.pop(MESSAGES_KEY, None)
                if path.name in ("index.json", "provenance.json"):
                    document["format_version"] = 1
                path.write_text(json.dumps(document))
        self.write_report()
        self.rewrite_checksums()

    def rewrite_checksums(self):
        names = [name for name in list_relative_files(self.directory) if name != CHECKSUMS_FILE]
        self.writer.write_text(
            CHECKSUMS_FILE, "".join(f"{file_sha256(self.directory / name)}  {name}\n" for name in names)
        )
        return self.directory


def is_matching_row(row, criteria):
    return all(row[column] == value for column, value in criteria.items())


def find_row(rows, **criteria):
    return next(row for row in rows if is_matching_row(row, criteria))


def remove_rows(rows, **criteria):
    rows[:] = [row for row in rows if not is_matching_row(row, criteria)]


def collect_verify_errors(directory, check_name=None, **options):
    """Return the error messages of one check of verify, or of all."""
    verification = formrisk.verify(directory, **options)
    return [
        message
        for result in verification.checks
        if check_name in (None, result.name)
        for message in result.faults
    ]
