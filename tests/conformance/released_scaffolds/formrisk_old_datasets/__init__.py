"""The old_datasets dataset."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from formrisk.api import Case, Dataset, Evidence, InputError
from formrisk.api.files import read_text


class OldDatasetsDataset(Dataset):
    """A folder for each run, with part.obj, status.txt and, for an NG run, defects.csv."""

    # `formrisk plugins check` starts this path from the folder `example` beside this file.
    example: ClassVar[Mapping[str, Any]] = {"path": "."}

    path: str = Field(description="The folder that holds the runs.")

    def cases(self, folder: Path, scratch: Path) -> Sequence[Case]:
        runs = sorted(status.parent for status in (folder / self.path).glob("*/status.txt"))
        if not runs:
            raise InputError(f"{folder / self.path}: no folder in it has a status.txt. Check `path`.")
        return [self._case(run) for run in runs]

    def _case(self, run: Path) -> Case:
        status = read_text(run / "status.txt").strip()
        if status not in ("OK", "NG"):
            raise InputError(f"{run / 'status.txt'}: holds {status!r}. Write OK or NG.")
        files = {"annotations": run / "defects.csv"} if (run / "defects.csv").exists() else {}
        evidence = Evidence(self.evidence, "OK" if status == "OK" else "NG", files=files)
        return Case(run.name, run / "part.obj", evidence=evidence, sources=(run / "status.txt",))
