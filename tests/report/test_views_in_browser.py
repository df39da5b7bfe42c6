"""Browser tests of the 3-D views, and of the scores that the page computes from per-node values."""

import numpy as np
import pytest
from sklearn.metrics import jaccard_score

from formrisk.report.html.viewer import ViewField, ViewMarker, ViewPart, render_view
from formrisk.report.sections.section import Section
from tests.report.hostile_names import CASE, CONDITION, DESIGN, TITLE
from tests.report.page_driver import PageDriver

TREES = "trees-100-all"
INPUT, TARGET, OUTPUT, COMPARISON = (f"#case-first figure:nth-child({n})" for n in (1, 2, 3, 4))
COLOURS = "gd.data[0].vertexcolor"
EYE = "Object.values(gd._fullLayout.scene.camera.eye)"


def read_saved_scores(bundle, experiment, case, target="defect"):
    key = (experiment, case, target)
    rows = [
        row for row in bundle.table("scores.csv") if (row["experiment"], row["case"], row["target"]) == key
    ]
    return {row["metric"]: float(row["value"]) if row["value"] else None for row in rows}


def parse_leading_number(text):
    return float(text.split()[0])


def test_clicking_case_link_opens_case_page(report_driver):
    report_driver.set_url_state(page="cases", experiment=TREES)
    report_driver.click("#eligible tbody a")
    assert report_driver.page.input_value("#case select[name=case]") == CASE
    assert report_driver.page.inner_text("#case-first h3") == TREES


@pytest.mark.parametrize(
    ("experiment", "case"), [(TREES, CASE), (TREES, "a3"), ("prior", CASE), ("pixels-12-all", "b1")]
)
def test_recomputed_scores_match_scores_csv(report_driver, bundle, experiment, case):
    report_driver.set_url_state(page="case", experiment=experiment, case=case)
    expected = read_saved_scores(bundle, experiment, case)
    assert {
        metric: report_driver.get_computed_metric(metric) for metric in ("bce", "ap", "iou")
    } == pytest.approx(expected, abs=1e-6)
    assert report_driver.page.inner_text("#measure-binary").count("equals the saved score") == 3
    if experiment == "prior":
        assert "1 step (1 tied)" in report_driver.page.inner_text("#measure-ap")


def test_cutoff_slider_changes_only_labels_and_iou(report_driver, bundle):
    report_driver.set_url_state(page="case", experiment=TREES, case=CASE)
    before = [
        report_driver.get_computed_metric("bce"),
        report_driver.get_computed_metric("ap"),
        report_driver.page.inner_text("#case-first .model-line"),
    ]
    iou, labels = report_driver.get_computed_metric("iou"), report_driver.evaluate_plot(COMPARISON, COLOURS)
    report_driver.page.locator("#case-tools input[name=cutoff]").fill("0.015")
    report_driver.wait_until_idle()
    targets, risk = bundle.targets(CASE), bundle.prediction("new_design", TREES, CASE)["defect"]
    mask, is_defect, is_predicted = targets["defect_mask"], targets["defect"] >= 0.5, risk >= 0.015
    assert (
        report_driver.get_computed_metric("iou")
        == pytest.approx(jaccard_score(is_defect[mask], is_predicted[mask]), abs=1e-9)
        != iou
    )
    green, purple, orange, blue, grey = "#007a55", "#4f1a7f", "#f59b14", "#92c5f5", "#8b8885"
    expected = np.select(
        [~mask, is_defect & is_predicted, is_predicted, is_defect], [grey, green, purple, orange], blue
    ).tolist()
    assert report_driver.evaluate_plot(COMPARISON, COLOURS) == expected != labels
    assert (
        report_driver.evaluate_plot(TARGET, COLOURS)
        == np.select([~mask, is_defect], [grey, "#d3301f"], blue).tolist()
    )
    after = [
        report_driver.get_computed_metric("bce"),
        report_driver.get_computed_metric("ap"),
        report_driver.page.inner_text("#case-first .model-line"),
    ]
    assert after == before


