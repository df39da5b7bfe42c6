"""Condenses the calibration tables to one summary for each experiment and target."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.calibration_files import CONSTANTS_TABLE, MECHANISMS_TABLE
from formrisk.core.forming_response import MECHANISMS
from formrisk.core.records import record
from formrisk.evaluation.grouping import group_rows

Row = Mapping[str, str]

_MECHANISM_COLUMNS = (*MECHANISMS, "unexplained", "learned_weight")


@record
class Interval:
    centre: float
    low: float
    high: float


@record
class ParameterSummary:
    """One constant or limit of one dataset."""

    kind: str
    name: str
    unit: str
    scale: str
    prior: Interval
    posterior: Interval  # the median over the fits that the summary describes
    effect: str  # that of more than half of those fits, or else "mixed"
    folds: Sequence[Interval]


@record
class CalibrationSummary:
    """Describes the final fits if there are any, and otherwise the folds of the first split."""

    experiment: str
    target: str
    is_final: bool
    split: str  # empty without folds
    fold_count: int
    parameters: Mapping[tuple[str, str], Sequence[ParameterSummary]]  # by dataset and material
    mechanisms: Mapping[str, Mapping[str, float | None]]  # by output and column


def iter_calibration_summaries(bundle: Bundle) -> Iterator[CalibrationSummary]:
    """Yield the summaries, with those of the model key `default` and the mask `all` first."""
    constant_rows, mechanism_rows = (
        group_rows(bundle.table(name) if bundle.has_file(name) else [], "experiment", "target")
        for name in (CONSTANTS_TABLE, MECHANISMS_TABLE)
    )
    sort_keys = {
        row["experiment"]: (row["model"] != "default", row["mask"] != "all")
        for row in (bundle.table("experiments.csv") if constant_rows else ())
    }
    for experiment, target in sorted(constant_rows, key=lambda key: sort_keys[key[0]]):
        rows = constant_rows[experiment, target]
        split = next((row["split"] for row in rows if row["split"]), "")
        is_final = not all(row["split"] for row in rows)
        described_split = "" if is_final else split
        output_rows = [
            row for row in mechanism_rows.get((experiment, target), ()) if row["split"] == described_split
        ]
        yield CalibrationSummary(
            experiment,
            target,
            is_final,
            split,
            len({row["fold"] for row in rows if split and row["split"] == split}),
            {
                (dataset, material): [
                    _summarize_parameter(parameter_rows, described_split, split)
                    for parameter_rows in group_rows(setup_rows, "name").values()
                ]
                for (dataset, material), setup_rows in group_rows(rows, "dataset", "material").items()
            },
            {
                output: {column: _compute_mean(fit_rows, column) for column in _MECHANISM_COLUMNS}
                for output, fit_rows in sorted(group_rows(output_rows, "output").items())
            },
        )


def _summarize_parameter(rows: Sequence[Row], described_split: str, fold_split: str) -> ParameterSummary:
    described_rows = [row for row in rows if row["split"] == described_split]
    ((effect, count),) = Counter(row["effect"] for row in described_rows).most_common(1)
    first = rows[0]
    return ParameterSummary(
        first["kind"],
        first["name"],
        first["unit"],
        first["scale"],
        Interval(float(first["prior"]), float(first["prior_low"]), float(first["prior_high"])),
        _compute_median_interval(described_rows),
        effect if 2 * count > len(described_rows) else "mixed",
        [_compute_median_interval([row]) for row in rows if fold_split and row["split"] == fold_split],
    )


def _compute_median_interval(rows: Sequence[Row]) -> Interval:
    return Interval(*(median(float(row[column]) for row in rows) for column in ("median", "low", "high")))


def _compute_mean(rows: Sequence[Row], column: str) -> float | None:
    values = [float(row[column]) for row in rows if row[column]]
    return sum(values) / len(values) if values else None
