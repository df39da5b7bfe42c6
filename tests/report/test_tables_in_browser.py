"""Browser tests of the report pages that have no 3-D view."""

import json

import numpy as np

import formrisk
from formrisk.bundle.bundle_writer import BundleWriter
from formrisk.report.html.report_page import render_report_files
from formrisk.report.sections.section import format_number
from tests.report.hostile_names import CASE, DESIGN, TITLE
from tests.report.page_driver import PageDriver


def read_mean_scores(bundle, metric, target="defect"):
    rows = [row for row in bundle.table("summary.csv") if (row["target"], row["metric"]) == (target, metric)]
    return {row["experiment"]: float(row["mean"]) for row in rows if row["mean"]}


def get_experiment_names(rows):
    return [row[0].splitlines()[0] for row in rows]


def test_summary_and_case_tables_decode_no_case_data(browser, bundle):
    with PageDriver(browser, bundle.directory / "report.html") as driver:
        assert driver.page.inner_text("h1") == TITLE
        text = driver.page.inner_text("#summary")
        assert f"highest mean AP is {format_number(max(read_mean_scores(bundle, 'ap').values()))}" in text
        assert "not ground truth" in text
        assert CASE in text
        assert driver.page.evaluate("window.Plotly") is None
        driver.click("nav a[data-page=cases]")
        assert len(driver.get_rows("#eligible")) == 6
        assert driver.page.evaluate("decodings") == 0
        assert (driver.requested_files, driver.pop_errors()) == (["report.html"], [])


def test_score_table_shows_means_tensor_shapes_and_failures(report_driver, bundle):
    report_driver.set_url_state(page="scores")
    table_rows = report_driver.get_rows("#score-table")
    rows = dict(zip(get_experiment_names(table_rows), table_rows, strict=True))
    assert list(rows) == list(bundle.index["experiments"])
    for name, mean in read_mean_scores(bundle, "bce").items():
        assert rows[name][2].splitlines()[0] == format_number(mean)
    assert rows["trees-100-all"][3].endswith("4/6"), "AP is undefined on the two OK cases"
    assert "100 × 6" in rows["trees-100-xyz"][1]
    assert "6 × 12 × 12 × 34" in rows["pixels-12-all"][1]
    assert "failed" in rows["wild"][0]
    assert rows["wild"][2].startswith("–")


def test_best_means_are_bold_including_ties(report_driver, bundle):
    report_driver.set_url_state(page="scores", target="feature")
    name_script = "(cells) => cells.map((cell) => cell.closest('tr').querySelector('a').innerText)"
    scores = read_mean_scores(bundle, "face_accuracy", "feature")
    best_experiments = [name for name, mean in scores.items() if mean == max(scores.values())]
    assert report_driver.page.eval_on_selector_all("#score-table .best", name_script) == best_experiments
    report_driver.select_options(target="defect")
    scores = read_mean_scores(bundle, "bce")
    bold_experiments = report_driver.page.eval_on_selector_all(
        "#score-table td:nth-child(3) .best", name_script
    )
    assert bold_experiments == [min(scores, key=scores.get)]


def test_keyboard_sorting_and_mask_filter_are_stored_in_url(report_driver, bundle):
    report_driver.set_url_state(page="scores")
    scores = read_mean_scores(bundle, "bce")
    report_driver.page.focus("button[name='sort BCE']")
    for descending in (False, True):
        report_driver.page.keyboard.press("Enter")
        report_driver.wait_until_idle()
        order = sorted(scores, key=scores.get, reverse=descending)
        assert get_experiment_names(report_driver.get_rows("#score-table")) == [*order, "wild"]
    report_driver.select_options(mask="xyz")
    assert get_experiment_names(report_driver.get_rows("#score-table")) == ["trees-100-xyz"]
    report_driver.page.wait_for_url("**/*sort=-BCE&mask=xyz")


def test_charts_plot_saved_values(report_driver, bundle):
    report_driver.set_url_state(page="scores", experiment="net")
    scores = read_mean_scores(bundle, "ap")
    assert report_driver.evaluate_plot("#plot-ablation", "gd.data[0].x") == [
        scores["trees-100-xyz"],
        scores["trees-100-all"],
    ]
    assert report_driver.evaluate_plot("#plot-size", "[gd.data[0].x, gd.data[0].y]") == [
        [100],
        [scores["trees-100-all"]],
    ]
    assert sorted(report_driver.evaluate_plot("#plot-time", "gd.data.flatMap((line) => line.y)")) == sorted(
        scores.values()
    )
    curve = [row for row in bundle.table("curves.csv") if (row["experiment"], row["fold"]) == ("net", DESIGN)]
    assert report_driver.evaluate_plot("#plot-curves", "gd.data[0].y") == [
        float(row["loss"]) for row in curve
    ]
    assert DESIGN in report_driver.page.text_content("#plot-curves .legend")
    assert not report_driver.page.query_selector("#plot-curves a")
    assert report_driver.page.is_visible("#plot-reliability .js-plotly-plot")


