"""Builds the table rows and report sections of an `Explanation`."""

import json
from collections.abc import Iterator
from dataclasses import asdict

from formrisk.core.messages import Message, Text
from formrisk.inference.diagnostics.local_shape import LocalShape
from formrisk.inference.explanation.explanation_records import (
    MECHANISM_UNITS,
    Explanation,
    HotspotEffect,
    HotspotExplanation,
    Remedy,
)
from formrisk.inference.explanation.explanation_text import (
    describe_action,
    describe_cause,
    describe_hotspot,
    describe_search,
    describe_zone,
)
from formrisk.report.sections.section import Section, format_number

REMEDIES_FILE = "remedies.csv"
SHAPE_HEADINGS = ("radius mm", "draft °", "depth mm")
_MECHANISM_COLUMNS = ("value", "unit", "limit", "limit_low", "limit_high")
EXPLANATION_COLUMNS = (
    *("radius_mm", "is_concave", "draft_deg", "depth_mm", "cause"),
    *_MECHANISM_COLUMNS,
    *("zones", "explanation", "best_remedy"),
)
REMEDY_COLUMNS = (
    *("rank", "kind", "action", "is_tested", "part_area_before_mm2", "part_area_after_mm2", "hotspot"),
    *(
        "hotspot_area_before_mm2",
        "hotspot_area_after_mm2",
        "mechanism",
        "value_before",
        "value_after",
        "unit",
    ),
    *("radius_before_mm", "radius_after_mm", "changes"),
)
_MAX_ROWS_PER_REMEDY = 3  # a remedy takes several rows, so fewer remedies are shown than other rows


def build_explanation_cells(explanation: Explanation, rank: int) -> dict[str, object]:
    """Return the cells of `EXPLANATION_COLUMNS` for the hotspot `rank`."""
    hotspot = explanation.hotspots[rank - 1]
    shape, best_remedy = hotspot.shape, explanation.search.find_best_remedy(rank)
    values = [
        *(shape.radius_mm, None if shape.radius_mm is None else shape.is_concave),
        *(shape.draft_deg, shape.depth_mm, hotspot.cause),
        *(getattr(hotspot.mechanism, column, None) for column in _MECHANISM_COLUMNS),
        "; ".join(str(describe_zone(zone)) for zone in hotspot.zones),
        str(describe_cause(hotspot)),
        best_remedy and best_remedy.rank,
    ]
    return dict(zip(EXPLANATION_COLUMNS, values, strict=True))


def build_remedy_rows(explanation: Explanation) -> list[dict[str, object]]:
    """Return one row for each remedy and each searched hotspot."""
    return [
        _build_remedy_row(remedy, effect)
        for remedy in explanation.search.remedies
        for effect in remedy.effects
    ]


def _build_remedy_row(remedy: Remedy, effect: HotspotEffect) -> dict[str, object]:
    radius = remedy.radius
    values = [
        *(remedy.rank, remedy.kind, str(describe_action(remedy)), remedy.is_tested),
        *(remedy.part_area_before_mm2, remedy.part_area_after_mm2, effect.hotspot),
        *(effect.area_before_mm2, effect.area_after_mm2, effect.mechanism),
        *(effect.value_before, effect.value_after, MECHANISM_UNITS.get(effect.mechanism)),
        *(radius and radius.before_mm, radius and radius.after_mm),
        json.dumps(list(map(asdict, remedy.changes)), ensure_ascii=False),
    ]
    return dict(zip(REMEDY_COLUMNS, values, strict=True))


def format_shape(shape: LocalShape) -> list[str]:
    """Return the cells of `SHAPE_HEADINGS`."""
    radius = "flat" if shape.radius_mm is None else f"{shape.radius_mm:.1f}"
    return [radius, f"{shape.draft_deg:.0f}", f"{shape.depth_mm:.1f}"]


def iter_explanation_sections(
    explanation: Explanation, title_suffix: str, max_rows: int
) -> Iterator[Section]:
    """Yield the causes and the remedies. Both need a calibrated simulation."""
    search, max_count = explanation.search, max(max_rows // _MAX_ROWS_PER_REMEDY, _MAX_ROWS_PER_REMEDY)
    if not (hotspots := [hotspot for hotspot in explanation.hotspots if hotspot.cause]):
        return

    def is_shown(hotspot: HotspotExplanation) -> bool:
        return hotspot.rank <= max_count or hotspot.rank in search.hotspots

    causes: list[Text] = [describe_hotspot(hotspot) for hotspot in hotspots if is_shown(hotspot)]
    if omitted_count := len(hotspots) - len(causes):
        causes.append(f"See hotspots.csv for {omitted_count} more.")
    yield Section(f"Causes{title_suffix}", lines=causes)

    if not search.hotspots:
        return
    remedies = search.remedies[:max_count]
    lines: list[Text] = [
        Message("explain.remedy", rank=remedy.rank, action=describe_action(remedy)) for remedy in remedies
    ]
    if omitted_count := len(search.remedies) - len(remedies):
        lines.append(f"See {REMEDIES_FILE} for {omitted_count} more.")
    yield Section(
        f"Remedies{title_suffix}",
        ["remedy", "kind", "part mm²", "hotspot", "hotspot mm²", "mechanism", "quantity"],
        [row for remedy in remedies for row in _iter_table_rows(remedy)],
        [*lines, describe_search(search)],
    )


def _iter_table_rows(remedy: Remedy) -> Iterator[list[str]]:
    remedy_cells = [
        str(remedy.rank),
        remedy.kind.replace("_", " "),
        _format_transition(remedy.part_area_before_mm2, remedy.part_area_after_mm2),
    ]
    for index, effect in enumerate(remedy.effects):
        quantity = _format_transition(effect.value_before, effect.value_after)
        yield [
            *(cell if index == 0 else "" for cell in remedy_cells),
            str(effect.hotspot),
            _format_transition(effect.area_before_mm2, effect.area_after_mm2),
            effect.mechanism or "–",
            f"{quantity} {MECHANISM_UNITS[effect.mechanism]}".rstrip() if effect.mechanism else "–",
        ]


def _format_transition(before: float | None, after: float | None) -> str:
    return f"{format_number(before)} -> {format_number(after)}"
