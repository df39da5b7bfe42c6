from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import numpy as np

from formrisk.api import Case, Dataset, Evidence, Inputs, Reading
from tests.conformance.faulty import expect_check_failure


class ValidPlugin(Dataset):
    def cases(self, folder, scratch):
        cases = [Case(name, folder / "tray.step", evidence=Evidence(self.evidence)) for name in "AB"]
        return [replace(case, **self.get_overrides(folder)) for case in cases]

    def get_overrides(self, directory):
        return {}


@expect_check_failure("cases", "conformance_data.duplicate_case_name", case="A", count=2)
class DuplicateNames(ValidPlugin):
    def get_overrides(self, directory):
        return {"name": "A"}


@expect_check_failure("cases", "conformance_data.invalid_pose", case="A")
class MirroredPose(ValidPlugin):
    def get_overrides(self, directory):
        return {"cad_to_machine": np.diag([-1.0, 1, 1, 1])}


@expect_check_failure("cases", "conformance_data.invalid_case_text", case="A")
class IntegerGroups(ValidPlugin):
    def get_overrides(self, directory):
        return {"groups": {"lot": 3}}


@expect_check_failure("cases", "conformance_data.unreadable_example")
class ReadsMissingFile(ValidPlugin):
    def get_overrides(self, directory):
        return (directory / "runs.db").read_bytes()


@expect_check_failure("files", "conformance_data.invalid_case_path", case="A")
class RelativePath(ValidPlugin):
    def get_overrides(self, directory):
        return {"cad": Path("tray.step")}


@expect_check_failure("grade", "conformance_data.grade_ignored", grade="synthetic")
class IgnoresGrade(ValidPlugin):
    def get_overrides(self, directory):
        return {"evidence": Evidence()}


@expect_check_failure("determinism", "conformance.not_deterministic", calls=["cases()"])
class RandomNames(ValidPlugin):
    def get_overrides(self, directory):
        return {"name": uuid4().hex}


@expect_check_failure("save and load", "conformance_data.cases_not_serializable")
class ComplexReading(ValidPlugin):
    def get_overrides(self, directory):
        return {"inputs": Inputs({"heat": Reading(3j)})}


@expect_check_failure("directory untouched", "conformance_data.data_directory_modified", files=["index.tmp"])
class WritesToDataDirectory(ValidPlugin):
    def get_overrides(self, directory):
        (directory / "index.tmp").touch()
        return {}
