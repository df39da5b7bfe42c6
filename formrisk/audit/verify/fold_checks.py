"""Checks the folds for train/test leakage, and compares them with folds rebuilt from the manifest."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

import numpy as np

from formrisk.audit.bundle_metadata import BundleMetadata
from formrisk.audit.installed_plugins import PluginUnavailableError, build_plugin_variants
from formrisk.audit.verify.findings import (
    AuditFinding,
    CoverageFinding,
    ErrorFinding,
    NoteFinding,
    UncheckedFinding,
)
from formrisk.bundle import format_1
from formrisk.bundle.results_digest import compute_array_hashes, compute_json_digest
from formrisk.core.case import Case
from formrisk.core.examples import Fold
from formrisk.core.messages import Message
from formrisk.intake.dataset.group_normalization import get_group_key
from formrisk.pipeline.stages.case_entries import CaseEntry
from formrisk.pipeline.stages.fold_building import build_split_folds


def check_folds(metadata: BundleMetadata) -> Iterator[AuditFinding]:
    yield CoverageFinding(Message("audit.covered_folds", count=sum(map(len, metadata.folds.values()))))
    yield from _check_duplicate_designs(metadata)
    scan_hashes = _get_scan_hashes(metadata)
    for split, folds in metadata.folds.items():
        if split not in metadata.splits:
            yield ErrorFinding(Message("verify.unknown_split", split=split))
        else:
            yield from _check_leakage(metadata, split, metadata.splits[split].by, folds, scan_hashes)
    for key, entry in metadata.manifest["splits"].items():
        try:
            plugins = build_plugin_variants("splits", key, entry)
        except PluginUnavailableError as error:
            yield UncheckedFinding(Message("verify.folds_not_rebuilt", split=key, reason=error.message))
            continue
        for split, plugin in plugins.items():
            yield from _compare_folds(
                split, metadata.folds.get(split, []), build_split_folds(plugin, _build_case_entries(metadata))
            )


def _check_duplicate_designs(metadata: BundleMetadata) -> Iterator[ErrorFinding]:
    """Report identical geometry under several design names, which would hide leakage between folds."""
    hashes = {file["path"]: file["sha256"] for file in metadata.bundle.provenance["inputs"]}
    designs_by_signature: dict[Hashable, set[str]] = defaultdict(set)
    areas = {}
    for design in metadata.bundle.index["designs"]:
        grid = metadata.bundle.grid(design)
        areas[design] = f"{grid['area'].sum():.9g}"
        # Both arrays are invariant under rigid transforms.
        invariant_arrays = {name: grid[name] for name in ("area", "edges")}
        designs_by_signature[compute_json_digest(compute_array_hashes(invariant_arrays))].add(design)
    for row in metadata.cases.values():
        # The area is in the key because one file can give several designs: by unit, or by assembly part.
        designs_by_signature[hashes.get(row["cad"], row["cad"]), areas[row["design"]]].add(row["design"])
    for names in designs_by_signature.values():
        if len(names) > 1:
            yield ErrorFinding(Message("verify.duplicate_geometry", designs=names))


def _get_scan_hashes(metadata: BundleMetadata) -> dict[str, str]:
    return {
        case: registration["details"]["points_sha256"]
        for case, registration in metadata.registrations.items()
    }


def _check_leakage(
    metadata: BundleMetadata, split: str, split_column: str, folds: list[Fold], scan_hashes: Mapping[str, str]
) -> Iterator[AuditFinding]:
    design_by_case = {case: row["design"] for case, row in metadata.cases.items()}
    group_by_case = {
        case: value if split_column.casefold() in ("case", "design", "dataset") else get_group_key(value)
        for case, row in metadata.case_metadata.items()
        for column, value in row.groups.items()
        if column.casefold() == split_column.casefold() and value
    }
    repeated_designs: set[str] = set()
    for fold in folds:
        if unknown_cases := {*fold.train, *fold.test} - design_by_case.keys():
            yield ErrorFinding(
                Message("verify.unknown_fold_cases", fold=fold.name, split=split, cases=unknown_cases)
            )
        if leaked_cases := set(fold.train) & set(fold.test):
            yield ErrorFinding(
                Message("verify.case_leakage", fold=fold.name, split=split, cases=leaked_cases)
            )
        if split_column.casefold() != "case" and (cases := _find_overlapping_cases(fold, group_by_case)):
            values = {group_by_case[case] for case in cases}
            yield ErrorFinding(
                Message(
                    "verify.group_leakage",
                    fold=fold.name,
                    split=split,
                    column=split_column,
                    values=values,
                    cases=cases,
                )
            )
        if cases := _find_overlapping_cases(fold, scan_hashes) - leaked_cases:
            yield ErrorFinding(Message("verify.scan_leakage", fold=fold.name, split=split, cases=cases))
        repeated_designs |= {design_by_case[case] for case in _find_overlapping_cases(fold, design_by_case)}
    test_counts = Counter(case for fold in folds for case in fold.test)
    if retested_cases := [case for case, count in test_counts.items() if count > 1]:
        yield ErrorFinding(Message("verify.tested_twice", split=split, cases=retested_cases))
    if repeated_designs and split_column.casefold() == "family":
        yield ErrorFinding(Message("verify.design_leakage", split=split, designs=repeated_designs))
    elif repeated_designs and split_column.casefold() != "design":
        yield NoteFinding(Message("verify.repeated_production", split=split, designs=repeated_designs))
    tested_cases = {case for fold in folds for case in fold.test}
    testable_cases = {case for case, row in metadata.cases.items() if row["train_only"] != "true"}
    if untested_cases := testable_cases - tested_cases:
        yield NoteFinding(Message("verify.never_tested", split=split, cases=untested_cases))


def _find_overlapping_cases(fold: Fold, values_by_case: Mapping[str, str]) -> set[str]:
    """Return the training cases whose value equals that of a test case."""
    test_values = {values_by_case[case] for case in fold.test if case in values_by_case}
    return {case for case in fold.train if values_by_case.get(case) in test_values}


def _build_case_entries(metadata: BundleMetadata) -> list[CaseEntry]:
    groups = {case: row.groups for case, row in metadata.case_metadata.items()}
    if format_1.is_format_1(metadata.bundle):
        columns = {column for row in groups.values() for column in row} - {"case", "design", "dataset"}
        groups = dict(format_1.merge_group_values(groups, columns))
    return [
        CaseEntry(
            Case(case, Path(), row.design, groups=groups[case]),
            row.dataset,
            metadata.cases[case]["train_only"] == "true",
            np.zeros(3),
            row.design,
        )
        for case, row in sorted(metadata.case_metadata.items())
    ]


def _compare_folds(split: str, stored: list[Fold], expected: tuple[Fold, ...]) -> Iterator[ErrorFinding]:
    unmatched_folds = {fold.name: fold for fold in stored}
    if len(unmatched_folds) < len(stored):
        yield ErrorFinding(Message("verify.duplicate_fold", split=split))
    for fold in expected:
        if (stored_fold := unmatched_folds.pop(fold.name, None)) is None:
            yield ErrorFinding(Message("verify.missing_fold", fold=fold.name, split=split, cases=fold.test))
            continue
        for subset, stored_cases, expected_cases in (
            ("test", stored_fold.test, fold.test),
            ("train", stored_fold.train, fold.train),
        ):
            if missing_cases := set(expected_cases) - set(stored_cases):
                yield ErrorFinding(
                    Message(
                        "verify.missing_fold_cases",
                        subset=subset,
                        fold=fold.name,
                        split=split,
                        cases=missing_cases,
                    )
                )
            if unexpected_cases := set(stored_cases) - set(expected_cases):
                yield ErrorFinding(
                    Message(
                        "verify.unexpected_fold_cases",
                        subset=subset,
                        fold=fold.name,
                        split=split,
                        cases=unexpected_cases,
                    )
                )
    yield from (
        ErrorFinding(Message("verify.unexpected_fold", split=split, fold=name)) for name in unmatched_folds
    )
