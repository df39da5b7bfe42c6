"""Finds process channels that separate OK from NG runs almost perfectly, which suggests target leakage."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import comb

import numpy as np

from formrisk.core.inputs import Reading
from formrisk.core.records import record

MIN_RUNS = 3  # of each status
MIN_SEPARATING_AUC = 0.95


@record
class SeparatingChannel:
    channel: str
    by: str  # "value", "category" or "missingness"
    strength: float  # the ROC AUC in the better direction; 1 is perfect separation
    by_luck: float  # the expected number of perfectly separating channels if all channels were noise


def find_separating_channels(
    ok: Sequence[Mapping[str, Reading]], ng: Sequence[Mapping[str, Reading]]
) -> list[SeparatingChannel]:
    """Return the channels that separate `ok` from `ng` by value, category or missingness."""
    names = sorted({name for run in (*ok, *ng) for name in run})
    channels = []
    for name in names:
        for by, first, second in _iter_features(
            _get_observed_values(ok, name), _get_observed_values(ng, name)
        ):
            if min(len(first), len(second)) < MIN_RUNS:
                continue
            strength = _compute_two_sided_auc(first, second)
            if strength >= MIN_SEPARATING_AUC:
                expected_false_positives = 2 * len(names) / comb(len(first) + len(second), len(first))
                channels.append(SeparatingChannel(name, by, strength, expected_false_positives))
    return channels


def _get_observed_values(runs: Sequence[Mapping[str, Reading]], name: str) -> list[float | str | None]:
    return [run[name].value if name in run and run[name].observed else None for run in runs]


def _iter_features(
    ok: Sequence[float | str | None], ng: Sequence[float | str | None]
) -> Iterator[tuple[str, Sequence[float], Sequence[float]]]:
    yield "missingness", [value is None for value in ok], [value is None for value in ng]
    yield (
        "value",
        [value for value in ok if isinstance(value, int | float)],
        [value for value in ng if isinstance(value, int | float)],
    )
    # Leave-one-out encoding: otherwise a category that is unique to each run would separate perfectly.
    ok_counts, ng_counts = (
        Counter(value for value in values if isinstance(value, str)) for values in (ok, ng)
    )
    ok_encodings = [np.sign(ng_counts[value] - (ok_counts[value] - 1)) for value in ok_counts.elements()]
    ng_encodings = [np.sign(ng_counts[value] - 1 - ok_counts[value]) for value in ng_counts.elements()]
    if ok_encodings and ng_encodings and np.mean(ng_encodings) > np.mean(ok_encodings):
        yield "category", ok_encodings, ng_encodings


def compute_roc_auc(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the ROC AUC: the fraction of pairs whose `second` value is higher. A tie counts as half."""
    sorted_first = np.sort(np.array(first, float))
    rank_sums = np.searchsorted(sorted_first, second, "left") + np.searchsorted(sorted_first, second, "right")
    return float(rank_sums.mean() / 2 / len(first))


def _compute_two_sided_auc(first: Sequence[float], second: Sequence[float]) -> float:
    auc = compute_roc_auc(first, second)
    return max(auc, 1 - auc)
