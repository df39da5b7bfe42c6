import getpass
import html
import json
import os
import shutil
import subprocess
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.metrics import average_precision_score

import formrisk
from formrisk.core.file_hashes import file_sha256
from formrisk.core.messages import Message, get_code
from tests.pipeline.output_assertions import assert_printed
from tests.support.bundles import run_and_verify, run_command
from tests.support.messages import assert_message
from tests.support.plant import BASELINE_ONLY, GNN_EXPERIMENT

SCHEMAS_DIRECTORY = Path(__file__).parents[2] / "schemas"


def read_summary_row(bundle, experiment, metric, target="defect"):
    rows = pd.read_csv(bundle.directory / "summary.csv").query("region.isna()")
    return rows.set_index(["experiment", "metric", "target"]).loc[experiment, metric, target]


def test_summary_counts_valid_and_undefined_scores(baseline_bundle):
    counts = {
        metric: read_summary_row(baseline_bundle, "prior", metric)[["valid", "undefined"]].tolist()
        for metric in ("bce", "ap", "iou")
    }
    assert counts == {"bce": [11, 0], "ap": [6, 5], "iou": [6, 5]}
    prior = read_summary_row(baseline_bundle, "prior", "ap")
    assert prior["mean"] == pytest.approx(prior["prevalence"])
    assert read_summary_row(baseline_bundle, GNN_EXPERIMENT, "ap")["mean"] > 5 * prior["mean"]


def test_scores_match_recomputation_from_saved_arrays(baseline_bundle):
    scores = pd.read_csv(baseline_bundle.directory / "scores.csv")
    assert ",".join(scores.columns).startswith(
        "split,fold,experiment,model,size,mask,seed,dataset,case,design,status,target,region,metric,value"
    )
    rows = scores.query("model == 'gnn' and target == 'defect' and metric == 'ap'")
    assert len(rows) == 11
    for row in rows.itertuples():
        labels = np.load(baseline_bundle.directory / f"targets/{row.case}.npz")
        prediction_path = (
            baseline_bundle.directory / f"predictions/new_design/{GNN_EXPERIMENT}/0/{row.case}.npz"
        )
        risk = np.load(prediction_path)["defect"]
        mask = labels["defect_mask"]
        assert len(risk) == len(baseline_bundle.grid(row.design)["xyz"])
        expected = (
            average_precision_score(labels["defect"][mask], risk[mask]) if row.status == "NG" else np.nan
        )
        assert row.value == pytest.approx(expected, nan_ok=True)


def test_bundle_has_complete_checksums_and_no_local_paths(baseline_bundle):
    files = [path for path in baseline_bundle.directory.rglob("*") if path.is_file()]
    checksums = dict(
        line.split("  ")[::-1] for line in (baseline_bundle.directory / "SHA256SUMS").read_text().splitlines()
    )
    assert checksums == {
        path.relative_to(baseline_bundle.directory).as_posix(): file_sha256(path)
        for path in files
        if path.name != "SHA256SUMS"
    }
    if shutil.which("sha256sum"):
        subprocess.run(
            ["sha256sum", "-c", "--quiet", "SHA256SUMS"], cwd=baseline_bundle.directory, check=True
        )
    for path in files:
        for local_path in (
            str(baseline_bundle.directory.parent),
            os.environ["FORMRISK_CACHE"],
            f"/{getpass.getuser()}/",
        ):
            assert local_path.encode() not in path.read_bytes(), path


@pytest.mark.parametrize("name", ["provenance", "index"])
def test_documents_validate_against_the_shipped_schemas(baseline_bundle, name):
    shipped_schema = json.loads((SCHEMAS_DIRECTORY / f"{name}.schema.json").read_text())
    assert shipped_schema == formrisk.schema(name), (
        f"run: formrisk schema {name} > schemas/{name}.schema.json"
    )
    jsonschema.validate(baseline_bundle.read_json(f"{name}.json"), shipped_schema)


def test_provenance_records_inputs_code_and_folds(baseline_bundle):
    provenance, plant_directory = baseline_bundle.provenance, baseline_bundle.directory.parent / "plant"
    assert {file["path"]: file["sha256"] for file in provenance["inputs"]} == {
        path.name: file_sha256(path) for path in plant_directory.iterdir()
    }
    assert {"meshgraphnet", "graph", "annotations", "table"} <= {
        plugin["name"] for plugin in provenance["plugins"]
    }
    assert provenance["libraries"]["numpy"] == np.__version__
    assert provenance["folds"][2] == {
        "split": "new_design",
        "fold": "c",
        "train": [f"{design}{run}" for design in "ab" for run in range(4)],
        "test": ["c0", "c1", "c2"],
    }


