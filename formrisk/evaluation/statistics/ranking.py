"""Ranks experiments on one metric, and determines whether one is significantly better than all others."""

from collections.abc import Iterator, Mapping

import numpy as np

from formrisk.core.plan import UNLEARNED_MODEL_TYPES
from formrisk.evaluation.scoring_metadata import Row
from formrisk.evaluation.statistics.comparisons import MIN_UNITS_FOR_FINDING, compare_all_pairs
from formrisk.evaluation.statistics.score_matrix import ScoreMatrix, compute_nan_mean

INSUFFICIENT_EVIDENCE = "insufficient evidence"  # a stored value of the columns `verdict` and `finding`
COMPARISON_COLUMNS = (
    *("experiment", "against", "role", "units", "wins", "losses"),
    *("difference", "low", "high", "p", "p_adjusted", "finding"),
)
VERDICT_COLUMNS = ("verdict", "winner", "leader", "reason", "units", "experiments", "not_separated")


class Ranking:
    """The ranking on one metric. `baselines` maps baseline experiments to roles, such as "constant"."""

    def __init__(
        self,
        matrix: ScoreMatrix,
        higher_is_better: bool,
        baselines: Mapping[str, str],
        shared_fits: bool = False,
        unfinished: bool = False,
    ) -> None:
        self._matrix = matrix
        self._shared_fits = shared_fits
        self._unfinished = unfinished
        self._sign = 1 if higher_is_better else -1
        self._roles = {i: baselines[name] for i, name in enumerate(matrix.experiments) if baselines.get(name)}
        self._pairs = compare_all_pairs(matrix, shared_fits)
        self._scored_indices = np.flatnonzero(~np.isnan(matrix.scores).all(axis=1)).tolist()
        self._leader = self._find_leader()

    def iter_comparisons(self) -> Iterator[Row]:
        """Yield the comparison of each experiment with each baseline and with the leader."""
        references = {
            index: "+".join(filter(None, [self._roles.get(index), "leader" * (index == self._leader)]))
            for index in self._scored_indices
            if index in self._roles or index == self._leader
        }
        for row in self._scored_indices:
            for column, role in references.items():
                if row != column:
                    yield self.compare_pair(row, column) | {"role": role}

    def compare_pair(self, row: int, column: int) -> Row:
        pairs, names = self._pairs, self._matrix.experiments
        wins, losses = int(pairs.higher_count[row, column]), int(pairs.higher_count[column, row])
        if self._sign < 0:
            wins, losses = losses, wins
        difference, half_width = pairs.difference[row, column], pairs.half_width[row, column]
        statistics = {
            "difference": difference,
            "low": difference - half_width,
            "high": difference + half_width,
        }
        statistics |= {"p": pairs.p[row, column], "p_adjusted": pairs.p_adjusted[row, column]}
        return (
            {"experiment": names[row], "against": names[column], "units": int(pairs.unit_count[row, column])}
            | {"wins": wins, "losses": losses, "finding": self._classify_pair(row, column)}
            | {name: None if np.isnan(value) else float(value) for name, value in statistics.items()}
        )

    def compute_verdict(self) -> Row:
        """Return the verdict. A winner is significantly better than all others, and is not the constant."""
        names, leader = self._matrix.experiments, self._leader
        other_indices = [] if leader is None else [index for index in self._scored_indices if index != leader]
        not_separated = [
            names[index] for index in other_indices if leader is None or not self._is_better(leader, index)
        ]
        unit_count = 0 if leader is None else int(self._pairs.unit_count[leader, leader])
        no_winner_reasons = {
            "unfinished": self._unfinished,
            "no_scores": not self._scored_indices,
            "no_common_cases": leader is None,
            "constant_leads": leader in self._roles
            and self._roles[leader] == "constant"
            and bool(other_indices),
            "one_experiment": not other_indices,
            "too_few_units": unit_count < MIN_UNITS_FOR_FINDING,
            "too_close": leader is not None
            and not all(self._has_significant_lead(leader, index) for index in other_indices),
            "one_seed": bool(not_separated),
        }
        reason = next((name for name, applies in no_winner_reasons.items() if applies), "")
        name = "" if leader is None else names[leader]
        return {
            "verdict": INSUFFICIENT_EVIDENCE if reason else "winner",
            "winner": "" if reason else name,
            "leader": name,
            "reason": reason,
            "units": unit_count,
            "experiments": len(self._scored_indices),
            "not_separated": len(not_separated),
        }

    def _find_leader(self) -> int | None:
        """Return the index of the experiment with the best mean on the cases common to all candidates.

        An experiment with a missing fit is not a candidate, because it may lack the difficult cases.
        """
        candidates = [index for index in self._scored_indices if self._matrix.is_complete[index]]
        scores = self._matrix.scores[candidates]
        is_common = ~np.isnan(scores).any(axis=0)
        if not candidates or not is_common.any():
            return None
        means = self._sign * compute_nan_mean(
            self._matrix.compute_unit_means(np.where(is_common, scores, np.nan))
        )
        # The constant wins a tie, because no experiment is better than it.
        best_indices = [index for index, mean in zip(candidates, means, strict=True) if mean == means.max()]
        return min(best_indices, key=lambda index: self._roles.get(index) != "constant")

    def _is_better(self, row: int, column: int) -> bool:
        return self._has_significant_lead(row, column) and not self._lacks_seed_variance(row, column)

    def _lacks_seed_variance(self, *pair: int) -> bool:
        """Return whether the pair's difference may be training noise: shared fits, with a single seed."""
        both_learned = all(self._roles.get(index) not in UNLEARNED_MODEL_TYPES for index in pair)
        return (
            self._shared_fits and both_learned and any(len(self._matrix.by_seed[index]) < 2 for index in pair)
        )

    def _has_significant_lead(self, row: int, column: int) -> bool:
        has_better_mean = self._sign * self._pairs.difference[row, column] > 0
        is_eligible = self._matrix.is_complete[row] and not self._unfinished
        return bool(has_better_mean and is_eligible and self._pairs.is_significant(row, column))

    def _classify_pair(self, row: int, column: int) -> str:
        if self._is_better(row, column):
            return "better"
        return "worse" if self._is_better(column, row) else INSUFFICIENT_EVIDENCE
