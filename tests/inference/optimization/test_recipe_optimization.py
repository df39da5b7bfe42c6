from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from formrisk.bundle.bundle_writer import list_relative_files
from formrisk.core.messages import Message
from formrisk.inference.diagnostics.process_novelty import TrainingRuns
from formrisk.inference.optimization.bayesian_search import minimize_objective
from formrisk.inference.optimization.optimization_problem import OptimizationProblem
from formrisk.inference.optimization.recipe_optimization import SearchOptions, build_proposal
from formrisk.inference.optimization.search_space import SearchSpace, build_space
from formrisk.intake.process.channel_bounds import ChannelBound
from tests.inference.output_files import read_arrays, read_rows
from tests.inference.training_plant import ZONES
from tests.support.messages import assert_message, expect_error


def test_search_is_deterministic_and_outperforms_random_sampling():
    ones, optimum = np.ones(8), np.array([0.2, 0.9, 0.35, 0.6, 0.1, 0.75, 0.5, 0.3])
    space = SearchSpace(tuple("abcdefgh"), 0.95 * ones, 0 * ones, ones, 1e-3 * ones, ones, 0.55 * ones, ())

    def compute_risk(points):
        return 0.01 + ((points - optimum) ** 2).sum(axis=1)

    first, repeated = (
        minimize_objective(space, compute_risk, lambda points: 0 * points[:, 0], 90, seed=0) for _ in range(2)
    )
    assert len(np.unique(first.points, axis=0)) == 90
    assert np.array_equal(first.points, repeated.points)
    assert first.risk.min() < 0.03 < compute_risk(np.random.default_rng(0).random((9000, 8))).min()


rounded_floats = st.floats(-50, 50).map(lambda value: round(value, 3))


@given(st.lists(rounded_floats, min_size=6, max_size=6), st.sampled_from([None, 0.1, 0.25, 5]))
def test_projected_points_satisfy_bounds_and_step(values, step):
    start, candidate, *limits = values
    low, high = min(limits[:2]), max(limits[:2]) + (step or 0)
    runs = TrainingRuns(["r", "s"], {"x": np.array(limits[2:]), "y": np.array([0.0, 1.0])}, {})
    bounds = {"x": ChannelBound(low, high, step, ""), "y": ChannelBound(0, 1, None, "")}
    space = build_space(bounds, {"x": start, "y": 0.5}, runs, [])
    for value in space.project_points(np.array([[start, 0], [candidate, 0], [1e9, 0], [-1e9, 0]]))[:, 0]:
        assert low <= value <= high
        assert not step or value == start or value / step == pytest.approx(round(value / step))


@pytest.fixture
def build_problem(training_plant, build_predictor, tmp_path):
    def build_predictor_and_problem(rows, sheet="a0", goal=None, **options):
        (tmp_path / "bounds.csv").write_text(f"channel,min,max\n{rows}\n", encoding="utf-8")
        predictor = build_predictor(**options)
        sheet = training_plant.get_sheet_path(sheet) if isinstance(sheet, str) else sheet
        return predictor, OptimizationProblem(
            predictor, training_plant.get_cad_path("a"), sheet, tmp_path / "bounds.csv", goal, 1.0
        )

    return build_predictor_and_problem


def test_proposal_lowers_hot_zone_round_trips_and_includes_advisory(
    run_cli, training_plant, bundle, predict_case, write_edited_sheet, tmp_path
):
    (tmp_path / "bounds.csv").write_text(
        f"channel,min,max\n{ZONES[3]},305,400\nvacuum,70,90\n", encoding="utf-8"
    )
    sheet, output_directory = write_edited_sheet({ZONES[2]: ("", "°C")}), tmp_path / "out"
    input_arguments = (
        "--cad",
        training_plant.get_cad_path("a"),
        "--process",
        sheet,
        "--inputs",
        training_plant.directory / "wall.csv",
    )
    exit_code, output = run_cli(
        "optimize",
        bundle.directory,
        *input_arguments,
        "--bounds",
        tmp_path / "bounds.csv",
        "--out",
        output_directory,
        "--fold",
        "a",
        "--budget",
        30,
    )
    assert exit_code == 0, output

    values = {row["channel"]: row["value"] for row in read_rows(output_directory / "proposal.csv")}
    assert list(read_rows(output_directory / "proposal.csv")[0]) == ["channel", "value", "unit", "advisory"]
    assert "final weight" not in values
    assert 305 <= float(values[ZONES[3]]) < 325
    assert float(values[ZONES[2]]) == (float(values[ZONES[1]]) + float(values[ZONES[3]])) / 2
    after, before = (
        read_arrays(output_directory / stage / "prediction.npz")["defect-r20"]
        for stage in ("after", "before")
    )
    repeated = predict_case(sheet=output_directory / "proposal.csv", fold="a")
    assert np.array_equal(repeated["defect-r20"], after)
    assert after.mean() < before.mean() / 2

    history = read_rows(output_directory / "history.csv")
    assert len(history) == 30
    assert all(305 <= float(row[ZONES[3]]) <= 400 and 70 <= float(row["vacuum"]) <= 90 for row in history)
    (proposed_row,) = [row for row in history if row["proposed"] == "true"]
    assert float(proposed_row["expected_area_percent"]) == pytest.approx(
        repeated.figures["expected_area_percent"]
    )
    advisory = str(Message("optimize.advisory_demonstration"))
    for name in set(list_relative_files(output_directory)) - {"SHA256SUMS"}:
        data = (
            str(read_arrays(output_directory / name)["advisory"]).encode()
            if name.endswith("npz")
            else (output_directory / name).read_bytes()
        )
        assert advisory.encode() in data, name
    assert advisory in output
    assert str(Message("optimize.advisory")) in advisory