def test_rerun_from_another_directory_is_fully_cached(baseline_bundle, plant, tmp_path):
    rerun = run_and_verify(plant.write_manifest(), tmp_path / "rerun")
    gnn_fits = [fit for fit in baseline_bundle.provenance["fits"] if fit["experiment"] == GNN_EXPERIMENT]
    assert [fit["cached"] for fit in gnn_fits] == [False] * 3
    assert all(stage["cached"] == stage["jobs"] for stage in rerun.provenance["timings"])
    assert rerun.table("scores.csv") == baseline_bundle.table("scores.csv")


def test_resolved_manifest_reuses_all_cached_fits(baseline_bundle, plant, tmp_path):
    shutil.copy(baseline_bundle.directory / "manifest.yaml", plant.write_manifest())
    rerun = run_and_verify(plant.directory / "manifest.yaml", tmp_path / "rerun")
    assert all(fit["cached"] for fit in rerun.provenance["fits"])


def test_results_are_byte_identical_with_an_empty_cache_and_one_worker(baseline_bundle, plant, tmp_path):
    plant.rows = dict(reversed(plant.rows.items()))
    environment = os.environ | {"FORMRISK_CACHE": str(tmp_path / "empty")}
    result = run_command(
        "run", plant.write_manifest(), "--out", tmp_path / "rerun", "--jobs", 1, env=environment
    )
    assert result.returncode == 0, result.stderr
    assert "Trained 6 of 6 fits" in result.stdout
    result_paths = [
        path
        for directory in ("predictions", "weights", "grids", "targets")
        for path in (baseline_bundle.directory / directory).rglob("*.*")
    ]
    assert len(result_paths) == 22 + 6 + 3 + 11
    for path in [*result_paths, baseline_bundle.directory / "scores.csv"]:
        assert (
            path.read_bytes()
            == (tmp_path / "rerun" / path.relative_to(baseline_bundle.directory)).read_bytes()
        ), path


def read_weights_bytes(bundle, fold):
    return (bundle.directory / f"weights/new_design/{GNN_EXPERIMENT}/0/{fold}.safetensors").read_bytes()


def test_held_out_design_does_not_affect_fold_weights(baseline_bundle, plant, tmp_path):
    for case in ("a0", "a1", "a2"):
        plant.set_defect(case, None)
    plant.set_defect("a3", (150, 90, -40))
    defects = plant.directory / "a3-defects.csv"
    defects.write_text(defects.read_text().replace("thinning", "a unique type"))
    for run in range(4):
        plant.process[f"a{run}"] = {name: 1000 * value for name, value in plant.process[f"a{run}"].items()}
        plant.process[f"a{run}"]["only here"] = run
    changed = run_and_verify(plant.write_manifest(), tmp_path / "changed")
    assert not any(fit["cached"] for fit in changed.provenance["fits"])
    assert read_weights_bytes(changed, "a") == read_weights_bytes(baseline_bundle, "a")
    assert "scaler/process/mean" in safetensors.numpy.load(read_weights_bytes(changed, "a"))
    assert read_weights_bytes(changed, "b") != read_weights_bytes(baseline_bundle, "b")


def test_post_process_channel_does_not_affect_fits(baseline_bundle, plant, tmp_path):
    for values in plant.process.values():
        values["final weight"] *= -3
    changed = run_and_verify(plant.write_manifest(), tmp_path / "changed")
    assert all(fit["cached"] for fit in changed.provenance["fits"])
    timing = {
        channel["name"]: (channel["timing"], channel["reaches_models"])
        for channel in changed.index["channels"]
    }
    assert (timing["final weight"], timing["oven"]) == (("post_process", False), ("pre_process", True))


def test_inspection_task_uses_post_process_channels_and_is_reported(plant, tmp_path):
    manifest = plant.write_manifest(
        task="inspection", preprocessing={}, models={"net": {"type": "mlp", "width": 8}}
    )
    result = run_command("run", manifest, "--out", tmp_path / "out")
    bundle = formrisk.open_bundle(tmp_path / "out")
    with safetensors.safe_open(bundle.directory / bundle.provenance["fits"][0]["weights"], "numpy") as file:
        assert ["final weight", None] in json.loads(file.metadata()["formrisk"])["inputs"]["process"]
    assert "INSPECTION" in result.stdout
    assert "INSPECTION" in (bundle.directory / "report.html").read_text()
    assert {row["task"] for row in bundle.table("scores.csv")} == {"inspection"}


