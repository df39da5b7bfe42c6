"""A case together with the settings of its dataset."""

from collections.abc import Mapping
from dataclasses import field

from formrisk.core.arrays import Floats
from formrisk.core.case import Case
from formrisk.core.records import record
from formrisk.simulation.assumptions import Assumption


@record
class CaseEntry:
    """A case, with the dataset and the design that it belongs to in a run."""

    case: Case
    dataset: str
    train_only: bool
    draw_direction: Floats  # in the machine frame
    design: str  # the declared name, or a provisional one from the CAD file name until `read_designs` runs
    kept_channels: tuple[str, ...] = ()  # the channels and fields that the dataset's `keep` matches
    # By condition name, the values that replace blank readings in the simulation: see `blank_conditions.py`
    assumed_conditions: Mapping[str, Assumption] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.case.name

    @property
    def status(self) -> str:
        return self.case.evidence.status or ""

    def get_group(self, column: str) -> str | None:
        builtin_groups = {"case": self.name, "design": self.design, "dataset": self.dataset}
        return builtin_groups.get(column) or self.case.groups.get(column) or None
