"""Checks that a bundle's documents are consistent, which detects an edit to only some of them."""

from collections.abc import Iterator
from typing import Any

from formrisk.audit.bundle_metadata import BundleMetadata
from formrisk.audit.installed_plugins import is_built_in
from formrisk.audit.verify.findings import AuditFinding, CoverageFinding, ErrorFinding
from formrisk.bundle import file_names
from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.documents import EVIDENCE_GRADES_ASCENDING
from formrisk.bundle.path_ids import build_path_ids
from formrisk.bundle.source_listings import get_listing_file, get_source_path, read_source_listings
from formrisk.core.errors import ErrorCollector
from formrisk.core.file_hashes import combine_hashes, file_sha256
from formrisk.core.messages import Message
from formrisk.core.output_names import get_target_name
from formrisk.manifest.dump import dump_yaml
from formrisk.manifest.tree import ManifestNode
from formrisk.manifest.yaml_reader import parse_yaml

# No other check reads the messages in these files.
_DOCUMENTS_WITH_MESSAGES = ("index.json", "knowledge.json")
_TABLES_WITH_MESSAGES = ("model_checks.csv", "quality.csv")


def check_records(metadata: BundleMetadata) -> Iterator[AuditFinding]:
    yield CoverageFinding(Message("audit.covered_records"))
    for check in (_check_index_names, _check_manifest, _check_cases, _check_evidence_grades):
        yield from check(metadata)
    yield from _check_source_listings(metadata.bundle)
    _validate_stored_messages(metadata.bundle)


def _validate_stored_messages(bundle: Bundle) -> None:
    """Raise `InputError` for a message that cannot be decoded."""
    for name in filter(bundle.has_file, _DOCUMENTS_WITH_MESSAGES):
        bundle.read_document(name)
    for name in filter(bundle.has_file, _TABLES_WITH_MESSAGES):
        bundle.read_rows(name)


def _check_index_names(metadata: BundleMetadata) -> Iterator[ErrorFinding]:
    index = metadata.bundle.index
    path_ids_by_kind = {kind: index[kind] for kind in ("cases", "designs", "splits", "experiments")}
    for kind, ids in (
        path_ids_by_kind | {f"folds.{split}": ids for split, ids in index["folds"].items()}
    ).items():
        if invalid_ids := {
            ids[name] for name, expected_id in build_path_ids(ids).items() if ids[name] != expected_id
        }:
            yield ErrorFinding(Message("verify.invalid_path_ids", key=kind, ids=invalid_ids))
    sources_by_kind = {
        "cases": [(file_names.CASES_TABLE, set(metadata.cases)), ("readiness.json", set(metadata.readiness))],
        "designs": [(file_names.CASES_TABLE, {row["design"] for row in metadata.cases.values()})],
        "experiments": [("experiments.csv", set(metadata.experiments))],
    }
    for kind, sources in sources_by_kind.items():
        for source, names in sources:
            if mismatched_names := names ^ index[kind].keys():
                yield ErrorFinding(
                    Message("verify.index_mismatch", key=kind, file=source, names=mismatched_names)
                )


def _check_manifest(metadata: BundleMetadata) -> Iterator[ErrorFinding]:
    bundle, manifest = metadata.bundle, metadata.manifest
    if (text := bundle.read_text("manifest.yaml")) != dump_yaml(manifest):
        errors = ErrorCollector()
        parsed_manifest = _unwrap_node(parse_yaml(text, lambda line: f"manifest.yaml:{line}", errors))
        if errors or parsed_manifest != manifest:
            yield ErrorFinding(Message("verify.manifest_mismatch"))
    index_version, provenance_version = bundle.index["format_version"], bundle.provenance["format_version"]
    if index_version != provenance_version:
        yield ErrorFinding(
            Message(
                "verify.format_mismatch", index_version=index_version, provenance_version=provenance_version
            )
        )
    documents = {"index.json": bundle.index, "provenance.json": bundle.provenance}
    for name, document in (documents | {"readiness.json": bundle.read_json("readiness.json")}).items():
        if document["task"] != manifest["task"]:
            yield ErrorFinding(
                Message("verify.task_mismatch", file=name, task=document["task"], expected=manifest["task"])
            )
    recorded_plugins = {(plugin["kind"], plugin["name"]) for plugin in bundle.provenance["plugins"]}
    manifest_plugins = {("metrics", entry["type"]) for entry in manifest["metrics"]}
    for kind in ("datasets", "targets", "channels", "models", "splits"):
        manifest_plugins |= {(kind, entry["type"]) for entry in manifest[kind].values()}
    for kind, name in sorted(manifest_plugins - recorded_plugins):
        yield ErrorFinding(Message("verify.plugin_not_recorded", name=name, kind=kind))
    for kind, name in sorted(recorded_plugins - manifest_plugins):
        if kind in ("datasets", "targets", "channels", "models", "splits", "metrics"):
            yield ErrorFinding(Message("verify.plugin_not_in_manifest", name=name, kind=kind))


