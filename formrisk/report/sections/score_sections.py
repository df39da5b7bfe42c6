"""Builds the score tables and the list of fits that have no result."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from formrisk.bundle.bundle_reader import Bundle
from formrisk.core.output_names import is_main_output
from formrisk.evaluation.grouping import group_rows
from formrisk.evaluation.statistics.statistics_tables import COMPARISON_KEY_COLUMNS
from formrisk.report.sections.section import BestCell, Section, format_number
from formrisk.report.sections.statistics_sections import build_score_notes, format_score_subject

Row = Mapping[str, str]

_MAX_FULL_TABLES = 3  # the first metrics each get a table; the others share one


def group_main_scores(summary: Iterable[Row]) -> Iterator[dict[str, list[Row]]]:
    """Yield the rows by metric for each split, main output and variant. Only such rows are comparable."""
    main_rows = (row for row in summary if not row["region"] and is_main_output(row["target"]))
    for rows in group_rows(main_rows, "split", "target", "variant").values():
        yield group_rows(rows, "metric")


def build_score_sections(bundle: Bundle) -> Iterator[Section]:
    notes = build_score_notes(bundle)
    for rows_by_metric in group_main_scores(bundle.table("summary.csv")):
        tables = list(rows_by_metric.items())
        first_row = tables[0][1][0]
        unit = bundle.index["targets"][first_row["target"]]["unit"]
        note = notes[first_row["split"]]
        subject = format_score_subject(first_row, f" ({unit})" if unit else "")
        for metric, rows in tables[:_MAX_FULL_TABLES]:
            means = _format_means(rows)
            cells = [_format_score_cells(row, means[row["experiment"]]) for row in rows]
            yield Section(
                f"{metric} of {subject}",
                list(cells[0]),
                [list(row_cells.values()) for row_cells in cells],
                note=note,
            )
        if remaining_tables := dict(tables[_MAX_FULL_TABLES:]):
            columns = [_format_means(rows) for rows in remaining_tables.values()]
            values = [[name, *(column[name] for column in columns)] for name in columns[0]]
            yield Section(
                f"Means of other metrics for {subject}", ("experiment", *remaining_tables), values, note=note
            )


def _format_means(rows: Sequence[Row]) -> dict[str, str]:
    best_rows = find_best_rows(rows)
    return {
        row["experiment"]: (BestCell if row in best_rows else str)(format_number(row["mean"])) for row in rows
    }


def find_best_rows(rows: Sequence[Row]) -> list[Row]:
    """Return the rows with the best mean, ties included. The terminal and the page both use this rule.

    `rows` are all the rows of summary.csv for one split, target, variant, region and metric. A row with more
    unpredicted cases than another is not comparable, so it is never the best. Nor is a single row.
    """
    if len(rows) < 2:
        return []
    min_unpredicted = min(int(row["unpredicted"]) for row in rows)
    candidates = [row for row in rows if row["mean"] and int(row["unpredicted"]) == min_unpredicted]
    select_best = max if rows[0]["higher_is_better"] == "true" else min
    best_mean = select_best((float(row["mean"]) for row in candidates), default=None)
    return [row for row in candidates if float(row["mean"]) == best_mean]


def find_best_row_indices(summary: Sequence[Row]) -> list[int]:
    """Return the indices in summary.csv of the rows that `find_best_rows` selects."""
    best_ids = {
        id(row)
        for rows in group_rows(summary, *COMPARISON_KEY_COLUMNS).values()
        for row in find_best_rows(rows)
    }
    return [index for index, row in enumerate(summary) if id(row) in best_ids]


def _format_score_cells(row: Row, mean: str) -> dict[str, str]:
    case_count = sum(int(row[column]) for column in ("valid", "undefined", "unpredicted"))
    no_fit_text = f" ({row['unpredicted']} no fit)" if int(row["unpredicted"]) else ""
    other_excluded_text = f" +{row['excluded_other']}" if int(row["excluded_other"]) else ""
    return {
        "experiment": row["experiment"],
        "params": format_number(row["parameters"]),
        "mean": mean,
        **({"prevalence": format_number(row["prevalence"])} if row["metric"] == "ap" else {}),
        "min": format_number(row["min"]),
        "max": format_number(row["max"]),
        "valid": f"{row['valid']}/{case_count}{no_fit_text}",
        "excluded": f"{row['excluded_ng']} NG {row['excluded_ok']} OK{other_excluded_text}",
    }


def build_unfinished_fits_section(bundle: Bundle) -> Section:
    folds_by_outcome = defaultdict(list)
    for fit in bundle.read_provenance()["fits"]:
        if fit["state"] != "done":
            folds_by_outcome[fit["experiment"], fit["state"], fit["split"], str(fit["reason"])].append(
                fit["fold"]
            )
    lines = [
        f"{experiment} {state} on {split} ({', '.join(dict.fromkeys(fold_names))})"
        + (reason and f": {reason}")
        for (experiment, state, split, reason), fold_names in folds_by_outcome.items()
    ]
    return Section("Fits with no result", lines=lines)
