"""Builds the summary page's short score tables: each target's primary metric, with its range over cases."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlencode

from formrisk.bundle.bundle_reader import Bundle
from formrisk.core.messages import Text
from formrisk.core.plan import SIMULATION_MODEL_TYPE
from formrisk.core.records import record
from formrisk.report.sections.glossary import format_metric_label, select_primary_metric
from formrisk.report.sections.score_sections import Row, find_best_rows, group_main_scores
from formrisk.report.sections.statistics_sections import explain_verdicts, format_score_subject

MAX_ENTRIES = 8


@record
class LeaderboardEntry:
    row: Row
    is_best: bool
    percentages: dict[str, float]  # mean, min and max, in percent of `Leaderboard.scale`


@record
class Leaderboard:
    first_row: Row  # gives the split, target, variant and evidence, which all rows share
    metric: str
    unit: str
    higher_is_better: bool
    rows: Sequence[Row]  # all rows, best first
    best_rows: Sequence[Row]
    baseline: Row | None  # the row of the constant model
    simulation: Row | None  # the row of the uncalibrated simulation
    entries: Sequence[LeaderboardEntry]  # at most `MAX_ENTRIES` top rows, always including those two
    scale: tuple[float, float]
    link: str
    verdict: Row | None  # a row of verdicts.csv
    explanation: Text  # of the verdict


def build_leaderboards(bundle: Bundle, summary: Sequence[Row]) -> Iterator[Leaderboard]:
    verdicts = {format_score_subject(row): (row, text) for row, text in explain_verdicts(bundle)}
    for rows_by_metric in group_main_scores(summary):
        rows = rows_by_metric[
            select_primary_metric(bundle.provenance["manifest"]["metrics"], list(rows_by_metric))
        ]
        if any(row["mean"] for row in rows):
            yield _build_leaderboard(bundle, rows, *verdicts.get(format_score_subject(rows[0]), (None, "")))


def _build_leaderboard(
    bundle: Bundle, rows: list[Row], verdict: Row | None, explanation: Text
) -> Leaderboard:
    first_row = rows[0]
    higher_is_better = first_row["higher_is_better"] == "true"
    ranked_rows = sorted(
        (row for row in rows if row["mean"]),
        key=lambda row: (int(row["unpredicted"]), float(row["mean"]) * (-1 if higher_is_better else 1)),
    )
    models = bundle.provenance["manifest"]["models"]
    baseline, simulation = (
        next((row for row in ranked_rows if models.get(row["model"], {}).get("type") == model_type), None)
        for model_type in ("constant", SIMULATION_MODEL_TYPE)
    )
    baseline_rows = [row for row in (baseline, simulation) if row]
    other_rows = [row for row in ranked_rows if row not in baseline_rows][: MAX_ENTRIES - len(baseline_rows)]
    displayed_rows = [row for row in ranked_rows if row in (*baseline_rows, *other_rows)]
    low = min(0, *(float(row["min"]) for row in displayed_rows))
    high = max(float(row["max"]) for row in displayed_rows)
    best_rows = find_best_rows(rows)
    entries = [
        LeaderboardEntry(
            row,
            row in best_rows,
            {
                key: round(100 * (float(row[key]) - low) / (high - low or 1), 1)
                for key in ("mean", "min", "max")
            },
        )
        for row in displayed_rows
    ]
    return Leaderboard(
        first_row,
        format_metric_label(first_row["metric"]),
        bundle.index["targets"][first_row["target"]]["unit"],
        higher_is_better,
        [*ranked_rows, *(row for row in rows if not row["mean"])],
        best_rows,
        baseline,
        simulation,
        entries,
        (low, high),
        "#" + urlencode({"page": "scores", "split": first_row["split"], "target": first_row["target"]}),
        verdict,
        explanation,
    )