def _unwrap_node(node: ManifestNode) -> Any:
    if isinstance(node.value, dict):
        return {key: _unwrap_node(item) for key, item in node.value.items()}
    return [_unwrap_node(item) for item in node.value] if isinstance(node.value, list) else node.value


def _check_cases(metadata: BundleMetadata) -> Iterator[ErrorFinding]:
    if len(metadata.bundle.table(file_names.CASES_TABLE)) != len(metadata.cases):
        yield ErrorFinding(Message("verify.duplicate_case"))
    for case, row in metadata.cases.items():
        readiness_entry = metadata.readiness.get(case, row)
        for column in ("dataset", "design", "status"):
            if readiness_entry[column] != row[column]:
                yield ErrorFinding(Message("verify.case_mismatch", column=column, case=case))
        dataset = metadata.manifest["datasets"].get(row["dataset"])
        if dataset is None or (row["train_only"] == "true") != (dataset["role"] == "train_only"):
            yield ErrorFinding(Message("verify.role_mismatch", case=case, dataset=row["dataset"]))
        elif is_built_in("datasets", dataset["type"]) and row["evidence"] != dataset["evidence"]:
            yield ErrorFinding(
                Message(
                    "verify.case_evidence_mismatch",
                    case=case,
                    grade=row["evidence"],
                    expected=dataset["evidence"],
                )
            )
    for exclusion in metadata.bundle.provenance["exclusions"]:
        if (
            exclusion["case"] not in metadata.cases
            or exclusion["status"] != metadata.cases[exclusion["case"]]["status"]
        ):
            yield ErrorFinding(Message("verify.exclusion_status_mismatch", case=exclusion["case"]))
    for table in (file_names.ANNOTATIONS_TABLE, file_names.PROCESS_TABLE):
        if unknown_cases := {row["case"] for row in metadata.bundle.table(table)} - metadata.cases.keys():
            yield ErrorFinding(Message("verify.unknown_table_cases", file=table, cases=unknown_cases))
    for case, registration in metadata.registrations.items():
        readiness_entry = metadata.readiness[case]["registration"] or {}
        if any(
            readiness_entry.get(key) != registration[key] for key in ("training_valid", "reason", "residuals")
        ):
            yield ErrorFinding(Message("verify.registration_mismatch", case=case))
        if registration["training_valid"] == bool(registration["details"]["cause"]):
            yield ErrorFinding(Message("verify.registration_cause_mismatch", case=case))


def _check_evidence_grades(metadata: BundleMetadata) -> Iterator[ErrorFinding]:
    """Check that synthetic or weak evidence is not recorded with a higher grade."""
    index, labels = metadata.bundle.index, [row["labels"] for row in metadata.readiness.values()]
    for output, entry in index["targets"].items():
        name = get_target_name(output)
        grades = {case_labels[name]["evidence"] for case_labels in labels if name in case_labels}
        if entry["evidence"] != min(grades, key=EVIDENCE_GRADES_ASCENDING.index, default=None):
            yield ErrorFinding(
                Message("verify.output_evidence_mismatch", output=output, grade=entry["evidence"])
            )
    grades = {label["evidence"] for case_labels in labels for label in case_labels.values()}
    if set(index["evidence"]) != (grades or {row["evidence"] for row in metadata.cases.values()}):
        yield ErrorFinding(Message("verify.index_evidence_mismatch", grades=index["evidence"]))
    for case, row in metadata.readiness.items():
        for name, label in row["labels"].items():
            entry = metadata.manifest["targets"].get(metadata.variants.get(name, ""))
            ranks = [
                EVIDENCE_GRADES_ASCENDING.index(source["evidence"])
                for source in (label, metadata.cases.get(case, label))
            ]
            if entry and is_built_in("targets", entry["type"]) and ranks[0] > ranks[1]:
                yield ErrorFinding(Message("verify.label_evidence_too_high", target=name, case=case))


def _check_source_listings(bundle: Bundle) -> Iterator[ErrorFinding]:
    hashes = {(plugin["distribution"], plugin["source_sha256"]) for plugin in bundle.provenance["plugins"]}
    for listing in read_source_listings(bundle):
        if (listing.distribution, combine_hashes(listing.file_hashes)) not in hashes:
            yield ErrorFinding(
                Message("verify.source_listing_mismatch", file=get_listing_file(listing.package))
            )
        for relative_path in listing.copied_files:
            name = get_source_path(listing.package, relative_path)
            if file_sha256(bundle.get_path(name)) != listing.file_hashes[relative_path]:
                yield ErrorFinding(Message("verify.source_file_mismatch", file=name))
