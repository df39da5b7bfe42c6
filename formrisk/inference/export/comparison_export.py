"""Presents the comparisons of scenarios with the first: CSV rows, report sections and page markers."""

from collections.abc import Callable, Iterator, Sequence

from formrisk.bundle.bundle_writer import BundleWriter
from formrisk.core.inputs import Reading
from formrisk.core.messages import Message, Text
from formrisk.inference.diagnostics.local_shape import LocalShape
from formrisk.inference.prediction import Prediction
from formrisk.inference.revisions.comparison import STATUSES, Comparison, HotspotChange, HotspotState, Point
from formrisk.report.html.viewer import ViewMarker
from formrisk.report.sections.section import Section, format_number

HOTSPOT_CHANGES_FILE, RECIPE_CHANGES_FILE = "hotspot_changes.csv", "recipe_changes.csv"
_MAX_DETAILED_COMPARISONS = 3
_MAX_MARKERS = 12
_MIN_MATCHED_FRACTION = 0.8
_STATE_COLUMNS = (
    *("ranks", "x_mm", "y_mm", "z_mm", "kind", "peak", "area_mm2", "integral"),
    *("radius_mm", "draft_deg", "depth_mm"),
)
_NEAREST_CHANGE_COLUMNS = tuple(
    f"nearest_change_{name}" for name in ("distance_mm", "displacement_mm", "x_mm", "y_mm", "z_mm")
)
_RECIPE_CHANGE_COLUMNS = "scenario", "reference", "channel", "before", "after", "unit"
_HOTSPOT_CHANGE_COLUMNS = (
    *(
        "scenario",
        "reference",
        "status",
        "geometry_differs",
        "recipe_differs",
        "threshold",
        "displacement_mm",
    ),
    *(f"{name}_{side}" for name in _STATE_COLUMNS for side in ("before", "after")),
    *_NEAREST_CHANGE_COLUMNS,
)


def write_change_tables(writer: BundleWriter, predictions: Sequence[Prediction]) -> None:
    writer.write_table(
        HOTSPOT_CHANGES_FILE, list(_iter_hotspot_change_rows(predictions)), _HOTSPOT_CHANGE_COLUMNS
    )
    recipe_rows = [
        {
            "scenario": comparison.after,
            "reference": comparison.before,
            "channel": change.channel,
            "before": change.before.value,
            "after": change.after.value,
            "unit": change.after.unit or change.before.unit,
        }
        for comparison in _list_comparisons(predictions)
        for change in comparison.recipe_changes
    ]
    writer.write_table(RECIPE_CHANGES_FILE, recipe_rows, _RECIPE_CHANGE_COLUMNS)


def _iter_hotspot_change_rows(predictions: Sequence[Prediction]) -> Iterator[dict[str, object]]:
    for comparison in _list_comparisons(predictions):
        for change in comparison.hotspots:
            row: dict[str, object] = {
                "scenario": comparison.after,
                "reference": comparison.before,
                "status": change.status,
                "geometry_differs": change.displacement_mm > 0,
                "recipe_differs": bool(comparison.recipe_changes),
                "threshold": change.threshold,
                "displacement_mm": round(change.displacement_mm, 2),
            }
            for side, state in ("before", change.before), ("after", change.after):
                if state:
                    cells = zip(_STATE_COLUMNS, _list_state_cells(change, state), strict=True)
                    row |= {f"{name}_{side}": cell for name, cell in cells}
            if nearest := change.nearest_change:
                values = (nearest.distance_mm, nearest.displacement_mm, *nearest.xyz_mm)
                row |= {
                    name: round(value, 2) for name, value in zip(_NEAREST_CHANGE_COLUMNS, values, strict=True)
                }
            yield row


def build_summary_cells(prediction: Prediction) -> dict[str, object]:
    """Return the cells that the comparison of `prediction` adds to its row of summary.csv."""
    if not (comparison := prediction.comparison):
        return {}
    return {f"hotspots_{status}": count for status, count in comparison.status_counts.items()} | {
        "max_displacement_mm": round(comparison.max_displacement_mm, 2),
        "changed_channels": len(comparison.recipe_changes),
    }


def build_change_markers(prediction: Prediction) -> list[ViewMarker]:
    """Return a marker on `prediction` for each hotspot that is new, gone, better or worse."""
    changes = prediction.comparison.hotspots if prediction.comparison else ()
    return [
        ViewMarker(change.status, change.after.xyz_mm)
        for change in changes
        if change.after and change.status != "unchanged"
    ][:_MAX_MARKERS]


def iter_change_sections(predictions: Sequence[Prediction], max_rows: int) -> Iterator[Section]:
    """Yield each comparison in detail. Of many, only that of the lowest-risk alternative is in detail."""
    comparisons, first = _list_comparisons(predictions), predictions[0]
    if len(comparisons) > _MAX_DETAILED_COMPARISONS:
        primary_figure = next(iter(first.figures))
        comparisons = _list_comparisons(sorted(predictions, key=lambda entry: entry.figures[primary_figure]))
        yield _build_count_section(comparisons, max_rows)
        comparisons = comparisons[:1]
    peak_column = f"peak {first.output.unit or 'value'}" if first.output.kind == "continuous" else "peak risk"
    for comparison in comparisons:
        yield from _iter_detail_sections(comparison, peak_column, max_rows)


def _list_comparisons(predictions: Sequence[Prediction]) -> list[Comparison]:
    return [prediction.comparison for prediction in predictions if prediction.comparison]


def _list_states(change: HotspotChange) -> list[HotspotState]:
    return [state for state in (change.before, change.after) if state]


