"""Finds the location and magnitude of the differences between two runs of one manifest."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.results_digest import DIGEST_TABLES, compute_comparable_hashes
from formrisk.core.arrays import Array
from formrisk.core.messages import Message
from formrisk.core.records import record

_CATEGORY_ORDER = (
    "grids",
    "targets",
    "exclusions",
    "folds",
    "fits",
    "weights",
    "final",
    "predictions",
    "robustness",
    *DIGEST_TABLES,
)
_SCORE_KEY_COLUMNS = ("split", "experiment", "seed", "case", "target", "region", "metric")

# (magnitude, location). The magnitude is infinite if a value is missing or the shapes differ.
_LocatedDifference = tuple[float, Message]


@record
class ResultDifference:
    """The differences in one category of result. The field names are keys of the --json output."""

    sort: str  # the category, such as "predictions"
    differing: int  # number of files that differ
    total: int  # number of files in the category
    largest: float | None  # maximum absolute difference; None if a value is missing or the shapes differ
    place: Message  # location of the largest difference


def find_result_differences(a: Bundle, b: Bundle) -> list[ResultDifference]:
    """Return the differences in pipeline order, so that the first is the likely cause of the others."""
    hashes_a, hashes_b = compute_comparable_hashes(a, b)
    names_by_category = defaultdict(list)
    for name in sorted(hashes_a.keys() | hashes_b.keys()):
        names_by_category[name.partition("/")[0]].append(name)
    differences = []
    for category in sorted(
        names_by_category, key=lambda category: (*_CATEGORY_ORDER, category).index(category)
    ):
        if differing_names := [
            name for name in names_by_category[category] if hashes_a.get(name) != hashes_b.get(name)
        ]:
            magnitude, location = max(
                (difference for name in differing_names for difference in _iter_differences(a, b, name)),
                key=lambda difference: difference[0],
            )
            largest = magnitude if np.isfinite(magnitude) else None
            differences.append(
                ResultDifference(
                    category, len(differing_names), len(names_by_category[category]), largest, location
                )
            )
    return differences


def _iter_differences(a: Bundle, b: Bundle, name: str) -> Iterator[_LocatedDifference]:
    if "." not in name:  # not a file name
        yield np.inf, Message("audit.provenance_difference", key=name)
    elif not b.has_file(name):
        yield np.inf, Message("audit.only_in_first_run", file=name)
    elif not a.has_file(name):
        yield np.inf, Message("audit.only_in_second_run", file=name)
    elif name.endswith(".npz"):
        yield from _iter_array_differences(name, a.read_arrays(name), b.read_arrays(name))
    elif name.endswith(".safetensors"):
        yield from _iter_array_differences(name, a.read_weights(name)[0], b.read_weights(name)[0])
    elif name == "scores.csv":
        yield from _iter_score_differences(a, b)
    yield 0.0, Message("audit.non_numeric_difference", file=name)


def _iter_array_differences(
    name: str, a: Mapping[str, Array], b: Mapping[str, Array]
) -> Iterator[_LocatedDifference]:
    for key in sorted(a.keys() | b.keys()):
        if key not in a or key not in b or a[key].shape != b[key].shape:
            yield np.inf, Message("audit.array_shape_difference", file=name, key=key)
        elif not np.array_equal(a[key], b[key], equal_nan=True):
            absolute_differences = np.abs(a[key].astype(float) - b[key].astype(float))
            largest = float(np.nan_to_num(absolute_differences, nan=np.inf, posinf=np.inf).max())
            yield largest, Message("audit.array_difference", file=name, key=key)


def _iter_score_differences(a: Bundle, b: Bundle) -> Iterator[_LocatedDifference]:
    scores_a, scores_b = (
        {tuple(map(row.get, _SCORE_KEY_COLUMNS)): row.get("value", "") for row in bundle.table("scores.csv")}
        for bundle in (a, b)
    )
    for key in scores_a | scores_b:
        if (value_a := scores_a.get(key)) != (value_b := scores_b.get(key)):
            row_key = [
                f"{column}={value}" for column, value in zip(_SCORE_KEY_COLUMNS, key, strict=True) if value
            ]
            try:
                yield (
                    abs(float(value_a or "") - float(value_b or "")),
                    Message("audit.score_difference", row=row_key),
                )
            except ValueError:
                yield np.inf, Message("audit.undefined_score_difference", row=row_key)