def test_best_and_worst_cases_default_to_ng_and_list_ties(report_driver, bundle):
    report_driver.set_url_state(page="cases", metric="bce", experiment="trees-100-all")
    ng_rows = [
        row
        for row in bundle.table("scores.csv")
        if (row["experiment"], row["metric"], row["status"]) == ("trees-100-all", "bce", "NG")
    ]
    row = report_driver.get_rows("#extremes")[1]
    assert row[2].startswith(min(ng_rows, key=lambda score_row: float(score_row["value"]))["case"])
    assert row[4].startswith(max(ng_rows, key=lambda score_row: float(score_row["value"]))["case"])
    assert row[5] == "4 of 4"
    report_driver.select_options(status="OK", metric="ap")
    assert report_driver.get_rows("#extremes")[1][1:3] == ["–", "undefined"]
    assert [row[1] for row in report_driver.get_rows("#eligible")] == ["NG", "NG", "OK"] * 2
    report_driver.select_options(target="feature", status="all")
    assert "tied" in report_driver.get_rows("#extremes")[0][2]
    report_driver.click("#matrix summary")
    report_driver.page.wait_for_selector("#matrix table")
    assert np.shape(report_driver.get_rows("#matrix")) == (6, 2 + len(bundle.index["experiments"]))


def test_failed_fit_shows_state_and_reason(report_driver, bundle):
    report_driver.set_url_state(page="cases", experiment="wild")
    assert {row[-1] for row in report_driver.get_rows("#eligible")} == {"failed"}
    notes = {str(row["note"]) for row in bundle.read_rows("scores.csv") if row["experiment"] == "wild"}
    assert report_driver.page.locator("#eligible tbody .badge").first.get_attribute("title") in notes


def test_download_matches_saved_predictions(report_driver, bundle):
    report_driver.set_url_state(page="cases", experiment="trees-100-all")
    with report_driver.page.expect_download() as download:
        report_driver.click("#eligible button[name=download]")
    exported = json.loads(download.value.path().read_text(encoding="utf-8"))
    assert (exported["case"], exported["design"]) == (CASE, DESIGN)
    for name, values in bundle.prediction("new_design", "trees-100-all", CASE).items():
        np.testing.assert_array_equal(exported["predictions"][0]["outputs"][name], values)
    np.testing.assert_array_equal(exported["targets"]["defect_mask"], bundle.targets(CASE)["defect_mask"])
    np.testing.assert_array_equal(exported["xyz"], bundle.grid(DESIGN)["xyz"])


def test_each_input_has_preview(report_driver):
    report_driver.set_url_state(page="inputs", channel="normal_z")
    pixel_buffer = "c.getContext('2d').getImageData(0, 0, c.width, c.height).data.buffer"
    count_colours_script = f"(all) => all.map((c) => new Set(new Uint32Array({pixel_buffer})).size)"
    colour_counts = report_driver.page.eval_on_selector_all("#previews canvas", count_colours_script)
    assert len(colour_counts) == 3
    assert min(colour_counts) > 5
    assert report_driver.get_rows("#tensors")[2][:5] == [
        "trees-100-xyz",
        "graph",
        "100",
        "100 × 6",
        "3 + 3 flags",
    ]


def test_unfinished_run_shows_pending_fits(browser, runs_directory, tmp_path):
    with PageDriver(
        browser, formrisk.write_report(runs_directory / "unfinished", tmp_path), page="scores"
    ) as driver:
        assert "This run is unfinished" in driver.page.inner_text("main > .banner")
        assert "pending" in driver.get_rows("#score-table")[-1][0]
        driver.set_url_state(page="cases", experiment="wild")
        assert {row[-1] for row in driver.get_rows("#eligible")} == {"pending"}
        assert driver.pop_errors() == []


def test_case_data_above_inline_limit_loads_from_data_directory(browser, bundle, tmp_path):
    name = "도어 #1 100%.html"
    for filename, text in render_report_files(bundle, name, max_inline_bytes=20_000):
        BundleWriter(tmp_path).write_text(filename, text)
    assert 'id="pack-' not in (tmp_path / name).read_text(encoding="utf-8")
    next(tmp_path.glob("*_files/case-1.js")).unlink()
    with PageDriver(browser, tmp_path / name) as driver:
        assert len(driver.requested_files) == 1
        driver.set_url_state(page="inputs")
        assert driver.page.locator("#previews canvas").count() == 3
        assert [filename for filename in driver.requested_files if filename.startswith("case")] == [
            "case-0.js"
        ]
        assert driver.pop_errors() == []
        driver.select_options(case="a1")
        assert "must be next to this HTML file" in driver.page.inner_text("#error-message")
        assert not driver.page.is_visible("#previews canvas >> nth=0")
