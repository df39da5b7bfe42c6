"""Arranges the scores of several experiments on one metric for averaging by design."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from formrisk.core.arrays import Bools, Floats, Ints
from formrisk.core.records import record
from formrisk.evaluation.scoring_metadata import Row


@record
class ScoreMatrix:
    """Scores by experiment and case, ordered by unit and then design. NaN means undefined or missing."""

    experiments: tuple[str, ...]
    by_seed: Sequence[Floats]  # (seeds, cases) per experiment; all NaN for a case with a missing fit
    predicted: Bools  # (experiments, cases) whether every seed has a prediction
    design_starts: Ints  # the index of the first case of each design
    unit_starts: Ints  # the index of the first design of each unit

    @classmethod
    def from_rows(cls, rows: Mapping[str, Sequence[Row]], unit_by_design: Mapping[str, str]) -> "ScoreMatrix":
        """Build the matrix from each experiment's rows, with the keys case, design, seed, value and note."""
        all_rows = [row for experiment_rows in rows.values() for row in experiment_rows]
        cases = sorted({(unit_by_design[row["design"]], row["design"], row["case"]) for row in all_rows})
        case_indices = {case: index for index, (_, _, case) in enumerate(cases)}
        by_seed, predicted = [], []
        for experiment_rows in rows.values():
            seed_indices = {
                seed: index for index, seed in enumerate(sorted({row["seed"] for row in experiment_rows}))
            }
            values = np.full((len(seed_indices), len(cases)), np.nan)
            has_prediction = np.zeros((len(seed_indices), len(cases)), bool)
            cell_indices = (
                [seed_indices[row["seed"]] for row in experiment_rows],
                [case_indices[row["case"]] for row in experiment_rows],
            )
            values[cell_indices] = np.array([row["value"] for row in experiment_rows], float)
            has_prediction[cell_indices] = [not row["note"] for row in experiment_rows]
            predicted.append(has_prediction.all(axis=0))
            by_seed.append(np.where(predicted[-1], values, np.nan))
        design_starts = _find_segment_starts([design for _, design, _ in cases])
        unit_starts = _find_segment_starts([cases[start][0] for start in design_starts])
        return cls(tuple(rows), by_seed, np.array(predicted), design_starts, unit_starts)

    @cached_property
    def scores(self) -> Floats:
        """The scores averaged over seeds, with shape (experiments, cases)."""
        return np.array([compute_nan_mean(values.T) for values in self.by_seed])

    @cached_property
    def is_complete(self) -> Bools:
        """For each experiment, whether it predicted every case that any experiment predicted."""
        return (self.predicted == self.predicted.any(axis=0)).all(axis=1)

    def compute_unit_means(self, scores: Floats) -> Floats:
        """Reduce (..., cases) to (..., units). The designs of a unit have equal weight."""
        return _compute_segment_means(_compute_segment_means(scores, self.design_starts), self.unit_starts)


def compute_nan_mean(values: Floats) -> Floats:
    """Return the mean over the last axis, ignoring NaN. The result is NaN if all values are NaN."""
    return _compute_segment_means(values, np.zeros(1, int))[..., 0]


def _compute_segment_means(values: Floats, starts: Ints) -> Floats:
    is_defined = ~np.isnan(values)
    total = np.add.reduceat(np.where(is_defined, values, 0), starts, axis=-1)
    count = np.add.reduceat(is_defined, starts, axis=-1, dtype=int)
    return np.divide(total, count, out=np.full(total.shape, np.nan), where=count > 0)


def _find_segment_starts(names: Sequence[str]) -> Ints:
    return np.array([index for index, name in enumerate(names) if not index or name != names[index - 1]])
