import json
from dataclasses import replace

import meshio
import numpy as np
import pytest

from formrisk.bundle.bundle_writer import BundleWriter
from formrisk.bundle.output_directory import open_output_directory
from formrisk.core.labels import Output
from formrisk.core.message_storage import decode_document
from formrisk.core.messages import Message
from formrisk.inference.diagnostics.hotspots import compute_severity, find_hotspots
from formrisk.inference.diagnostics.trust import is_better_than
from formrisk.inference.export import prediction_sections
from formrisk.inference.export.prediction_export import write_predictions
from formrisk.report.sections.section import build_evidence_label
from tests.inference.output_files import read_arrays, read_rows
from tests.support import shapes
from tests.support.messages import assert_message, collect_codes, expect_error


def test_hotspots_are_patches_above_threshold_sorted_by_peak():
    design = shapes.build_shape_design("plate", 4000)
    grid, centres = design.grid, [(150, 50, 0), (50, 50, 0)]
    high, low = (
        np.exp(-(np.linalg.norm(grid.xyz - centre, axis=1) ** 2) / (2 * 15**2)) for centre in centres
    )
    field = compute_severity(Output("binary"), np.maximum(0.9 * high, 0.6 * low), None, grid.area)
    hotspots = find_hotspots(grid, design.surface.face_names, field, np.full(len(grid), ""), 0.3)
    assert len(hotspots) == 2
    for hotspot, centre, peak in zip(hotspots, centres, (0.9, 0.6), strict=True):
        assert (
            np.linalg.norm(np.subtract((hotspot.x_mm, hotspot.y_mm, hotspot.z_mm), centre)) < grid.spacing_mm
        )
        assert hotspot.peak == pytest.approx(peak, rel=0.01)
        assert hotspot.area_mm2 == pytest.approx(2 * np.pi * 15**2 * np.log(peak / 0.3), rel=0.06)
    assert find_hotspots(grid, design.surface.face_names, field, np.full(len(grid), ""), 0.95) == []


def test_predict_command_writes_files_readable_by_meshio(run_cli, training_plant, bundle, tmp_path):
    output_directory = tmp_path / "out"
    input_arguments = (
        "--process",
        training_plant.get_sheet_path("a0"),
        "--inputs",
        training_plant.directory / "wall.csv",
    )
    exit_code, output = run_cli(
        "predict",
        bundle.directory,
        "--cad",
        training_plant.get_cad_path("a"),
        *input_arguments,
        "--out",
        output_directory,
        "--jobs",
        1,
    )
    assert exit_code == 0, output
    warnings = [
        Message("trust.evidence", evidence=build_evidence_label(["weak"], bundle.index["task"])),
        Message("trust.training_design", design="a"),
    ]
    assert all(str(text) in output for text in (*warnings, "Held-out scores"))
    document = json.loads((output_directory / "trust.json").read_text("utf-8"))
    assert set(map(str, warnings)) <= set(document["warnings"])
    assert set(warnings) <= set(decode_document(document)["warnings"])
    saved = read_arrays(output_directory / "prediction.npz")
    vtu, ply = (meshio.read(output_directory / f"prediction.{suffix}") for suffix in ("vtu", "ply"))
    for mesh, name in ((vtu, "defect-r20"), (ply, "scalar_defect_r20")):
        np.testing.assert_allclose(mesh.points, saved["xyz"], atol=1e-4)
        assert np.array_equal(mesh.cells_dict["triangle"], bundle.grid("a")["faces"])
        assert np.array_equal(mesh.point_data[name].ravel(), saved["defect-r20"])
    top_hotspot, peak = read_rows(output_directory / "hotspots.csv")[0], saved["defect-r20"].argmax()
    assert np.uint8(ply.point_data["green"][peak]) > np.median(ply.point_data["green"].astype(np.uint8))
    assert float(top_hotspot["peak_risk"]) == saved["defect-r20"][peak]
    assert (
        np.linalg.norm([float(top_hotspot[f"{axis}_mm"]) for axis in "xyz"] - np.array([105, 30, -40])) < 30
    )
    scores = document["basis"]["held_out_scores"]
    summary = {
        (row["split"], row["target"], row["metric"]): row["mean"]
        for row in bundle.table("summary.csv")
        if row["experiment"] == "default-120-all-r20"
    }
    assert float(summary["shifts", "wall", "mae"]) in [score["mean"] for score in scores]


def test_two_revisions_and_two_recipes_are_compared_with_the_first(training_plant, build_predictor, tmp_path):
    predictor = build_predictor()
    predictions = predictor.predict(
        predictor.build_scenarios(
            [training_plant.get_cad_path("a"), training_plant.get_cad_path("b")],
            [training_plant.get_sheet_path("a0"), training_plant.get_sheet_path("a3")],
        )
    )
    write_predictions(BundleWriter(tmp_path), predictions)
    rows = {row["scenario"]: row for row in read_rows(tmp_path / "summary.csv")}
    assert list(rows) == ["a with a0", "a with a3", "b with a0", "b with a3"]
    assert float(rows["a with a3"]["expected_area_percent_change"]) < -0.5
    recipe, revision = (
        read_arrays(tmp_path / rows[name]["folder"] / "prediction.npz") for name in ("a with a3", "b with a0")
    )
    assert np.array_equal(
        recipe["defect-r20_change"], predictions[1]["defect-r20"] - predictions[0]["defect-r20"]
    )
    assert np.abs(revision["defect-r20_change"]).mean() < np.abs(recipe["defect-r20_change"]).mean()