def test_clicking_part_selects_node(report_driver, bundle):
    report_driver.set_url_state(
        page="case", experiment=TREES, case=CASE, camera="0_-0.002_2_0_0_0", channel="x"
    )
    report_driver.click(f"{OUTPUT} .stage")
    report_driver.page.wait_for_selector("#case-node dt")
    node = int(report_driver.page.input_value("#case-tools input[name=node]"))
    node_details = report_driver.get_definitions("#case-node")
    xyz = bundle.grid(DESIGN)["xyz"][node]
    assert np.linalg.norm(xyz[:2] - (100, 60)) < 15, "the top view is centred on the tray"
    assert node_details[f"node {node}, in the CAD frame"] == f"{xyz[0]:.1f}, {xyz[1]:.1f}, {xyz[2]:.1f} mm"
    risk = bundle.prediction("new_design", TREES, CASE)["defect"][node]
    is_defect = bundle.targets(CASE)["defect"][node]
    assert parse_leading_number(node_details["probability"]) == pytest.approx(risk, rel=1e-3)
    assert parse_leading_number(node_details["BCE"]) == pytest.approx(
        -np.log(risk if is_defect else 1 - risk), rel=1e-3
    )
    assert parse_leading_number(node_details["input x"]) == pytest.approx(xyz[0], abs=25)
    assert report_driver.evaluate_plot(TARGET, "gd.layout.scene.annotations[0].x") == pytest.approx(
        xyz[0], abs=1e-3
    )


def test_posed_part_and_input_use_same_frame(report_driver, bundle):
    report_driver.set_url_state(page="case", experiment=TREES, case="b1", channel="x", node=7)
    _, y, _ = bundle.grid("b")["xyz"][7]
    assert report_driver.evaluate_plot(TARGET, "gd.data[0].x[7]") == pytest.approx(500 - y, abs=1e-3)
    assert parse_leading_number(report_driver.get_definitions("#case-node")["input x"]) == pytest.approx(
        500 - y, abs=25
    )


def test_drag_and_keys_move_all_cameras_without_selecting(report_driver):
    report_driver.set_url_state(page="case", experiment=TREES, case=CASE)
    initial_eye = report_driver.evaluate_plot(OUTPUT, EYE)
    box = report_driver.page.locator(f"{TARGET} .stage").bounding_box()
    mouse, x, y = report_driver.page.mouse, box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    mouse.move(x, y)
    mouse.down()
    report_driver.repeat_until(
        lambda attempt: mouse.move(x + 20 + 2 * attempt, y, steps=2),
        until=lambda: report_driver.evaluate_plot(OUTPUT, EYE) != pytest.approx(initial_eye, abs=0.02),
    )
    mouse.up()
    report_driver.page.wait_for_url("**/*camera=*")
    dragged_eye = report_driver.evaluate_plot(TARGET, EYE)
    assert report_driver.evaluate_plot(OUTPUT, EYE) == pytest.approx(dragged_eye, abs=2e-3) != initial_eye
    assert report_driver.evaluate_plot(INPUT, EYE) == pytest.approx(dragged_eye, abs=2e-3)
    report_driver.page.keyboard.press("+")
    assert report_driver.evaluate_plot(COMPARISON, EYE) == pytest.approx(
        0.85 * np.array(dragged_eye), abs=1e-2
    )
    assert report_driver.get_definitions("#case-node") == {}


