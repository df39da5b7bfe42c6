"""Computes macro averages: all cases have equal weight, regardless of their node and seed counts."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from formrisk.core.records import record


@record
class CaseScore:
    """One case's score under one seed."""

    case: str
    value: float | None
    prevalence: float | None = None
    predicted: bool = True  # false when its fit failed or was skipped


@record
class ScoreSummary:
    """Summary statistics. Each case is counted as exactly one of valid, undefined and unpredicted."""

    mean: float | None
    min: float | None
    max: float | None
    valid: int
    undefined: int
    unpredicted: int
    prevalence: float | None  # over the valid cases, so it equals the AP of a constant prediction


def summarize_scores(scores: Sequence[CaseScore]) -> ScoreSummary:
    """Average over seeds and then over cases. A case is unpredicted if any seed has no prediction."""
    by_case = defaultdict(list)
    for score in scores:
        by_case[score.case].append(score)
    predicted_cases = [
        seed_scores for seed_scores in by_case.values() if all(score.predicted for score in seed_scores)
    ]
    values, prevalences = [], []
    for seed_scores in predicted_cases:
        if defined_values := [score.value for score in seed_scores if score.value is not None]:
            values.append(fmean(defined_values))
            if seed_scores[0].prevalence is not None:
                prevalences.append(seed_scores[0].prevalence)
    return ScoreSummary(
        mean=fmean(values) if values else None,
        min=min(values, default=None),
        max=max(values, default=None),
        valid=len(values),
        undefined=len(predicted_cases) - len(values),
        unpredicted=len(by_case) - len(predicted_cases),
        prevalence=fmean(prevalences) if prevalences else None,
    )
