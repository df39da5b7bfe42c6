"""The metadata and ground truth that scoring needs. Both a run and its bundle can provide them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any, Literal

from formrisk.core.arrays import Bools, Floats, Ints
from formrisk.core.examples import Fold
from formrisk.core.labels import Label
from formrisk.core.messages import Text
from formrisk.core.plan import UNLEARNED_MODEL_TYPES
from formrisk.core.plugin_contracts import Metric
from formrisk.core.records import record
from formrisk.core.surface import Grid, Sheet

Row = dict[str, Any]

BASELINE_NAMES = ("geometry_only", "process_only")


@record
class ResultTable:
    columns: tuple[str, ...]
    rows: Sequence[Row]


@record
class StoredGrid:
    """The grid arrays that a bundle stores."""

    xyz: Floats
    area: Floats
    cad_face: Ints
    edges: Ints
    edge_length_mm: Floats
    sheet: Sheet | None = None


@record
class CaseMetadata:
    dataset: str
    design: str
    status: str  # "OK", "NG" or ""
    groups: Mapping[str, str] = field(default_factory=dict)  # the other columns, such as family


@record
class ExperimentMetadata:
    model: str  # the manifest's key
    type: str  # the plugin's name
    input: str = ""
    size: int | None = None
    mask: str = "all"
    variant: str = ""  # the swept targets that it trains on, such as "defect-r5", joined by "+"
    targets: tuple[str, ...] = ()  # every target variant that it trains on
    seeds: tuple[int, ...] = (0,)

    @property
    def baseline(self) -> str:
        """The baseline role, or an empty string if the experiment is not a baseline."""
        if self.type in UNLEARNED_MODEL_TYPES:
            return self.type
        return next((name for name in BASELINE_NAMES if name in (self.model, self.mask)), "")


@record
class SplitMetadata:
    by: str
    folds: Sequence[Fold]  # before exclusions


@record
class FitMetadata:
    split: str
    fold: str
    experiment: str
    seed: int
    state: Literal["done", "skipped", "failed", "pending"] = "done"
    reason: Text = ""
    parameters: int | None = None
    untrained: Mapping[str, Text] = field(default_factory=dict)  # reasons, by unpredicted output


@record
class RunMetadata:
    """The metadata of a run. Mappings are in manifest order, which determines the row order."""

    task: str
    cases: Mapping[str, CaseMetadata]
    experiments: Mapping[str, ExperimentMetadata]
    splits: Mapping[str, SplitMetadata]
    metrics: Mapping[str, Metric]
    excluded: Mapping[str, Collection[str]]  # the cases, by target variant

    def get_sort_key(self, fit: FitMetadata) -> tuple[int, ...]:
        """Return a key that sorts fits by experiment, split, fold and seed, not by completion order."""
        return self._sort_indices[fit.experiment], self._sort_indices[fit.split, fit.fold], fit.seed

    @cached_property
    def _sort_indices(self) -> dict[str | tuple[str, str], int]:
        folds = [(name, fold.name) for name, split in self.splits.items() for fold in split.folds]
        names: list[str | tuple[str, str]] = [*self.experiments, *folds]
        return {name: index for index, name in enumerate(names)}


@record
class GroundTruth:
    """The labels of one held-out case for the targets of one experiment."""

    case: str
    grid: Grid | StoredGrid
    labels: Mapping[str, Label]  # by output
    evidence: Mapping[str, str]  # the grade, by target variant
    regions: Mapping[str, Bools] = field(default_factory=dict)  # node masks, by region name


@record
class SplitScope:
    by: str
    scope: str  # repeated_production, new_revision, new_design or new_family
    unit: str  # design, or family when whole families are held out
    folds: int
    cases: int  # held out
    design_seen: int  # the number of held-out cases whose design is in the training set
    family_seen: int
    shared_fits: bool  # whether a fold tests several units, whose scores then depend on one fit
    unit_by_design: Mapping[str, str]
