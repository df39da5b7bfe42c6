from dataclasses import replace

import numpy as np

from formrisk.core.errors import Unusable
from formrisk.core.evidence import Evidence
from formrisk.core.messages import Message
from formrisk.targets.faces import Faces
from tests.support.messages import expect_error
from tests.support.shapes import build_shape_design

FACE_NAMES = ("5", "top", "0", "side", "", "")


def build_labels(face_classes):
    box = build_shape_design("box", 300)
    return Faces().build(
        replace(box, surface=replace(box.surface, face_names=FACE_NAMES)),
        Evidence(face_classes=face_classes),
        None,
    )


def test_classes_are_matched_by_face_name_and_preserved_by_alignment():
    tables = [{"0": "slot", "5": "stock"}, {"top": "chamfer", "side": "stock"}]
    node_face_names = np.array(FACE_NAMES)[build_shape_design("box", 300).grid.cad_face]
    for table, case in zip(tables, Faces().align([build_labels(table) for table in tables]), strict=True):
        label = case.by_suffix[""]
        assert label.output.classes == ("chamfer", "slot", "stock") and label.values.dtype == np.int32
        node_classes = np.where(label.mask, np.array(label.output.classes)[label.values], "")
        assert list(node_classes) == [table.get(name, "") for name in node_face_names]
        assert not label.values[~label.mask].any()


def test_rejects_unknown_duplicate_or_missing_face_names():
    with expect_error("targets.unknown_face", name="topp", suggestion=Message("text.suggestion", name="top")):
        build_labels({"topp": "a"})
    with expect_error("targets.duplicate_face_name", face_count=2, name=""):
        build_labels({"": "a"})
    with expect_error("targets.missing_face_classes", Unusable):
        build_labels({})