def test_wheel_zooms_only_when_view_has_focus(report_driver):
    report_driver.set_url_state(page="case", experiment=TREES, case=CASE)
    stage = report_driver.page.locator(f"{OUTPUT} .stage")
    report_driver.page.evaluate("document.activeElement.blur(); scrollTo(0, 0)")
    stage.hover()
    report_driver.page.mouse.wheel(0, 40)
    report_driver.page.wait_for_function("() => scrollY > 0")
    initial_distance = np.linalg.norm(report_driver.evaluate_plot(TARGET, EYE))
    stage.focus()
    report_driver.repeat_until(
        lambda _: report_driver.page.mouse.wheel(0, -120),
        until=lambda: np.linalg.norm(report_driver.evaluate_plot(TARGET, EYE)) < 0.99 * initial_distance,
    )
    report_driver.page.wait_for_url("**/*camera=*")
    assert np.linalg.norm(report_driver.evaluate_plot(TARGET, EYE)) < initial_distance


def test_channel_select_lists_only_model_inputs(report_driver):
    report_driver.set_url_state(page="case", experiment="trees-100-xyz", case=CASE)
    assert [name for name in report_driver.get_options("channel") if "picture" not in name] == ["x", "y", "z"]
    assert {row[3] for row in report_driver.get_rows("#case-process")} == {
        "no: masked",
        "no: measured after forming",
    }
    report_driver.set_url_state(page="case", experiment="prior", case=CASE)
    assert "has no geometry input" in report_driver.page.inner_text(INPUT)


def test_missing_and_imputed_process_values_are_marked(report_driver):
    report_driver.set_url_state(page="case", experiment=TREES, case=CASE)
    rows = {row[0]: row[1:] for row in report_driver.get_rows("#case-process")}
    assert rows["dwell"][0] == "missing"
    assert rows[CONDITION] == ["0", "0", "yes"]
    assert rows["final weight"][2] == "no: measured after forming"
    assert [text.split()[1] for text in report_driver.page.locator(".zone").all_inner_texts()] == [
        "301",
        "302*",
        "303",
        "304",
    ]


def test_time_series_target_shows_values_and_errors_per_time_step(report_driver, bundle):
    targets, prediction = bundle.targets(CASE), bundle.prediction("new_design", TREES, CASE)["heat"]
    node = int(np.flatnonzero(targets["heat_mask"])[-1])
    report_driver.set_url_state(page="case", target="heat", experiment=TREES, case=CASE, node=node)
    assert report_driver.get_computed_metric("mae") == pytest.approx(
        read_saved_scores(bundle, TREES, CASE, "heat")["mae"], abs=1e-6
    )
    for time in (1, 0):
        report_driver.select_options(time=str(time))
        node_details = report_driver.get_definitions("#case-node")
        assert node_details["target"].endswith("°C")
        assert parse_leading_number(node_details["target"]) == pytest.approx(
            targets["heat"][node, time], rel=1e-3
        )
        error = prediction[node, time] - targets["heat"][node, time]
        assert parse_leading_number(node_details["error (prediction − target)"]) == pytest.approx(
            error, rel=1e-3
        )


def test_categorical_target_compares_two_models(report_driver, bundle):
    targets, classes = bundle.targets(CASE), bundle.index["targets"]["feature"]["classes"]
    node = int(np.flatnonzero(targets["feature_mask"])[0])
    report_driver.set_url_state(
        page="case", target="feature", experiment="pixels-12-all", versus="voxels-8-all", case=CASE, node=node
    )
    assert report_driver.get_definitions("#case-node")["target"] == classes[targets["feature"][node]]
    counts = {row[0]: int(row[1]) for row in report_driver.get_rows("#measure-classes")}
    assert counts == dict(zip(classes, np.bincount(targets["feature"][targets["feature_mask"]]), strict=True))
    assert report_driver.page.is_visible(f"{INPUT} canvas.canvas-view")
    first, second = (
        bundle.prediction("new_design", experiment, CASE)["feature"].argmax(1)
        for experiment in ("pixels-12-all", "voxels-8-all")
    )
    differing = (
        np.array(report_driver.evaluate_plot("#case-second figure:nth-child(2)", COLOURS)) == "#4f1a7f"
    )
    np.testing.assert_array_equal(differing, first != second)