def _select_radius_mm(change: HotspotChange, shape: LocalShape) -> float | None:
    """Return the radius of one kind for both designs, so that a fillet is never compared with a round."""
    is_concave = any(state.shape.is_concave for state in _list_states(change))
    return shape.concave_radius_mm if is_concave else shape.convex_radius_mm


def _list_state_cells(change: HotspotChange, state: HotspotState) -> list[object]:
    shape = state.shape
    lengths = (
        state.area_mm2,
        state.integral,
        _select_radius_mm(change, shape),
        shape.draft_deg,
        shape.depth_mm,
    )
    rounded = [None if value is None else round(value, 2) for value in lengths]
    return [" ".join(map(str, state.ranks)), *state.xyz_mm, state.kind, state.peak, *rounded]


def _build_count_section(comparisons: Sequence[Comparison], max_rows: int) -> Section:
    rows = [[entry.after, *map(str, entry.status_counts.values())] for entry in comparisons[:max_rows]]
    lines = _describe_omitted_rows(len(comparisons) - max_rows, "summary.csv")
    return Section(f"Hotspots compared with {comparisons[0].before}", ["scenario", *STATUSES], rows, lines)


def _iter_detail_sections(comparison: Comparison, peak_column: str, max_rows: int) -> Iterator[Section]:
    changes, suffix = comparison.hotspots[:max_rows], f"from {comparison.before} to {comparison.after}"
    lines = _describe_omitted_rows(len(comparison.hotspots) - max_rows, HOTSPOT_CHANGES_FILE)
    is_unrelated = comparison.matched_fraction < _MIN_MATCHED_FRACTION
    yield Section(
        f"Hotspots {suffix}",
        ["change", "x, y, z", "rank", "type", peak_column, "area mm²"],
        list(map(_build_change_row, changes)),
        [*(lines if changes else [Message("revisions.no_hotspots")]), *_iter_input_changes(comparison)],
        note=Message("revisions.unrelated_designs", fraction=comparison.matched_fraction)
        if is_unrelated
        else "",
    )
    if comparison.max_displacement_mm:
        columns = ["change", "x, y, z", "radius mm", "draft °", "depth mm", "surface"]
        yield Section(f"Geometry at the hotspots {suffix}", columns, list(map(_build_geometry_row, changes)))


def _format_states(change: HotspotChange, format_state: Callable[[HotspotState], str]) -> list[str]:
    return [(format_state(state) if state else "") or "–" for state in (change.before, change.after)]


def _format_position(change: HotspotChange) -> str:
    return _format_point([state for state in _list_states(change) if state.ranks][-1].xyz_mm)


def _build_change_row(change: HotspotChange) -> list[Text]:
    return [
        change.status,
        _format_position(change),
        " → ".join(_format_states(change, lambda state: ", ".join(map(str, state.ranks)))),
        " → ".join(dict.fromkeys(state.kind for state in _list_states(change) if state.ranks)),
        " → ".join(_format_states(change, lambda state: format_number(state.peak, 2))),
        " → ".join(_format_states(change, lambda state: format_number(round(state.area_mm2)))),
    ]


def _build_geometry_row(change: HotspotChange) -> list[Text]:
    def format_radius(state: HotspotState) -> str:
        radius_mm = _select_radius_mm(change, state.shape)
        return "flat" if radius_mm is None else f"{radius_mm:.1f}" if radius_mm else "sharp"

    measures = [
        _format_states(change, format_radius),
        _format_states(change, lambda state: f"{state.shape.draft_deg:.1f}"),
        _format_states(change, lambda state: f"{state.shape.depth_mm:.0f}"),
    ]
    cells = [" → ".join(dict.fromkeys(values)) for values in measures]
    return [change.status, _format_position(change), *cells, _describe_surface(change)]


def _describe_surface(change: HotspotChange) -> Message:
    if nearest := change.nearest_change:
        return Message(
            "revisions.same_surface",
            displacement_mm=nearest.displacement_mm,
            distance_mm=nearest.distance_mm,
            position=_format_point(nearest.xyz_mm),
        )
    if change.before and change.after:
        return Message("revisions.surface_moved", displacement_mm=change.displacement_mm)
    return Message("revisions.surface_added") if change.after else Message("revisions.surface_removed")


def _describe_omitted_rows(row_count: int, file: str) -> list[Message]:
    return [Message("revisions.omitted_rows", file=file, row_count=row_count)] if row_count > 0 else []


def _iter_input_changes(comparison: Comparison) -> Iterator[Message]:
    if displacement_mm := comparison.max_displacement_mm:
        yield Message(
            "revisions.changed_geometry",
            fraction=comparison.changed_fraction,
            displacement_mm=displacement_mm,
        )
    else:
        yield Message("revisions.same_geometry")
    if comparison.skin_offset_mm:
        yield Message("revisions.skin_offset", offset_mm=abs(comparison.skin_offset_mm))
    changes = [
        Message(
            "revisions.channel_change",
            channel=change.channel,
            before=_format_reading(change.before),
            after=_format_reading(change.after),
        )
        for change in comparison.recipe_changes
    ]
    yield (
        Message("revisions.changed_recipe", changes=changes) if changes else Message("revisions.same_recipe")
    )
    if changes and displacement_mm:
        yield Message("revisions.both_changed")


def _format_point(xyz_mm: Point) -> str:
    return ", ".join(str(round(value)) for value in xyz_mm)


def _format_reading(reading: Reading) -> str:
    if reading.value is None:
        return "blank"
    return reading.value if isinstance(reading.value, str) else f"{reading.value:g} {reading.unit}".rstrip()
