"""Zones without footprints, from the first advice of `inspect` to the bundle, the report and `predict`."""

import json
from types import SimpleNamespace

import pytest
import yaml

import formrisk
from formrisk.bundle.calibration_files import LAYOUTS_TABLE
from formrisk.core.message_storage import decode_document
from formrisk.core.messages import Message
from formrisk.inference.export.prediction_sections import collect_warnings
from formrisk.intake.process.heaters import Heaters
from formrisk.models.layout_ranking.layout_posterior import LayoutPosterior
from formrisk.report.html.report_page import build_headline_sections
from formrisk.report.sections.layout_ranking_sections import (
    add_ranking_to_advice,
    build_fold_ranking_sections,
    build_layout_ranking_sections,
    read_bank_rankings,
)
from tests.support.bundles import run_and_verify
from tests.support.calibrated_plant import DATASET, RECIPES, CalibratedPlant
from tests.support.messages import assert_message, collect_codes

HEATERS = {"upper": "zone {zone}", "zones": 2}
LAYOUT = {"rows": 1, "columns": 2, "order": "rows", "start": "top_left", "serpentine": False}
LAYOUT |= {"size_mm": [400, 200], "centre_mm": [100, 50]}
PENDING_ADVICE = Message("heaters.run_ranks_layouts", advice=Message("heaters.describe_layout"))


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"heaters": HEATERS}, "heaters.forming_ranks_layouts"),
        ({"heaters": HEATERS | {"zones": 1}}, "heaters.describe_layout"),
        ({"heaters": HEATERS | {"layout": LAYOUT}}, "heaters.confirm_layout"),
        ({}, "readiness.declare_target"),
    ],
)
def test_an_unconfirmed_layout_is_the_first_advice(tmp_path, settings, code):
    plant = CalibratedPlant(tmp_path / "plant", {"a0": ()})
    plant.process = {"a0": RECIPES["a0"]}
    dataset, models = DATASET | {"forming": None} | settings, {"constant": {"type": "constant"}}
    manifest = plant.write_manifest(datasets={"line": dataset}, targets={}, models=models, preprocessing={})
    assert decode_document(formrisk.inspect(manifest, jobs=1))["verdict"]["next"][0].code == code


def test_a_run_ranks_in_each_fit_and_confirms_nothing(tmp_path, monkeypatch):
    plant = CalibratedPlant(tmp_path / "plant")
    plant.process = {case: RECIPES[case] for case in ("a0", "a1", "b0")}
    splits = {"revision": {"type": "holdout", "by": "design", "test": ["b"]}}
    manifest = plant.write_manifest(datasets={"line": DATASET | {"heaters": HEATERS}}, splits=splits)
    bundle = run_and_verify(manifest, tmp_path / "out", jobs=1)

    (bank,) = read_bank_rankings(bundle)
    assert [(fit.best_row["split"], fit.best_row["runs"]) for fit in (bank.main, *bank.folds)] == [
        ("", "3"),
        ("revision", "2"),
    ]
    assert sum(float(row["probability"]) for row in bank.main.rows) == pytest.approx(1, abs=0.05)
    assert Heaters(**HEATERS, layout=bank.main.best_layout).layout.zone_count == 2
    assert {row["heater_projection_valid"] for row in bundle.table("inputs/cases.csv")} == {"false"}
    assert bundle.read_document("readiness.json")["verdict"]["next"][0] == PENDING_ADVICE
    advice = next(entry for entry in build_headline_sections(bundle) if entry.title == "What is needed next")
    assert collect_codes(advice.lines[0])[:2] == ["text.sentences", "heaters.describe_layout"]
    assert "Ranked layouts of 2 heater zones" in bundle.read_text("report.html")

    for is_used in (False, True):
        monkeypatch.setattr(LayoutPosterior, "is_used", is_used)
        prediction = bundle.predict(plant.get_cad_path("b"), plant.get_process_path("b0"), jobs=1)
        assert prediction.trust.heater_layout == ("ranked" if is_used else None)
        assert ("heaters.ranked_layout" in collect_codes(collect_warnings([prediction]))) == is_used


def build_fit_rows(fold, probabilities, start="top_left"):
    """`probabilities` are those of the best layout, of another numbering and of a uniform sheet."""
    cells = {"split": "design" if fold else "", "fold": fold, "experiment": "default", "seed": "0"}
    cells |= {"target": "defect", "zones": "2", "used": str(probabilities[2] < 0.1).lower()}
    cells |= dict.fromkeys(("runs", "marks", "scans", "candidates"), "4")
    cells["sheet_bounds_mm"] = "[[0, 0], [90, 100]]"
    cells["footprints_mm"] = "[[-100, 100, -50, 150], [100, 300, -50, 150]]"
    layouts = {"1": json.dumps(LAYOUT | {"start": start}), "unlisted": "", "uniform": ""}
    return [
        cells | {"hypothesis": name, "layout": layouts[name], "probability": str(probability)}
        for name, probability in zip(layouts, probabilities, strict=True)
    ]


@pytest.mark.parametrize(
    ("probabilities", "fold_starts", "code"),
    [
        ((0.97, 0.02, 0), ["top_left", "top_left", "top_right"], "heaters.favoured_layout"),
        ((0.97, 0.02, 0), ["top_left", "top_right", "top_right"], "heaters.ambiguous_layout"),
        ((0.6, 0.1, 0), ["top_left"], "heaters.ambiguous_layout"),
        ((0.01, 0.98, 0), ["top_left"], "heaters.no_listed_layout_fits"),
        ((0.1, 0.2, 0.4), ["top_left"], "heaters.no_zone_effect"),
    ],
)
def test_the_advice_states_what_the_ranking_can_tell(probabilities, fold_starts, code):
    rows = build_fit_rows("", probabilities)
    for fold, start in zip("abc", fold_starts, strict=False):
        rows += build_fit_rows(fold, probabilities, start)
    tables = {LAYOUTS_TABLE: rows}
    banks = read_bank_rankings(SimpleNamespace(has_file=tables.__contains__, table=tables.get))
    advice = add_ranking_to_advice({"verdict": {"next": [PENDING_ADVICE, "other"]}}, banks)["verdict"]["next"]
    message = assert_message(advice[0], code)
    assert advice[1:] == ["other"]

    ranking, *maps = build_layout_ranking_sections(banks)
    assert ranking.rows[0][1] == f"{fold_starts.count('top_left')} of {len(fold_starts)}"
    assert len(next(build_fold_ranking_sections(banks)).rows) == len(fold_starts)
    if code in ("heaters.favoured_layout", "heaters.ambiguous_layout"):
        assert yaml.safe_load(message.parameters["line"]) == {"layout": LAYOUT}
        assert maps[0].rows == [["50", "[1]", " 2"]]
    else:
        assert not maps


def test_the_advice_says_if_no_fit_ranked():
    readiness = add_ranking_to_advice({"verdict": {"next": [PENDING_ADVICE]}}, [])
    assert_message(readiness["verdict"]["next"], "heaters.no_ranking_fit")
