"""Conformance checks for targets."""

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from formrisk.conformance.assertions import (
    CheckNotApplicableError,
    Checks,
    ConformanceError,
    is_close,
    require_arguments_unmodified,
    require_array,
    require_condition,
    require_deterministic,
    require_serializable,
)
from formrisk.conformance.reference_parts import TRAY, build_permutation, load_test_part, permute_nodes
from formrisk.conformance.synthetic_case import (
    build_example_registration,
    find_example_directory,
    write_evidence,
)
from formrisk.core.arrays import Ints
from formrisk.core.errors import InputError, Unusable
from formrisk.core.evidence import Evidence, Registration
from formrisk.core.labels import Label, Labels
from formrisk.core.message_storage import encode_document
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Target
from formrisk.core.surface import Design


def build_checks(target: Target) -> Checks:
    checker = _TargetChecker(target)
    return {
        "labels": checker.check_labels,
        "node permutation": checker.check_permutation,
        "masked values": checker.check_masked_values,
        "no evidence": checker.check_no_evidence,
        "alignment": checker.check_alignment,
        "determinism": lambda: require_deterministic(
            lambda: checker.build_labels(load_test_part(TRAY)), "build"
        ),
        "save and load": checker.check_serialization,
        "arguments untouched": checker.check_arguments_unmodified,
    }


def _require_label(label: Label, name: str, node_count: int) -> None:
    kind, classes = label.output.kind, label.output.classes
    require_array(
        label.values,
        f"{name}.values",
        (node_count, *label.output.axes),
        "integers" if kind == "categorical" else "floats",
    )
    require_condition(
        kind == "continuous" or not label.output.axes,
        Message("conformance_data.unexpected_label_axes", label=name, kind=kind),
    )
    require_array(label.mask, f"{name}.mask", (node_count,), "booleans")
    require_condition(
        not label.values[~label.mask].any(),
        Message("conformance_data.nonzero_outside_mask", label=name),
    )
    if kind == "binary":
        require_condition(
            np.isin(label.values, (0, 1)).all(), Message("conformance_data.invalid_binary_label", label=name)
        )
    if kind == "categorical":
        require_condition(
            list(classes) == sorted(set(classes)) and np.isin(label.values, range(len(classes))).all(),
            Message("conformance_data.invalid_class_label", label=name, classes=classes),
        )


def _are_labels_close(first: Labels, second: Labels, order: Ints | slice = slice(None)) -> bool:
    return first.by_suffix.keys() == second.by_suffix.keys() and all(
        np.array_equal(label.mask[order], second.by_suffix[suffix].mask)
        and is_close(label.values[order], second.by_suffix[suffix].values)
        for suffix, label in first.by_suffix.items()
    )


def _decode_valid_values(label: Label) -> list[object]:
    values = label.values[label.mask].tolist()
    return [label.output.classes[value] for value in values] if label.output.kind == "categorical" else values


