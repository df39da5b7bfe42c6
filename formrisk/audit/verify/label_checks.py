"""Rebuilds a bundle's labels and exclusions with the pipeline code, and compares them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from formrisk.audit.bundle_metadata import BundleMetadata
from formrisk.audit.installed_plugins import build_plugin_variants, is_built_in
from formrisk.audit.verify.findings import (
    AuditFinding,
    CoverageFinding,
    ErrorFinding,
    NoteFinding,
    UncheckedFinding,
)
from formrisk.audit.verify.table_comparison import is_matching_cell
from formrisk.bundle import file_names
from formrisk.bundle.annotation_table import parse_annotation_row
from formrisk.bundle.bundle_reader import get_error_cause
from formrisk.bundle.format_1 import is_format_1, is_same_reason
from formrisk.bundle.surfaces import restore_design
from formrisk.core.arrays import Array
from formrisk.core.errors import InputError
from formrisk.core.evidence import Evidence, Registration
from formrisk.core.labels import Labels
from formrisk.core.messages import Message
from formrisk.core.output_names import build_mask_name, get_target_name
from formrisk.core.settings import Scanner
from formrisk.core.surface import Design
from formrisk.evaluation.grouping import group_rows
from formrisk.execution.jobs import Exclusion
from formrisk.geometry.sheet import compute_coverage
from formrisk.pipeline.stages.target_building import (
    build_labels_or_exclusion,
    index_labels_by_output,
    is_excluded_by_registration,
)
from formrisk.targets.annotations import Annotations, DefectList
from formrisk.targets.camera_calibration import CameraCalibration
from formrisk.targets.scan_deviation import ScanDeviation

# The evidence of other target types is only in the raw files.
_REBUILDABLE_TARGET_TYPES = ("annotations", "scan_deviation")


def check_targets(metadata: BundleMetadata) -> Iterator[AuditFinding]:
    yield from _check_label_records(metadata)
    rebuilder = _LabelRebuilder(metadata)
    declared_variants: set[str] = set()
    label_count = 0
    for key, entry in metadata.manifest["targets"].items():
        if entry["type"] in _REBUILDABLE_TARGET_TYPES and is_built_in("targets", entry["type"]):
            variants = build_plugin_variants("targets", key, entry)
            for name, target in variants.items():
                rebuilt_labels = rebuilder.build(target)
                yield from _compare_labels(metadata, name, rebuilt_labels)
                label_count += len(rebuilt_labels)
            declared_variants.update(variants)
        elif names := {name for name, manifest_key in metadata.variants.items() if manifest_key == key}:
            yield UncheckedFinding(Message("verify.target_not_rebuilt", target=key, type=entry["type"]))
            declared_variants |= names
        else:
            yield ErrorFinding(Message("verify.unused_target", target=key))
    if unknown_variants := metadata.variants.keys() - declared_variants:
        yield ErrorFinding(Message("verify.unknown_targets", targets=unknown_variants))
    yield CoverageFinding(Message("audit.covered_labels", count=label_count))


def _check_label_records(metadata: BundleMetadata) -> Iterator[AuditFinding]:
    """Check that each case is either labelled or excluded for every target, as in readiness.json."""
    readiness = metadata.readiness
    for name in sorted(metadata.variants):
        labelled, excluded = metadata.find_labelled_cases(name), metadata.exclusion_reasons.get(name, {})
        if missing_cases := metadata.cases.keys() - labelled - excluded.keys():
            yield ErrorFinding(Message("verify.missing_labels", target=name, cases=missing_cases))
        if conflicting_cases := labelled & excluded.keys():
            yield ErrorFinding(Message("verify.excluded_with_label", target=name, cases=conflicting_cases))
        for case in sorted(labelled):
            recorded_counts, counts = (
                readiness[case]["labels"].get(name, {}),
                metadata.label_counts[case][name],
            )
            if (
                recorded_counts.get("scored_nodes") != counts.scored_count
                or recorded_counts.get("positive_nodes", 0) != counts.positive_count
            ):
                yield ErrorFinding(Message("verify.label_count_mismatch", target=name, case=case))
        for case, row in readiness.items():
            if row["excluded"].get(name) != excluded.get(case):
                yield ErrorFinding(Message("verify.exclusion_reason_mismatch", target=name, case=case))
    for case in metadata.registrations:
        stored_coverage = str(readiness[case]["registration"]["seen_share"])
        if not is_matching_cell(stored_coverage, _compute_scan_coverage(metadata, case)):
            yield ErrorFinding(Message("verify.scan_coverage_mismatch", case=case))
    for reason, exclusions in group_rows(metadata.bundle.read_provenance()["exclusions"], "reason").items():
        cases = {_format_case(exclusion["case"], exclusion["status"]) for exclusion in exclusions}
        targets = {exclusion["target"] for exclusion in exclusions}
        yield NoteFinding(Message("verify.excluded_cases", targets=targets, cases=cases, reason=reason))


def _compute_scan_coverage(metadata: BundleMetadata, case: str) -> float:
    seen = metadata.read_observed_arrays(case)["seen"]
    if is_format_1(metadata.bundle):  # It stores the fraction of the nodes.
        return float(seen.mean())
    design = restore_design(metadata.bundle.grid(metadata.cases[case]["design"]), None)
    return compute_coverage(design.grid, seen)


def _format_case(case: str, status: str) -> Message:
    if status:
        return Message("verify.case_with_status", case=case, status=status)
    return Message("verify.case_without_status", case=case)


class _LabelRebuilder:
    def __init__(self, metadata: BundleMetadata) -> None:
        self._metadata = metadata
        self._bundle = metadata.bundle
        self._stored_evidence = self._bundle.read_json(file_names.EVIDENCE_FILE)
        self._annotations = defaultdict(list)
        for row in self._bundle.table(file_names.ANNOTATIONS_TABLE):
            self._annotations[row["case"], row["unit"]].append(parse_annotation_row(row))
        self._annotated_designs = {metadata.cases[case]["design"] for case, _ in self._annotations}
        self._load_design = lru_cache(maxsize=1)(self._read_design)

    def build(self, target: Annotations | ScanDeviation) -> dict[str, Labels | Exclusion]:
        cases = self._metadata.cases
        rebuilt_labels = {
            case: self._build_case_labels(target, case)
            for case in sorted(cases, key=lambda case: cases[case]["design"])
        }
        labels_by_case = {
            case: labels for case, labels in sorted(rebuilt_labels.items()) if isinstance(labels, Labels)
        }
        return rebuilt_labels | dict(
            zip(labels_by_case, target.align(list(labels_by_case.values())), strict=True)
        )

    def _build_case_labels(self, target: Annotations | ScanDeviation, case: str) -> Labels | Exclusion:
        evidence, registration = self._restore_evidence(case), self._restore_registration(case)
        if registration and is_excluded_by_registration(
            registration, target, self._metadata.manifest["task"]
        ):
            return Exclusion(registration.reason)
        uses_annotations = isinstance(target, Annotations)
        design = self._load_design(self._metadata.cases[case]["design"], uses_annotations)
        if not isinstance(target, Annotations):
            return build_labels_or_exclusion(partial(target.build, design, evidence, registration), design)
        cameras = {
            name: CameraCalibration(**parameters)
            for name, parameters in self._stored_evidence[case]["calibrations"].items()
        }
        defects = DefectList(self._annotations.get((case, target.get_length_unit(evidence)), ()), cameras)
        return build_labels_or_exclusion(
            partial(
                target.build_labels,
                design,
                evidence,
                registration,
                defects,
                format_1=is_format_1(self._bundle),
            ),
            design,
        )

    def _read_design(self, design: str, uses_annotations: bool) -> Design:
        name = file_names.get_surface_file(self._bundle.get_path_id("designs", design))
        surface_arrays = (
            self._bundle.read_arrays(name) if uses_annotations and design in self._annotated_designs else None
        )
        try:
            return restore_design(self._bundle.grid(design), surface_arrays)
        except ValueError as error:
            raise InputError(
                Message("verify.corrupt_surface", file=name, cause=get_error_cause(error))
            ) from error

    def _restore_evidence(self, case: str) -> Evidence:
        row: dict[str, Any] = self._metadata.cases[case]
        stored_evidence = self._stored_evidence[case]
        return Evidence(
            grade=row["evidence"],
            status=row["status"] or None,
            scanner=stored_evidence["scanner"] and Scanner(**stored_evidence["scanner"]),
            scan_to_cad=stored_evidence["scan_to_cad"] and np.array(stored_evidence["scan_to_cad"]),
            # These only appear in messages: label rebuilding opens no raw file.
            files={role: Path(row[role]) for role in ("annotations", "calibration") if row.get(role)},
        )

    def _restore_registration(self, case: str) -> Registration | None:
        if (document := self._metadata.registrations.get(case)) is None:
            return None
        observed = self._metadata.read_observed_arrays(case)
        poses = np.array(document["scan_to_cad"]), np.array(document["convention"])
        validity = document["training_valid"], document["reason"]
        return Registration(
            *poses, *validity, observed["seen"], observed["deviation_mm"], {}, document["details"]
        )


def _compare_labels(
    metadata: BundleMetadata, name: str, rebuilt_labels: Mapping[str, Labels | Exclusion]
) -> Iterator[ErrorFinding]:
    excluded, labelled = metadata.exclusion_reasons.get(name, {}), metadata.find_labelled_cases(name)
    for case, labels in sorted(rebuilt_labels.items()):
        if isinstance(labels, Exclusion):
            if case not in excluded:
                yield ErrorFinding(
                    Message("verify.missing_exclusion", case=case, target=name, reason=labels.reason)
                )
            # Parameters are not compared: they can hold paths that the bundle stores in another form.
            elif not is_same_reason(metadata.bundle, excluded[case], labels.reason):
                yield ErrorFinding(
                    Message("verify.wrong_exclusion_reason", case=case, target=name, reason=labels.reason)
                )
        elif case in excluded or case not in labelled:
            yield ErrorFinding(Message("verify.unjustified_exclusion", case=case, target=name))
        else:
            for output, label in index_labels_by_output(name, labels).items():
                if metadata.bundle.index["targets"].get(output, {}).get("kind") != label.output.kind:
                    yield ErrorFinding(
                        Message("verify.output_not_in_index", output=output, kind=label.output.kind)
                    )
            yield from _compare_arrays(case, name, labels, metadata.bundle.targets(case))
            if metadata.readiness[case]["labels"].get(name, {}).get("evidence") != labels.grade:
                yield ErrorFinding(
                    Message("verify.label_evidence_mismatch", target=name, case=case, expected=labels.grade)
                )
            details = metadata.readiness[case]["labels"].get(name, {}).get("details", {})
            if not is_format_1(metadata.bundle) and _list_marks(details) != _list_marks(labels.details):
                yield ErrorFinding(Message("verify.mark_location_mismatch", target=name, case=case))


def _list_marks(details: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    """Return the fields of each mark that its review depends on."""
    keys = "valid", "type", "shape", "node"
    return [tuple(mark[key] for key in keys) for mark in details.get("annotations", ())]


def _compare_arrays(
    case: str, name: str, labels: Labels, stored: Mapping[str, Array]
) -> Iterator[ErrorFinding]:
    expected: dict[str, Array] = {}
    for output, label in index_labels_by_output(name, labels).items():
        expected |= {output: label.values, build_mask_name(output): label.mask}
    stored_keys = {key for key in stored if get_target_name(key) in (name, build_mask_name(name))}
    if mismatched_keys := stored_keys ^ expected.keys():
        yield ErrorFinding(Message("verify.target_keys_mismatch", case=case, keys=mismatched_keys))
    for key in sorted(stored_keys & expected.keys()):
        if stored[key].shape != expected[key].shape:
            yield ErrorFinding(Message("verify.target_shape_mismatch", key=key, case=case))
        elif mismatch_count := np.count_nonzero(stored[key] != expected[key]):
            yield ErrorFinding(
                Message("verify.target_values_mismatch", key=key, case=case, count=mismatch_count)
            )
