"""Lists the heater layouts that a fit ranked, as rows of `heater_layouts.csv`."""

import json
from collections.abc import Iterator

from formrisk.evaluation.scoring_metadata import Row
from formrisk.intake.process.heater_layout import HeaterLayout
from formrisk.models.layout_ranking.layout_posterior import LayoutPosterior


def iter_layout_rows(posterior: LayoutPosterior) -> Iterator[Row]:
    """Yield the listed layouts, the best first, then the hypotheses `unlisted` and `uniform`."""
    summary = posterior.summary
    bank_cells = {
        "zones": posterior.zone_count,
        "used": posterior.is_used,
        "runs": summary["run_count"],
        "marks": summary["mark_count"],
        "scans": summary["scan_count"],
        "candidates": summary["candidate_count"],
        "sheet_bounds_mm": json.dumps(summary["sheet_bounds_mm"]),
        "footprints_mm": "",
    }
    for rank, entry in enumerate(summary["layouts"], 1):
        layout = json.dumps(entry["layout"])
        cells = {"hypothesis": str(rank), "probability": entry["probability"], "layout": layout}
        if rank == 1:
            footprints_mm = HeaterLayout(**entry["layout"]).build_footprints()
            cells["footprints_mm"] = json.dumps(footprints_mm.round(1).tolist())
        yield bank_cells | cells
    for name in ("unlisted", "uniform"):
        yield bank_cells | {"hypothesis": name, "probability": summary[f"{name}_probability"], "layout": ""}
