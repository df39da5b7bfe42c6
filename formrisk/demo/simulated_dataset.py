"""The base class of the simulated datasets of physical fields."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from formrisk.core.arrays import Ints
from formrisk.core.case import Case
from formrisk.core.records import seed_from
from formrisk.demo.dataset import GeneratedDataset

RUNS_PER_DESIGN = 8
_TRAINING_DESIGN_COUNT, _TEST_DESIGN_COUNT = 3, 2


class SimulatedFieldDataset(GeneratedDataset):
    """Five designs of eight runs. The column `use` marks three designs `train` and two `test`."""

    example: ClassVar[Mapping[str, Any]] = {"sensors": 4}
    table_settings: ClassVar[Mapping[str, Any]] = {}  # extra parameters for the `table` dataset

    seed: NonNegativeInt = Field(0, description="Random seed for the designs and runs.")
    sensors: PositiveInt | None = Field(
        None,
        description="Number of measured points in each `train` run. By default, all points are measured.",
    )

    @abstractmethod
    def write_files(self, directory: Path) -> None:
        """Write cases.csv and the files that it references into the empty `directory`."""

    def cases(self, folder: Path, scratch: Path) -> Sequence[Case]:
        from formrisk.intake.dataset.table_dataset import TableDataset

        dataset_directory = self.ensure_generated(
            scratch, f"{type(self).__name__.lower()}-{self.seed}-{self.sensors}", self.write_files
        )
        default_settings = {
            "path": "cases.csv",
            "evidence": "synthetic",
            "post_process": [],
            "cad_unit": "mm",
        }
        return TableDataset.model_validate(default_settings | dict(self.table_settings)).cases(
            dataset_directory, scratch
        )

    def list_designs(self, name_prefix: str) -> list[tuple[str, str]]:
        subsets = ["train"] * _TRAINING_DESIGN_COUNT + ["test"] * _TEST_DESIGN_COUNT
        return [(f"{name_prefix}{index + 1}", subset) for index, subset in enumerate(subsets)]

    def select_measured_indices(self, case: str, subset: str, point_count: int) -> Ints:
        if self.sensors is None or subset == "test":
            return np.arange(point_count)
        rng = np.random.default_rng(seed_from("sensors", self.seed, case))
        return rng.permutation(point_count)[: self.sensors]
