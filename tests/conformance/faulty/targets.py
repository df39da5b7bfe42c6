from dataclasses import replace
from typing import ClassVar

import numpy as np

from formrisk.api import Label, Labels, Output, Target, Unusable
from tests.conformance.faulty import expect_check_failure


class ValidPlugin(Target):
    kind: ClassVar = "continuous"
    uses_scan: ClassVar = True

    def build(self, design, evidence, registration):
        if registration is None:
            raise Unusable("it has no scan.")
        label = Label(
            Output("continuous"), self.compute_values(registration) * registration.seen, registration.seen
        )
        return replace(Labels({"": label}, "a scan", evidence.grade), **self.get_overrides(label, evidence))

    def compute_values(self, registration):
        return registration.deviation_mm

    def get_overrides(self, label, evidence):
        return {}


@expect_check_failure(
    "labels", "conformance_data.output_kind_mismatch", output_kind="continuous", declared_kind="binary"
)
class WrongKind(ValidPlugin):
    kind: ClassVar = "binary"


@expect_check_failure(
    "labels", "conformance_data.grade_changed", evidence_grade="synthetic", label_grade="reviewed"
)
class ChangesGrade(ValidPlugin):
    def get_overrides(self, label, evidence):
        return {"grade": "reviewed"}


@expect_check_failure("labels", "conformance_data.example_not_labelled", reason="it has no thermogram.")
class RequiresMissingFile(ValidPlugin):
    def get_overrides(self, label, evidence):
        raise Unusable("it has no thermogram.")


@expect_check_failure("node permutation", "conformance_data.labels_depend_on_order")
class SmoothsByIndex(ValidPlugin):
    def compute_values(self, registration):
        return np.convolve(registration.deviation_mm, np.ones(3), "same")


@expect_check_failure("masked values", "conformance_data.labels_use_unseen_nodes")
class MeanIncludesUnseenNodes(ValidPlugin):
    def compute_values(self, registration):
        return registration.deviation_mm - registration.deviation_mm.mean()


@expect_check_failure("no evidence", "conformance_data.labels_without_evidence")
class LabelsWithoutEvidence(ValidPlugin):
    def build(self, design, evidence, registration):
        if registration:
            return super().build(design, evidence, registration)
        node_count = len(design.grid)
        return Labels(
            {"": Label(Output("continuous"), np.zeros(node_count), np.ones(node_count, bool))}, "", "weak"
        )


@expect_check_failure("alignment", "conformance_data.outputs_not_aligned")
class UnalignedOutputs(ValidPlugin):
    def get_overrides(self, label, evidence):
        return {"by_suffix": dict.fromkeys(["", *evidence.face_classes.values()], label)}


@expect_check_failure("alignment", "conformance_data.alignment_changes_labels")
class AlignmentChangesValues(ValidPlugin):
    def align(self, cases):
        return [
            replace(case, by_suffix={"": replace(label := case.by_suffix[""], values=-label.values)})
            for case in cases
        ]


@expect_check_failure("determinism", "conformance.not_deterministic", calls=["build()"])
class UnseededNoise(ValidPlugin):
    def compute_values(self, registration):
        return registration.deviation_mm + np.random.default_rng().random()


@expect_check_failure("save and load", "conformance_data.details_not_json")
class ArrayInDetails(ValidPlugin):
    def get_overrides(self, label, evidence):
        return {"details": {"largest": label.values[:3]}}


@expect_check_failure("arguments untouched", "conformance.arguments_modified", method="build")
class ClipsInPlace(ValidPlugin):
    def compute_values(self, registration):
        return np.maximum(registration.deviation_mm, 0, out=registration.deviation_mm)
