"""The `faces` target: a class for each CAD face."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from formrisk.core.errors import InputError, Unusable, build_suggestion
from formrisk.core.evidence import Evidence, Registration
from formrisk.core.labels import Label, Labels, Output, OutputKind
from formrisk.core.messages import Message, add_prefix
from formrisk.core.plugin_contracts import Target
from formrisk.core.surface import Design


class Faces(Target):
    """A class for each CAD face, matched by the face's name. Faces with no class are not scored."""

    kind: ClassVar[OutputKind] = "categorical"
    per_face: ClassVar[bool] = True

    def build(self, design: Design, evidence: Evidence, registration: Registration | None) -> Labels:
        class_by_face = {face: name for face, name in evidence.face_classes.items() if name}
        if not class_by_face:
            raise Unusable(Message("targets.missing_face_classes"))
        face_names, path = design.surface.face_names, evidence.files.get("faces")
        name_counts = Counter(face_names)
        invalid_names = [face for face in class_by_face if name_counts[face] != 1]
        errors = [
            Message("targets.duplicate_face_name", face_count=name_counts[face], name=face)
            if name_counts[face]
            else Message(
                "targets.unknown_face",
                name=face,
                suggestion=build_suggestion(face, filter(None, name_counts)),
            )
            for face in invalid_names[:10]
        ]
        if errors:
            raise InputError(*(add_prefix(path, error) if path else error for error in errors))
        classes = tuple(sorted(set(class_by_face.values())))
        face_class_indices = np.array(
            [classes.index(class_by_face[face]) if face in class_by_face else -1 for face in face_names]
        )
        node_class_indices = face_class_indices[design.grid.cad_face]
        label = Label(
            Output("categorical", classes=classes),
            np.maximum(node_class_indices, 0).astype(np.int32),
            node_class_indices >= 0,
        )
        details = {"faces": len(face_names), "labelled_faces": len(class_by_face)}
        return Labels({"": label}, Message("targets.source_faces"), evidence.grade, details)

    def align(self, cases: Sequence[Labels]) -> Sequence[Labels]:
        """Reindex each case's classes into the sorted union of the classes of all cases."""
        classes = tuple(sorted({name for case in cases for name in case.by_suffix[""].output.classes}))
        aligned_cases = []
        for case in cases:
            label = case.by_suffix[""]
            new_class_indices = np.array([classes.index(name) for name in label.output.classes], np.int32)
            aligned_label = Label(
                Output("categorical", classes=classes),
                new_class_indices[label.values] * label.mask,
                label.mask,
            )
            aligned_cases.append(replace(case, by_suffix={"": aligned_label}))
        return aligned_cases
