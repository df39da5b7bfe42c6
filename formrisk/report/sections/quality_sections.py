"""Builds the sections on representation quality and model checks. Neither measures accuracy."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from formrisk.bundle.bundle_reader import Bundle
from formrisk.report.sections.section import Section, format_number

Row = Mapping[str, str]

_ERROR_HEADINGS = {
    "surface_distance_p95_mm": "P95 mm",
    "surface_distance_max_mm": "max mm",
    "sample_gap_max_mm": "gap mm",
}


def build_quality_sections(bundle: Bundle) -> Iterator[Section]:
    """Yield tables with a row for each representation and size, aggregated over all designs."""
    table = bundle.read_rows("quality.csv")
    groups = defaultdict(list)
    for row in table:
        groups[row["input"], row["size"]].append(row)
    cells = [
        [
            *input_and_size,
            "–".join(
                dict.fromkeys(
                    [_format_aggregate(rows, "achieved", min), _format_aggregate(rows, "achieved", max)]
                )
            ),
            *(_format_aggregate(rows, column, max) for column in _ERROR_HEADINGS),
            _format_aggregate(rows, "grid_coverage", min),
            _format_aggregate(rows, "forward_ms", fmean),
            _format_qualification(rows),
        ]
        for input_and_size, rows in groups.items()
    ]
    yield Section(
        "Representation quality",
        ("input", "size", "achieved", *_ERROR_HEADINGS.values(), "coverage", "forward ms", "qualifies"),
        cells,
        [f"{row['input']}-{row['size']} on {row['design']}: {row['error']}" for row in table if row["error"]],
        "Errors and coverage are the worst values over all designs. quality.csv lists each design.",
    )
    round_trip_keys = [
        column.removeprefix("round_trip_").split(":", 1)
        for row in table[:1]
        for column in row
        if ":" in column
    ]
    metrics = list(dict.fromkeys(metric for metric, _ in round_trip_keys))
    targets = list(dict.fromkeys(target for _, target in round_trip_keys))
    cells = [
        [
            *input_and_size,
            target,
            *(_format_aggregate(rows, f"round_trip_{metric}:{target}", fmean) for metric in metrics),
        ]
        for target in targets
        for input_and_size, rows in groups.items()
    ]
    note = "The score of the true target after it is mapped to the representation and back to the grid."
    yield Section("Round trip", ("input", "size", "target", *metrics), cells, note=note)


def _format_aggregate(rows: Sequence[Row], column: str, aggregate: Callable[[Iterable[float]], float]) -> str:
    values = [float(row[column]) for row in rows if row.get(column)]
    return format_number(aggregate(values) if values else None)


def _format_qualification(rows: Sequence[Row]) -> str:
    if not any(row["qualifies"] for row in rows):
        return "–"
    qualified_count = sum(row["qualifies"] == "true" for row in rows)
    return "yes" if qualified_count == len(rows) else f"no ({qualified_count}/{len(rows)})"


def build_model_check_section(bundle: Bundle) -> Section:
    rows = [
        [row["experiment"], format_number(row["parameters"]), row["error"] or "runs"]
        for row in bundle.read_rows("model_checks.csv")
    ]
    note = "Each check is a forward and backward pass with dummy labels. It does not measure accuracy."
    return Section("Model checks", ("experiment", "params", "result"), rows, note=note)