def test_low_risk_recipe_changes_little_and_advisory_depends_on_evidence(build_problem):
    proposal = build_proposal(
        *build_problem("vacuum,70,90\nhumidity,0,100", "a3"), SearchOptions(20, 0, 1.0, None), lambda *_: None
    )
    assert len(proposal.changes) < 2
    trust = proposal.after.trust

    def get_statement_code(**changes):
        after = replace(proposal.after, trust=replace(trust, basis=replace(trust.basis, **changes)))
        return replace(proposal, after=after).statement.code

    assert get_statement_code(evidence=["reviewed"]) == "optimize.advisory"
    assert get_statement_code(evidence=["reviewed", "weak"]) == "optimize.advisory_demonstration"
    assert get_statement_code(evidence=["reviewed"], held_out_scores=[]) == "optimize.advisory_demonstration"


@pytest.mark.parametrize(("goal", "sign"), [("lower", 1), ("higher", -1)])
def test_continuous_cost_is_mean_over_worst_five_percent(build_problem, goal, sign):
    _, problem = build_problem("vacuum,70,90", target="wall", goal=goal)
    wall = sign * problem.before["wall"]
    assert problem.compute_costs(problem.space.start[None])[0] == pytest.approx(
        wall[wall >= np.quantile(wall, 0.95)].mean(), abs=0.02
    )


@pytest.mark.parametrize(
    ("rows", "options", "code", "parameters"),
    [
        ("final weight,0,100", {}, "optimize.post_process_channel", {"channel": "final weight"}),
        ("grade,0,1", {}, "optimize.categorical_channel", {"channel": "grade"}),
        ("dwell,20,40", {}, "optimize.constant_channels", {"channels": ["dwell"]}),
        ("vacuum,10,20", {}, "optimize.empty_search_space", {}),
        ("vacuum,1e299,1e300\nhumidity,0,100", {}, "process.value_too_large", {}),
        ("humidity,0,100", {"sheet": "a1"}, "optimize.no_starting_value", {"channels": ["humidity"]}),
        ("vacuum,70,90", {"target": "wall"}, "optimize.missing_goal", {"target": "wall"}),
        ("vacuum,70,90", {"goal": "higher"}, "optimize.goal_for_risk", {"goal": "higher"}),
    ],
)
def test_rejects_invalid_optimization_problem(build_problem, rows, options, code, parameters):
    with expect_error(code, **parameters):
        build_problem(rows, **options)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"budget": 1}, "optimize.invalid_budget"),
        ({"caution": float("inf")}, "optimize.invalid_caution"),
        ({"seed": -1}, "optimize.invalid_seed"),
    ],
)
def test_an_invalid_search_option_is_rejected(change, code):
    with expect_error(code, **change):
        replace(SearchOptions(20, 0, 1.0, None), **change)


def test_bounds_that_allow_only_worse_recipes_give_no_gain_and_no_recipe(
    run_cli, training_plant, bundle, tmp_path
):
    (tmp_path / "bounds.csv").write_text(f"channel,min,max\n{ZONES[3]},340,400\n", encoding="utf-8")
    exit_code, output = run_cli(
        *("optimize", bundle.directory, "--cad", training_plant.get_cad_path("a"), "--budget", 6),
        *(
            "--process",
            training_plant.get_sheet_path("a3"),
            "--inputs",
            training_plant.directory / "wall.csv",
        ),
        *("--bounds", tmp_path / "bounds.csv", "--out", tmp_path / "out"),
    )
    assert exit_code == 0, output
    no_gain = Message("optimize.no_gain", trial_count=6, reason="")
    for text in (" ".join(output.split()), (tmp_path / "out/proposal.html").read_text("utf-8")):
        assert str(no_gain) in text
        assert str(Message("optimize.start_outside_bounds", channels=[ZONES[3]])) in text
        assert "Proposed changes" not in text
    assert not {"proposal.csv", "after/prediction.npz"} & set(list_relative_files(tmp_path / "out"))
    assert {row["proposed"] for row in read_rows(tmp_path / "out/history.csv")} == {"false"}


def test_no_gain_returns_the_starting_recipe(build_problem):
    predictor, problem = build_problem(f"{ZONES[3]},340,400", "a3")
    proposal = build_proposal(predictor, problem, SearchOptions(6, 0, 1.0, None), lambda *_: None)
    assert_message(proposal.no_gain, "optimize.no_lower_cost")
    assert (proposal.changes, proposal.bound_violations) == ({}, [ZONES[3]])
    assert proposal.after.figures == proposal.before.figures


def test_gain_on_which_the_fits_disagree_is_no_gain(build_problem, monkeypatch):
    predictor, problem = build_problem(f"{ZONES[3]},295,400")
    assert (problem.compute_gains_by_fit(np.array([300.0])) > 0).sum() > 4
    monkeypatch.setattr(problem, "compute_gains_by_fit", lambda point: np.array([0.03, -0.01, 0.002]))
    proposal = build_proposal(predictor, problem, SearchOptions(6, 0, 1.0, None), lambda *_: None)
    assert_message(proposal.no_gain, "optimize.gain_within_noise", better_count=2, fit_count=3)
    assert proposal.changes == {}


def test_gain_that_predict_does_not_confirm_is_no_gain(build_problem):
    predictor, problem = build_problem(f"{ZONES[3]},295,400")
    values = {name: 0 * array for name, array in problem.before.values.items()}
    problem.before = replace(problem.before, values=values)
    proposal = build_proposal(predictor, problem, SearchOptions(6, 0, 1.0, None), lambda *_: None)
    assert_message(proposal.no_gain, "optimize.gain_not_confirmed")
    assert proposal.changes == {}