class _TargetChecker:
    def __init__(self, target: Target) -> None:
        self.target, self._temporary_directory = target, TemporaryDirectory()

    def __del__(self) -> None:
        self._temporary_directory.cleanup()

    def _write_evidence(self, classes: tuple[str, str]) -> Evidence:
        evidence = write_evidence(Path(self._temporary_directory.name, classes[0]), classes)
        directory = find_example_directory(self.target)
        example_paths = sorted(directory.iterdir()) if directory else []
        return replace(
            evidence,
            files={**evidence.files, **{path.stem: path for path in example_paths if path.is_file()}},
        )

    @cached_property
    def evidence(self) -> Evidence:
        return self._write_evidence(("thinning", "wrinkle"))

    @cached_property
    def expected(self) -> Labels:
        return self.build_labels(load_test_part(TRAY))

    def build_registration(self, design: Design) -> Registration | None:
        return build_example_registration(design) if self.target.uses_scan else None

    def build_labels(self, design: Design) -> Labels:
        return self.target.build(design, self.evidence, self.build_registration(design))

    def check_labels(self) -> None:
        try:
            labels = self.expected
        except (Unusable, InputError) as error:
            raise ConformanceError(
                Message("conformance_data.example_not_labelled", reason=error.message)
            ) from None
        require_condition(
            isinstance(labels, Labels) and "" in labels.by_suffix,
            Message("conformance_data.missing_main_label"),
        )
        for suffix, label in labels.by_suffix.items():
            _require_label(label, f"by_suffix[{suffix!r}]", len(load_test_part(TRAY).grid))
        main_label = labels.by_suffix[""]
        require_condition(
            main_label.output.kind == self.target.kind,
            Message(
                "conformance_data.output_kind_mismatch",
                output_kind=main_label.output.kind,
                declared_kind=self.target.kind,
            ),
        )
        require_condition(
            len(np.unique(main_label.values[main_label.mask])) > 1,
            Message("conformance_data.constant_labels"),
        )
        require_condition(
            labels.grade == self.evidence.grade,
            Message(
                "conformance_data.grade_changed", evidence_grade=self.evidence.grade, label_grade=labels.grade
            ),
        )

    def check_permutation(self) -> None:
        order = build_permutation(len(load_test_part(TRAY).grid))
        require_condition(
            _are_labels_close(
                self.expected, self.build_labels(permute_nodes(order, load_test_part(TRAY))), order
            ),
            Message("conformance_data.labels_depend_on_order"),
        )

    def check_masked_values(self) -> None:
        design = load_test_part(TRAY)
        registration = self.build_registration(design)
        if not registration:
            raise CheckNotApplicableError(Message("conformance_data.no_scan"))
        corrupted_registration = replace(
            registration, deviation_mm=np.where(registration.seen, registration.deviation_mm, 50)
        )
        labels = self.target.build(design, self.evidence, corrupted_registration)
        valid_values = [
            {suffix: _decode_valid_values(label) for suffix, label in case_labels.by_suffix.items()}
            for case_labels in (self.expected, labels)
        ]
        require_condition(
            valid_values[0] == valid_values[1],
            Message("conformance_data.labels_use_unseen_nodes"),
        )

    def check_no_evidence(self) -> None:
        try:
            labels = self.target.build(load_test_part(TRAY), Evidence(), None)
        except (Unusable, InputError):
            return
        require_condition(
            not labels.by_suffix[""].mask.any(),
            Message("conformance_data.labels_without_evidence"),
        )

    def check_alignment(self) -> None:
        design = load_test_part(TRAY)
        other_labels = self.target.build(
            design, self._write_evidence(("bridging", "thinning")), self.build_registration(design)
        )
        cases = [self.expected, other_labels]
        aligned = self.target.align(cases)
        outputs = [
            {suffix: vars(label.output) for suffix, label in case.by_suffix.items()} for case in aligned
        ]
        require_condition(
            len(aligned) == len(cases) and outputs[0] == outputs[1],
            Message("conformance_data.outputs_not_aligned"),
        )
        for before, after in zip(cases, aligned, strict=True):
            require_condition(
                all(
                    suffix in after.by_suffix
                    and _decode_valid_values(label) == _decode_valid_values(after.by_suffix[suffix])
                    for suffix, label in before.by_suffix.items()
                ),
                Message("conformance_data.alignment_changes_labels"),
            )

    def check_serialization(self) -> None:
        require_serializable(self.expected, "build")
        try:
            json.dumps(encode_document(self.expected.details), allow_nan=False)
        except (TypeError, ValueError) as error:
            raise ConformanceError(Message("conformance_data.details_not_json", reason=str(error))) from None

    def check_arguments_unmodified(self) -> None:
        design = load_test_part(TRAY)
        require_arguments_unmodified(
            self.target.build, "build", design, self.evidence, self.build_registration(design)
        )
