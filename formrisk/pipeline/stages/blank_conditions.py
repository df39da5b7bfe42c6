"""Assumes a run's blank gauge, pressure or heating time from other runs of its design, for the simulation."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median

from formrisk.core.errors import InputError
from formrisk.core.examples import Fold
from formrisk.core.messages import Message
from formrisk.pipeline.stages.case_entries import CaseEntry
from formrisk.simulation.assumptions import Assumption
from formrisk.simulation.conditions import CONDITIONS, read_condition

# The largest deviation of a source run from the median, as a fraction of the median. The formed thickness
# is much less sensitive to the pressure than to the other two.
_TOLERANCES = {"sheet_thickness": 0.05, "heating_time": 0.05, "pressure": 0.1}
_MIN_SOURCE_COUNT = 2  # one value cannot show that the runs agree


def assume_blank_conditions(entries: Sequence[CaseEntry], folds: Iterable[Fold]) -> tuple[CaseEntry, ...]:
    """Return `entries` with their `assumed_conditions`. `folds` has the folds of all splits.

    A run is a source only if it is a training case of every fold that trains on the run with the blank. A
    held-out run's inputs therefore affect neither the assumed value nor whether there is one.
    """
    values: dict[tuple[str, str, str], dict[str, float]] = defaultdict(dict)
    blanks = []
    for entry in entries:
        forming = entry.case.inputs.forming
        for name in _TOLERANCES:
            if forming and name in forming.conditions:
                with suppress(InputError):  # reported as the reason that the run has no simulation
                    if condition := read_condition(name, forming, entry.case.inputs):
                        values[entry.dataset, entry.design, name][entry.name] = condition.value
                    else:
                        blanks.append((entry, name))
    training_folds: dict[str, set[int]] = defaultdict(set)
    for fold_index, fold in enumerate(folds if blanks else ()):
        for case in fold.train:
            training_folds[case].add(fold_index)
    assumptions: dict[str, dict[str, Assumption]] = defaultdict(dict)
    for entry, name in blanks:
        source_values = {
            case: value
            for case, value in values[entry.dataset, entry.design, name].items()
            if training_folds[entry.name] <= training_folds[case]
        }
        if assumption := _assume_median(name, source_values):
            assumptions[entry.name][name] = assumption
    return tuple(replace(entry, assumed_conditions=assumptions[entry.name]) for entry in entries)


def _assume_median(name: str, values_by_case: Mapping[str, float]) -> Assumption | None:
    if len(values := list(values_by_case.values())) < _MIN_SOURCE_COUNT:
        return None
    centre = median(values)
    if any(abs(value - centre) > _TOLERANCES[name] * centre for value in values):
        return None
    basis = Message("forming.median_condition", cases=list(values_by_case))
    return Assumption(
        f"conditions.{name}", centre, CONDITIONS[name].units[0], basis, (min(values), max(values))
    )