def test_residuals_and_coarse_surfaces_match_bundle(report_driver, bundle):
    observed = bundle.read_arrays(f"observed/{bundle.get_path_id('cases', CASE)}.npz")
    node = int(np.flatnonzero(observed["seen"])[0])
    report_driver.set_url_state(page="data", node=node)
    assert parse_leading_number(report_driver.get_definitions("#residuals")["residual"]) == pytest.approx(
        observed["deviation_mm"][node], rel=1e-2
    )
    report_driver.set_url_state(page="representations", design="b")
    assert [row[0] for row in report_driver.get_rows("#dense-to-coarse")] == [
        "mesh 100",
        "views 12",
        "cells 8",
    ]
    assert report_driver.evaluate_plot("#coarse figure:nth-child(2)", "gd.data[0].x.length") == 100


def test_printing_shows_all_pages_and_restores_layout(report_driver):
    report_driver.set_url_state(page="summary")
    visible_page_count = "[...document.querySelectorAll('.page:not([hidden])')].length"
    report_driver.page.evaluate(
        f"() => {{ window.print = () => {{ window.printed = {visible_page_count}; }}; }}"
    )
    report_driver.click("#print")
    assert (
        report_driver.page.wait_for_function("() => window.printed").json_value()
        == report_driver.page.locator("nav a").count()
    )
    report_driver.page.evaluate("dispatchEvent(new Event('afterprint'))")
    report_driver.wait_until_idle()
    assert report_driver.page.evaluate(visible_page_count) == 1


def test_canvas_fallback_rotates_and_selects_without_webgl(browser, bundle):
    no_webgl = """const getContext = HTMLCanvasElement.prototype.getContext;
    HTMLCanvasElement.prototype.getContext = function (kind) {
      return kind === "2d" ? getContext.call(this, kind) : null;
    };"""
    with PageDriver(browser, bundle.directory / "report.html", no_webgl, page="case", case=CASE) as driver:
        canvas = driver.page.locator(f"{TARGET} canvas.canvas-view")
        before = canvas.evaluate("(canvas) => canvas.toDataURL()")
        driver.click("button:text('Top')")
        assert canvas.evaluate("(canvas) => canvas.toDataURL()") != before
        driver.click(f"{TARGET} .stage")
        node = int(driver.page.input_value("#case-tools input[name=node]"))
        assert np.linalg.norm(bundle.grid(DESIGN)["xyz"][node, :2] - (100, 60)) < 15
        assert driver.pop_errors() == []


def test_two_part_view_shares_colour_scale(browser, tmp_path):
    xyz, faces = np.array([[0, 0, 0], [90, 0, 0], [0, 90, 0]]), np.array([[0, 1, 2]])
    parts = [
        ViewPart(
            DESIGN, xyz, faces, [ViewField(CASE, np.array([0, 5, 10]), "mm")], [ViewMarker(DESIGN, xyz[1])]
        ),
        ViewPart(
            "b",
            xyz,
            faces,
            [ViewField(CASE, np.array([10, 20, 30]), "mm", valid=np.array([True, True, False]))],
        ),
    ]
    page = render_view(TITLE, parts, warnings=[CASE], sections=[Section(DESIGN, ["name"], [[CASE]])])
    (tmp_path / "view.html").write_text(page, encoding="utf-8")
    with PageDriver(browser, tmp_path / "view.html", node=1) as driver:
        first, second = (driver.evaluate_plot(f"figure:nth-child({n})", COLOURS) for n in (1, 2))
        assert first[2] == second[0] != second[1]
        assert second[2] == "#8b8885"
        assert list(driver.get_definitions("#view-node").values()) == ["90.0, 0.0, 0.0 mm", "5 mm", "20 mm"]
        assert DESIGN in driver.page.text_content("figure")
        assert (driver.page.inner_text(".banner"), driver.get_rows("main")) == (CASE, [[CASE]])
        assert driver.pop_errors() == []