def test_failed_fit_is_recorded_and_other_fits_complete(plant, tmp_path):
    diverging_model = {"type": "mlp", "width": 8, "training": {"learning_rate": 1e30}}
    manifest = plant.write_manifest(
        preprocessing={}, models={"prior": {"type": "constant"}, "diverging": diverging_model}
    )
    result = run_command("run", manifest, "--out", tmp_path / "out")
    assert result.returncode == 1
    bundle = formrisk.open_bundle(tmp_path / "out")
    reasons = [fit["reason"] for fit in bundle.fits if fit["experiment"] == "diverging"]
    assert_printed(assert_message(reasons, "training.loss_diverged"), result.stdout)
    assert read_summary_row(bundle, "prior", "ap")["valid"] == 6
    assert read_summary_row(bundle, "diverging", "ap")[["valid", "unpredicted"]].tolist() == [0, 11]
    rows = [row for row in bundle.read_rows("scores.csv") if row["model"] == "diverging"]
    assert {(row["value"], get_code(row["note"])) for row in rows} == {("", "evaluation.fit_failed")}


def test_a_fold_with_no_positives_is_skipped_and_counted(plant, tmp_path):
    plant.keep_cases("a0", "a1", "a3", "c0")
    result = run_command("run", plant.write_manifest(**BASELINE_ONLY), "--out", tmp_path / "out")
    assert result.returncode == 0
    assert_printed(Message("training.no_positives", output="defect"), result.stdout)
    row = read_summary_row(formrisk.open_bundle(tmp_path / "out"), "prior", "ap")
    assert np.isnan(row["mean"])
    assert row[["valid", "undefined", "unpredicted"]].tolist() == [0, 1, 3]


def test_summary_counts_excluded_cases(plant, tmp_path):
    plant.rows["a0"]["annotations"] = ""
    plant.write_scan("a3", mirrored=True)
    bundle = run_and_verify(plant.write_manifest(**BASELINE_ONLY), tmp_path / "out")
    assert read_summary_row(bundle, "prior", "bce")[["valid", "excluded_ng", "excluded_ok"]].tolist() == [
        9,
        1,
        1,
    ]
    assert [(exclusion["case"], exclusion["status"]) for exclusion in bundle.provenance["exclusions"]] == [
        ("a0", "NG"),
        ("a3", "OK"),
    ]
    reason = assert_message(bundle.read_provenance()["exclusions"][1], "registration.mirrored")
    assert_printed(reason, html.unescape((bundle.directory / "report.html").read_text()))


def test_run_supports_target_variants_seeds_and_regions(plant, tmp_path):
    manifest = plant.write_manifest(
        **BASELINE_ONLY,
        targets={"defect": {"type": "annotations", "frame": "cad", "radius_mm": [15, 25]}},
        training={"seeds": [0, 7]},
        regions={"left": {"min": [-1, -1, -50], "max": [40, 130, 1]}},
    )
    bundle = run_and_verify(manifest, tmp_path / "out")
    small, large = (
        read_summary_row(bundle, f"prior-r{radius}", "ap", f"defect-r{radius}") for radius in (15, 25)
    )
    assert small["valid"] == large["valid"] == 6
    assert large["prevalence"] > 1.5 * small["prevalence"]
    assert {row["variant"] for row in bundle.table("summary.csv")} == {"defect-r15", "defect-r25"}
    assert "defect-r25" not in bundle.prediction("new_design", "prior-r15", "a0", seed=7)
    assert {
        row["value"]
        for row in bundle.table("scores.csv")
        if row["region"] == "left" and row["metric"] == "ap"
    } == {""}


def test_special_characters_in_names_are_escaped(plant, tmp_path):
    names = {
        "a0": "../x",
        "a1": "=1+1",
        "a2": "<script>",
        "b0": "[bold]Run",
        "b1": "[bold]run",
    }
    for case, name in names.items():
        plant.rows[case]["case"] = name
    manifest = plant.write_manifest(**BASELINE_ONLY, name="\x1b[2J")
    bundle = run_and_verify(manifest, tmp_path / "out")
    assert len({path.name.casefold() for path in (bundle.directory / "targets").iterdir()}) == 11
    assert all(bundle.targets(name)["defect"].any() for name in names.values())
    assert ",'=1+1," in (bundle.directory / "scores.csv").read_text()
    assert "<script>" not in (bundle.directory / "report.html").read_text()
    printed = run_command("inspect", manifest).stdout + run_command("validate", manifest).stdout
    assert "\\x1b[2J" in printed
    assert "[bold]Run" in printed
    assert "\x1b" not in printed
