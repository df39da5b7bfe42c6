import json

import numpy as np

import formrisk
from formrisk.core.messages import Message
from tests.pipeline.output_assertions import assert_printed
from tests.support.bundles import run_and_verify, run_command
from tests.support.messages import assert_message
from tests.support.plant import MANIFEST


def test_insufficient_data_produces_a_readiness_verdict_and_no_scores(plant, tmp_path):
    plant.keep_cases("a0", "a3")
    plant.write_scan("a0", mirrored=True)
    plant.write_scan("a3", seed=1)
    for case in plant.rows:
        plant.process[case] |= {
            f"{layer} {zone}": 300 + zone for layer in ("top", "under") for zone in (1, 2, 3)
        }
    heaters = {"upper": "top {zone}", "lower": "under {zone}", "zones": 3}
    manifest = plant.write_manifest(datasets={"line": MANIFEST["datasets"]["line"] | {"heaters": heaters}})

    result = run_command("run", manifest, "--out", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    findings_output, next_steps_output = result.stdout.split("What is needed next")
    assert "No scores" in findings_output
    bundle = formrisk.open_bundle(tmp_path / "out")
    verdict = bundle.read_document("readiness.json")["verdict"]
    assert_printed(assert_message(verdict["cannot"], "readiness.single_design", run_count=2), findings_output)
    for code in (
        "registration.mirrored",
        "heaters.describe_layout",
        "readiness.record_defect_extents",
        "readiness.add_designs",
    ):
        assert_printed(assert_message(verdict["next"], code), next_steps_output)

    assert bundle.table("scores.csv") == []
    assert [bundle.read_json(f"registration/{case}.json")["training_valid"] for case in plant.rows] == [
        False,
        True,
    ]
    assert {row["heater_projection_valid"] for row in bundle.table("inputs/cases.csv")} == {"false"}
    assert set(np.load(bundle.directory / "display/a0.npz")["heater_upper"]) == {301, 302, 303}
    assert [row["error"] for row in bundle.table("model_checks.csv")] == ["", ""]
    assert json.loads(run_command("inspect", manifest, "--json").stdout) == {
        "kind": "manifest"
    } | bundle.read_json("readiness.json")


def test_with_no_labels_and_no_models_only_quality_is_measured(plant, tmp_path):
    plant.keep_cases("a0", "b0")
    sizes = {"mesh": {"type": "graph", "size": [400, 50]}}
    manifest = plant.write_manifest(targets={}, models={}, preprocessing=sizes, quality={"feature_mm": 35})
    bundle = run_and_verify(manifest, tmp_path / "out")
    rows = bundle.table("quality.csv")
    assert [(row["size"], row["design"], row["qualifies"]) for row in rows] == [
        ("400", "a", "true"),
        ("400", "b", "true"),
        ("50", "a", "false"),
        ("50", "b", "false"),
    ]
    assert all(float(row["forward_ms"]) > 0 and float(row["build_s"]) > 0 for row in rows)
    assert bundle.provenance["fits"] == []
    assert_printed(Message("readiness.no_targets"), (bundle.directory / "report.html").read_text())


def test_round_trip_score_increases_with_size(plant, tmp_path):
    plant.keep_cases("a0")
    manifest = plant.write_manifest(models={}, preprocessing={"mesh": {"type": "graph", "size": [30, 600]}})
    coarse, fine = run_and_verify(manifest, tmp_path / "out").table("quality.csv")
    assert float(coarse["round_trip_iou:defect"]) < 0.9 < float(fine["round_trip_iou:defect"])
    assert float(coarse["round_trip_ap:defect"]) < float(fine["round_trip_ap:defect"])