@pytest.mark.parametrize(
    ("output", "column"),
    [
        (Output("continuous", "°C", times=(0.0, 2.5)), " 2.5s"),
        (Output("continuous", "mm", components=("x", "y", "z")), ""),
        (Output("continuous", "mm", times=(0.0, 2.5), components=("x", "y", "z")), " 2.5s"),
        (Output("categorical", classes=("flat", "홈")), " 홈"),
    ],
)
def test_exports_every_output_shape_and_escapes_names(predict_case, tmp_path, output, column):
    name, baseline = '</script><a b="c">&', predict_case()
    values = np.random.default_rng(0).random((len(baseline.grid), *output.predicted_axes), np.float32)
    field = compute_severity(output, values, values, baseline.grid.area)
    assert field.severity.shape == field.display_values.shape == field.std.shape == (len(values),)
    trust = replace(baseline.trust, basis=replace(baseline.trust.basis, target=name))
    modified = replace(
        baseline, outputs={name: output}, values={name: values}, spread={name: values}, trust=trust
    )
    write_predictions(BundleWriter(tmp_path), [modified, replace(modified, name="other")])
    actual = meshio.read(tmp_path / "other" / "prediction.vtu").point_data[name + column]
    assert np.array_equal(actual.squeeze(), values[:, 1] if column else values)
    assert len(meshio.read(tmp_path / "other" / "prediction.ply").points) == len(values)
    assert name not in (tmp_path / "prediction.html").read_text("utf-8")


def test_output_directory_preserves_user_files(tmp_path):
    output_directory, bundle = tmp_path / "out", tmp_path / "bundle"

    def write_output(text, overwrite=False, directory=output_directory):
        with open_output_directory(directory, bundle, overwrite) as writer:
            writer.write_text("a/trust.json", text or 1 / 0)

    with pytest.raises(ZeroDivisionError):
        write_output("")
    assert not output_directory.exists()
    (output_directory / "empty").mkdir(parents=True)
    write_output("first")
    assert (output_directory / "empty").is_dir()
    with expect_error("predict.output_exists", path=output_directory):
        write_output("second")
    with pytest.raises(ZeroDivisionError):
        write_output("", overwrite=True)
    assert (output_directory / "a/trust.json").read_text() == "first"
    write_output("second", overwrite=True)
    (output_directory / "a/trust.json").write_text("my remarks")
    with expect_error("predict.output_modified", path=output_directory / "a/trust.json"):
        write_output("third", overwrite=True)
    with expect_error("predict.output_not_empty", path=tmp_path):
        write_output("third", overwrite=True, directory=tmp_path)
    with expect_error("predict.output_inside_bundle", path=bundle / "new"):
        write_output("third", directory=bundle / "new")
    assert (output_directory / "a/trust.json").read_text() == "my remarks"


@pytest.mark.parametrize(
    ("higher", "by_case", "by_design", "expected"),
    [
        ("true", "0.6", "0.6", True),
        ("true", "0.6", "0.4", False),
        ("true", "0.5", "0.5", False),
        ("false", "0.6", "0.4", False),
        ("false", "0.4", "0.4", True),
        ("false", "", "", None),
    ],
)
def test_is_better_than_requires_both_means(higher, by_case, by_design, expected):
    row = {"higher_is_better": higher, "mean": by_case, "unit_mean": by_design}
    assert is_better_than(row, {"mean": "0.5", "unit_mean": "0.5"}) is expected
    assert is_better_than(row, {}) is None


def test_prediction_warns_about_poor_missing_or_incomplete_scores(predict_case):
    prediction = predict_case()
    basis = prediction.trust.basis

    def collect_messages(*scores):
        modified = replace(
            prediction, trust=replace(prediction.trust, basis=replace(basis, held_out_scores=scores))
        )
        lines = [
            line
            for section in prediction_sections.build_prediction_sections([modified], 8)
            for line in section.lines
        ]
        return [*prediction_sections.collect_warnings([modified]), *lines]

    better_score = replace(basis.primary_scores[0], beats_constant=True)
    worse_score = replace(better_score, beats_constant=False)
    assert_message(
        collect_messages(worse_score, better_score),
        "trust.not_better_than_constant",
        split=worse_score.split,
        metric=worse_score.metric,
    )
    assert "trust.not_better_than_constant" not in collect_codes(collect_messages(better_score, worse_score))
    assert_message(collect_messages(), "trust.no_held_out_score", target=basis.target)
    messages = collect_messages(replace(better_score, cases_without_fit=2, excluded_ng=1))
    assert_message(messages, "trust.cases_without_fit", case_count=2)
    assert_message(messages, "trust.excluded_ng_cases", case_count=1)
