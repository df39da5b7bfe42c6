"""Conformance checks for datasets."""

import shutil
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydantic import ValidationError

from formrisk.conformance.assertions import Checks, ConformanceError, require_condition, require_deterministic
from formrisk.conformance.synthetic_case import find_example_directory, write_example_dataset
from formrisk.core.case import Case
from formrisk.core.errors import InputError
from formrisk.core.file_hashes import file_sha256
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Dataset
from formrisk.execution.jobs import decode_payload, encode_payload
from formrisk.intake.cad import read_cad


def build_checks(dataset: Dataset) -> Checks:
    checker = _DatasetChecker(dataset)
    return {
        "cases": checker.check_cases,
        "files": checker.check_files,
        "grade": checker.check_grade,
        "determinism": lambda: require_deterministic(lambda: list(checker.read_cases(dataset)), "cases"),
        "save and load": checker.check_serialization,
        "directory untouched": checker.check_directory_unmodified,
    }


def _hash_files(directory: Path) -> dict[Path, str]:
    return {path: file_sha256(path) for path in directory.rglob("*") if path.is_file()}


class _DatasetChecker:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._temporary_directory = TemporaryDirectory()
        self.scratch_directory = Path(self._temporary_directory.name, "scratch")
        self.original_hashes: dict[Path, str] = {}

    def __del__(self) -> None:
        self._temporary_directory.cleanup()

    @cached_property
    def data_directory(self) -> Path:
        self.scratch_directory.mkdir()
        directory = self.scratch_directory.with_name("data")
        if example_directory := find_example_directory(self.dataset):
            shutil.copytree(example_directory, directory)
        else:
            directory.mkdir()
            write_example_dataset(directory)
        self.original_hashes = _hash_files(directory)
        return directory

    def read_cases(self, dataset: Dataset) -> Sequence[Case]:
        return dataset.cases(self.data_directory, self.scratch_directory)

    @cached_property
    def expected(self) -> Sequence[Case]:
        return self.read_cases(self.dataset)

    def check_cases(self) -> None:
        try:
            cases = self.expected
        except (InputError, OSError) as error:
            reason = error.message if isinstance(error, InputError) else str(error)
            raise ConformanceError(Message("conformance_data.unreadable_example", reason=reason)) from None
        require_condition(
            isinstance(cases, Sequence) and cases and all(isinstance(case, Case) for case in cases),
            Message("conformance_data.invalid_cases"),
        )
        name, count = Counter(case.name for case in cases).most_common(1)[0]
        require_condition(count == 1, Message("conformance_data.duplicate_case_name", count=count, case=name))
        for case in cases:
            require_condition(
                all(isinstance(text, str) and text for text in (case.name, *case.groups.values())),
                Message("conformance_data.invalid_case_text", case=case.name),
            )
            pose = case.cad_to_machine
            require_condition(
                np.shape(pose) == (4, 4)
                and np.allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=1e-5)
                and np.linalg.det(pose) > 0,
                Message("conformance_data.invalid_pose", case=case.name),
            )

    def check_files(self) -> None:
        for case in self.expected:
            evidence = case.evidence
            optional_paths = [case.fixture, evidence.scan, evidence.datums]
            for path in [
                *(case.cad, *case.sources, *evidence.files.values(), *evidence.component_scans.values()),
                *filter(None, optional_paths),
            ]:
                require_condition(
                    isinstance(path, Path) and path.is_absolute() and path.is_file(),
                    Message("conformance_data.invalid_case_path", case=case.name, path=repr(path)),
                )
        first_case = self.expected[0]
        read_cad(first_case.cad, vertices=500, unit=first_case.cad_unit)

    def check_grade(self) -> None:
        parameters = self.dataset.model_dump(by_alias=True)
        for grade in ("synthetic", "weak", "reviewed"):
            try:
                dataset = self.dataset.model_validate(parameters | {"evidence": grade})
            except ValidationError:
                continue  # A dataset with a fixed grade may reject other grades.
            require_condition(
                {case.evidence.grade for case in self.read_cases(dataset)} == {grade},
                Message("conformance_data.grade_ignored", grade=grade),
            )

    def check_serialization(self) -> None:
        try:
            decode_payload(encode_payload(list(self.expected)))
        except Exception as error:
            raise ConformanceError(
                Message("conformance_data.cases_not_serializable", reason=str(error))
            ) from None

    def check_directory_unmodified(self) -> None:
        modified_names = sorted(
            {path.name for path, _ in _hash_files(self.data_directory).items() ^ self.original_hashes.items()}
        )
        require_condition(
            not modified_names, Message("conformance_data.data_directory_modified", files=modified_names)
        )
