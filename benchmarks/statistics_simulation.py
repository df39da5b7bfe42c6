"""Estimate the false winner rate, power and interval coverage by Monte Carlo simulation of scores.

Run it with `python benchmarks/statistics_simulation.py [REPEATS]`.
"""

import sys
from typing import Any

import numpy as np
from scipy import stats

from formrisk.core.arrays import Floats
from formrisk.evaluation.statistics.intervals import compute_confidence_interval
from formrisk.evaluation.statistics.ranking import Ranking
from formrisk.evaluation.statistics.score_matrix import ScoreMatrix

# The distribution of one design's score, and the bounds that such a metric declares.
SCORE_DISTRIBUTIONS = {
    "normal": (stats.norm(0.5, 0.1), (None, None)),
    "medium AP, Beta(4, 4)": (stats.beta(4, 4), (0, 1)),
    "low AP, Beta(1, 6)": (stats.beta(1, 6), (0, 1)),
    "high recall, Beta(5, 0.8)": (stats.beta(5, 0.8), (0, 1)),
    "binary score, 30% ones": (stats.bernoulli(0.3), (0, 1)),
    "error, log-normal with sigma 0.5": (stats.lognorm(0.5), (0, None)),
    "loss, exponential": (stats.expon(), (0, None)),
    "loss, log-normal with sigma 1": (stats.lognorm(1), (0, None)),
}
DESIGN_COUNTS = (5, 8, 12, 20)


def compute_verdict(scores: Floats, shared_fits: bool = False, constant: bool = False) -> dict[str, Any]:
    """Rank `scores` of shape (experiments, seeds, designs), with one case per design.

    If `constant` is true, the last experiment is the constant baseline.
    """
    experiment_count, _, design_count = scores.shape
    names = tuple(map(str, range(experiment_count)))
    design_indices = np.arange(design_count)
    score_matrix = ScoreMatrix(
        names, list(scores), np.ones((experiment_count, design_count), bool), design_indices, design_indices
    )
    return Ranking(
        score_matrix, True, {names[-1]: "constant"} if constant else {}, shared_fits
    ).compute_verdict()


def estimate_false_winner_rate(
    rng: np.random.Generator, repeat_count: int, design_count: int, model_count: int, distribution: Any
) -> float:
    """Return the fraction of verdicts with a winner when all models' scores follow `distribution`."""
    samples = distribution.rvs((repeat_count, model_count, 1, design_count), random_state=rng).astype(float)
    return np.mean([bool(compute_verdict(scores)["winner"]) for scores in samples])


def estimate_false_winner_rate_with_skew(
    rng: np.random.Generator, repeat_count: int, design_count: int
) -> float:
    """Return the false winner rate of two models with equal means, one normal and one left-skewed."""
    samples = rng.normal(0, 0.3, (repeat_count, 2, 1, design_count))
    samples[:, 1] += 1 - rng.exponential(size=(repeat_count, 1, design_count))
    return np.mean([bool(compute_verdict(scores)["winner"]) for scores in samples])


def estimate_false_winner_rate_with_shared_fit(
    rng: np.random.Generator, repeat_count: int, design_count: int, seed_count: int
) -> float:
    """Return the false winner rate when all designs share one fit, whose std is half the per-design std."""
    samples = rng.normal(size=(repeat_count, 2, seed_count, design_count)) + rng.normal(
        0, 0.5, (repeat_count, 2, seed_count, 1)
    )
    return np.mean([bool(compute_verdict(scores, shared_fits=True)["winner"]) for scores in samples])


def estimate_power(
    rng: np.random.Generator,
    repeat_count: int,
    design_count: int,
    model_count: int = 2,
    constant: bool = False,
) -> float:
    """Return the rate at which the first model wins, given a gain of one std of the paired difference.

    The variation between designs is much larger than that gain.
    """
    samples = rng.normal(0, np.sqrt(0.5), (repeat_count, model_count + constant, 1, design_count))
    samples += rng.normal(0, 5, (repeat_count, 1, 1, design_count))
    samples[:, 0] += 1
    samples[:, model_count:] -= 3
    return np.mean([compute_verdict(scores, constant=constant)["winner"] == "0" for scores in samples])


def estimate_coverage(
    rng: np.random.Generator,
    repeat_count: int,
    design_count: int,
    distribution: Any,
    bounds: tuple[float | None, float | None],
) -> float:
    samples = distribution.rvs((repeat_count, design_count), random_state=rng).astype(float)
    intervals = np.array([compute_confidence_interval(values, bounds) for values in samples], float)
    return np.mean((intervals[:, 0] <= distribution.mean()) & (distribution.mean() <= intervals[:, 1]))


def main(repeat_count: int = 4000) -> None:
    rng = np.random.default_rng(0)

    def print_table(title: str, rows: dict[str, Any]) -> None:
        headings = " | ".join(f"{design_count} designs" for design_count in DESIGN_COUNTS)
        print(f"\n| {title} | {headings} |\n|{'---|' * (len(DESIGN_COUNTS) + 1)}")
        for name, (estimate_rate, *settings) in rows.items():
            rates = (
                estimate_rate(rng, repeat_count, design_count, *settings) for design_count in DESIGN_COUNTS
            )
            print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)

    null_scenarios: dict[str, Any] = {
        f"{model_count} models, normal": (
            estimate_false_winner_rate,
            model_count,
            SCORE_DISTRIBUTIONS["normal"][0],
        )
        for model_count in (2, 4, 10)
    }
    for name in ("low AP, Beta(1, 6)", "binary score, 30% ones", "loss, log-normal with sigma 1"):
        null_scenarios[f"2 models, {name}"] = (estimate_false_winner_rate, 2, SCORE_DISTRIBUTIONS[name][0])
    null_scenarios["2 models with one mean, skewed differences"] = (estimate_false_winner_rate_with_skew,)
    null_scenarios |= {
        f"2 models, one fit for all, seeds: {seed_count}": (
            estimate_false_winner_rate_with_shared_fit,
            seed_count,
        )
        for seed_count in (1, 3)
    }
    print_table("False winner rate, with equal models", null_scenarios)
    print_table(
        "Power to detect a gain of one SD",
        {
            "2 models": (estimate_power,),
            "2 and a constant": (estimate_power, 2, True),
            "4 models": (estimate_power, 4),
        },
    )
    print_table(
        "Coverage of the 95% interval",
        {name: (estimate_coverage, *settings) for name, settings in SCORE_DISTRIBUTIONS.items()},
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
