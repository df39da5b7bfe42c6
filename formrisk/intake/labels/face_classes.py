"""Reads the table that assigns a class to each named CAD face."""

from collections.abc import Mapping
from pathlib import Path

from formrisk.core.errors import ErrorCollector, InputError
from formrisk.core.messages import Message
from formrisk.intake.tables.name_normalization import fold, normalize_class_name
from formrisk.intake.tables.table_reader import read_table

FACE_COLUMNS = ("face", "class")


def read_face_classes(path: Path, columns: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Return a mapping from face name to class for each part.

    The outer key is the folded value of the column case, design or part, or "" if the table has none of them.
    """
    table = read_table(path, [FACE_COLUMNS], columns)
    errors = ErrorCollector()
    classes_by_part = dict[str, dict[str, str]]()
    part_column = next((column for column in ("case", "design", "part") if table.has_columns(column)), "part")
    for row in table.rows:
        with errors:
            face = table.text(row, "face")
            class_name = normalize_class_name(table.text(row, "class"))
            if not face:
                raise InputError(Message("labels.missing_face_name", location=table.line(row)))
            if table.has_columns(part_column) and not table.text(row, part_column):
                raise InputError(
                    Message("labels.missing_face_owner", location=table.line(row), column=part_column)
                )
            class_by_face = classes_by_part.setdefault(fold(table.text(row, part_column)), {})
            if class_name and class_by_face.setdefault(face, class_name) != class_name:
                raise InputError(
                    Message(
                        "labels.conflicting_face_class",
                        location=table.line(row),
                        face=face,
                        first_class=class_by_face[face],
                    )
                )
    errors.raise_errors()
    return classes_by_part
