"""Computes reliability diagrams: the predicted risk against the observed fraction of defective nodes."""

from collections.abc import Iterator, Sequence

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.evaluation.scoring_metadata import Row

# Defects are rare, so almost all risks are below 0.1. That range has narrower bins.
BIN_EDGES = (0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
COLUMNS = ("low", "high", "cases", "share", "predicted", "observed")


def compute_case_bins(truth: Floats, risk: Floats) -> Floats:
    """Return (3, bins): the node count, sum of `risk` and sum of `truth` per bin, divided by `len(risk)`."""
    bin_indices = np.searchsorted(BIN_EDGES[1:-1], risk, side="right")
    sums = np.array(
        [np.bincount(bin_indices, weights, len(BIN_EDGES) - 1) for weights in (None, risk, truth)]
    )
    return sums / len(risk)


def build_reliability_rows(case_bins: Sequence[Floats]) -> Iterator[Row]:
    """Yield a row for each non-empty bin. All cases have equal weight."""
    node_fractions, risk, truth = np.mean(case_bins, axis=0).tolist()
    case_counts = np.count_nonzero(np.array(case_bins)[:, 0], axis=0).tolist()
    for index, fraction in enumerate(node_fractions):
        if fraction:
            values = (
                *BIN_EDGES[index : index + 2],
                case_counts[index],
                fraction,
                risk[index] / fraction,
                truth[index] / fraction,
            )
            yield dict(zip(COLUMNS, values, strict=True))
