"""Renders a bundle as one offline HTML page. The output is deterministic."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from formrisk.bundle.bundle_reader import Bundle
from formrisk.report.html.calibration_page import build_calibration_context
from formrisk.report.html.case_data import iter_case_packs
from formrisk.report.html.embedded_tables import EMBEDDED_TABLE_NAMES, encode_run_lengths
from formrisk.report.html.html_document import render_document
from formrisk.report.html.input_tensors import DisplayCatalogue, read_display_catalogue
from formrisk.report.html.packs import pack_json
from formrisk.report.html.page_metadata import build_page_metadata
from formrisk.report.sections import summary_text
from formrisk.report.sections.calibration_sections import (
    build_calibration_overview,
    build_missing_simulation_section,
)
from formrisk.report.sections.layout_ranking_sections import (
    add_ranking_to_advice,
    build_fold_ranking_sections,
    build_layout_ranking_sections,
    read_bank_rankings,
)
from formrisk.report.sections.leaderboards import build_leaderboards
from formrisk.report.sections.mark_review_sections import (
    build_mark_review_headline,
    build_mark_review_sections,
)
from formrisk.report.sections.provenance_sections import (
    build_channel_section,
    build_provenance_sections,
    build_residual_section,
)
from formrisk.report.sections.quality_sections import build_model_check_section, build_quality_sections
from formrisk.report.sections.readiness_sections import (
    build_data_sections,
    build_exclusion_section,
    build_leakage_sections,
    build_readiness_verdict_sections,
    build_warning_sections,
)
from formrisk.report.sections.robustness_sections import build_robustness_sections, build_transfer_section
from formrisk.report.sections.score_sections import build_score_sections, build_unfinished_fits_section
from formrisk.report.sections.section import Section
from formrisk.report.sections.simulation_sections import build_assumption_section
from formrisk.report.sections.statistics_sections import (
    build_comparison_sections,
    build_discrimination_sections,
    build_evidence_sections,
    build_split_notes,
    build_verdict_section,
)

REPORT_FILENAME = "report.html"
MAX_INLINE_BYTES = 40_000_000


def build_headline_sections(bundle: Bundle) -> Iterator[Section]:
    """Yield the sections printed after a run: scores, their caveats, and what the data can establish."""
    readiness = bundle.read_document("readiness.json")
    scores = list(build_score_sections(bundle))
    yield from scores or [
        Section("No scores", lines=["No score can be computed from this data, for the reasons listed."])
    ]
    yield from build_evidence_sections(bundle)
    yield from build_discrimination_sections(bundle)
    yield from build_robustness_sections(bundle)
    yield build_mark_review_headline(bundle)
    yield build_calibration_overview(bundle)
    yield build_missing_simulation_section(bundle, readiness)
    yield build_unfinished_fits_section(bundle)
    yield from build_warning_sections(readiness)
    yield from build_quality_sections(bundle)
    yield build_model_check_section(bundle)
    banks = read_bank_rankings(bundle)
    yield from build_layout_ranking_sections(banks)
    yield from build_readiness_verdict_sections(add_ranking_to_advice(readiness, banks))
    yield build_transfer_section(bundle)
    yield build_verdict_section(bundle)


def get_data_directory_name(page_name: str) -> str:
    return f"{page_name.rpartition('.')[0] or page_name}_files"


def render_report_files(
    bundle: Bundle, page_name: str = REPORT_FILENAME, max_inline_bytes: float = MAX_INLINE_BYTES
) -> Iterator[tuple[str, str]]:
    """Yield the name and text of each file of the report, with the page last.

    If the case data exceeds `max_inline_bytes`, all of it is written as scripts to a directory next to the
    page, because a page opened from a file:// URL can load data only from scripts.
    """
    catalogue, directory_name = read_display_catalogue(bundle), get_data_directory_name(page_name)
    inline_packs: dict[str, str] = {}
    total_size = 0
    for name, content in iter_case_packs(bundle, catalogue):
        inline_packs[name] = pack_json(content)
        total_size += len(inline_packs[name])
        while inline_packs and total_size > max_inline_bytes:
            name, text = inline_packs.popitem()
            yield f"{directory_name}/{name}.js", f"formriskPack({json.dumps(name)}, {json.dumps(text)});\n"
    data_directory = quote(directory_name) if total_size > max_inline_bytes else ""
    yield (
        page_name,
        render_document(
            "report.html",
            "report",
            packs=inline_packs,
            data_directory=data_directory,
            **_build_template_context(bundle, catalogue),
        ),
    )


def _build_template_context(bundle: Bundle, catalogue: DisplayCatalogue) -> dict[str, Any]:
    readiness = bundle.read_document("readiness.json")
    tables = {name: bundle.table(name) for name in EMBEDDED_TABLE_NAMES if bundle.has_file(name)}
    summary = tables["summary.csv"]
    leaderboards = list(build_leaderboards(bundle, summary))
    banks = read_bank_rankings(bundle)
    return {
        "title": bundle.index["name"],
        "provenance": bundle.provenance,
        "manifest": bundle.read_text("manifest.yaml"),
        "tables": pack_json({name: encode_run_lengths(rows) for name, rows in tables.items()}),
        "metadata": pack_json(build_page_metadata(bundle, catalogue, tables)),
        "warnings": list(summary_text.describe_warnings(bundle)),
        "objective": list(summary_text.describe_objective(bundle, readiness)),
        "outcomes": list(summary_text.describe_outcomes(bundle, leaderboards, readiness)),
        "targets_by_evidence": summary_text.group_targets_by_evidence(bundle),
        "evidence_descriptions": summary_text.EVIDENCE_DESCRIPTIONS,
        "result_counts": summary_text.count_result_kinds(bundle, summary),
        "leaderboards": leaderboards,
        "split_notes": build_split_notes(bundle),
        "calibration": build_calibration_context(bundle),
        "has_scores": bool(summary),
        "sections": {
            "verdict": list(build_readiness_verdict_sections(add_ranking_to_advice(readiness, banks))),
            "heater_layouts": list(build_layout_ranking_sections(banks)),
            "fold_heater_layouts": list(build_fold_ranking_sections(banks)),
            "leakage": list(build_leakage_sections(readiness)),
            "folds": summary_text.build_folds_section(bundle, readiness),
            "excluded": build_exclusion_section(readiness),
            "mark_review": list(build_mark_review_sections(bundle)),
            "unfinished": build_unfinished_fits_section(bundle),
            "missing_simulations": build_missing_simulation_section(bundle, readiness),
            "transfer": build_transfer_section(bundle),
            "statistics": [
                build_verdict_section(bundle),
                *build_evidence_sections(bundle),
                *build_discrimination_sections(bundle),
                *build_comparison_sections(bundle),
            ],
            "robustness": list(build_robustness_sections(bundle)),
            "residuals": build_residual_section(readiness),
            "warnings": list(build_warning_sections(readiness)),
            "data": [
                *build_data_sections(readiness),
                build_channel_section(bundle),
                build_assumption_section(readiness),
            ],
            "quality": list(build_quality_sections(bundle)),
            "checks": build_model_check_section(bundle),
            "provenance": list(build_provenance_sections(bundle)),
        },
    }
