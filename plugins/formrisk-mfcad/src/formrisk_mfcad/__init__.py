"""The MFCAD dataset (github.com/hducg/MFCAD): machined blocks with a feature class on every face."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from formrisk.api import Case, Dataset, Evidence, Grade, InputError
from formrisk.api.files import read_table

COLUMN_NAMES = {"face": "face_name"}


class MFCAD(Dataset):
    """One case for each part, with classes for the `faces` target and a `subset` column for `holdout`."""

    example: ClassVar[Mapping[str, Any]] = {"path": ".", "train": 1, "test": 1}

    path: str = Field(min_length=1, description="The directory that contains labels.csv and step/.")
    train: int = Field(
        2000, ge=1, description="Number of parts in the train subset, taken first in name order."
    )
    test: int = Field(
        400, ge=1, description="Number of following parts in the test subset. The rest are not read."
    )
    evidence: Grade = Field("synthetic", description="The parts and their labels were generated.")

    def cases(self, folder: Path, scratch: Path) -> Sequence[Case]:
        dataset_directory = folder / self.path
        labels_path = dataset_directory / "labels.csv"
        parts = sorted(_read_classes(labels_path).items())
        if len(parts) < self.train + self.test:
            raise InputError(
                f"{labels_path}: has {len(parts):,} parts, but train and test require "
                f"{self.train + self.test:,}. Reduce train or test."
            )
        cases = [
            # Each part is a separate design, so formrisk rejects two parts with the same geometry.
            Case(
                name,
                cad=dataset_directory / "step" / f"{name}.step",
                design=name,
                evidence=Evidence(self.evidence, face_classes=classes),
                groups={"subset": "train" if index < self.train else "test"},
                sources=(labels_path,),
            )
            for index, (name, classes) in enumerate(parts[: self.train + self.test])
        ]
        if missing_paths := [case.cad for case in cases if not case.cad.is_file()]:
            raise InputError(
                f"{missing_paths[0]}: is missing, as are {len(missing_paths) - 1:,} more parts that "
                "labels.csv lists. Unpack the whole dataset."
            )
        return cases


def _read_classes(path: Path) -> dict[str, dict[str, str]]:
    """Return each part's face classes, keyed by the face names in its STEP file."""
    table = read_table(path, [("part", "face", "class")], COLUMN_NAMES)
    classes_by_part: dict[str, dict[str, str]] = {}
    for row in table.rows:
        part, face, class_name = (table.text(row, column) for column in ("part", "face", "class"))
        if not (part and face and class_name):
            raise InputError(
                f"{table.line(row)}: needs a part, a face_name and a class. Fill in the empty cells."
            )
        previous_class = classes_by_part.setdefault(part, {}).setdefault(face, class_name)
        if previous_class != class_name:
            raise InputError(
                f"{table.line(row)}: face {face} of {part} is already {previous_class}. Keep one class."
            )
    return classes_by_part
