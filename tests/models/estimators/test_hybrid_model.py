from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from formrisk.core.forming_response import THINNING
from formrisk.core.labels import Label, Output
from formrisk.models.estimators.default import Default
from formrisk.models.estimators.hybrid_model import MAX_CALIBRATION_RUNS, subsample_runs
from formrisk.models.estimators.mixture_weight import ValidationRun, select_learned_weight
from tests.models.calibration import analytic_plant as plant

MODEL = Default(members=3, steps=300, width=16, channel_noise=0.05)
COORDINATES = np.array([0.5, 0, 1.0])
RUN_COUNT = 12


def find_defects(seed):
    """The scratch is at one position in every run, and no mechanism explains it."""
    centre = plant.get_grid().xyz[:, :2].mean(axis=0)
    return plant.find_defects(seed, COORDINATES) | {"scratch": plant.compute_bump(centre, 12) > 0.5}


def build_labels(seed):
    thickness_mm = plant.compute_quantity(seed, COORDINATES, THINNING)
    wall = Label(Output("continuous", "mm"), thickness_mm, np.isfinite(thickness_mm))
    return plant.build_defect_labels(seed, find_defects(seed)) | {"wall": wall}


@pytest.fixture(scope="module")
def training_set():
    return [plant.build_example(seed, seed // 3) for seed in range(RUN_COUNT)], [
        build_labels(seed) for seed in range(RUN_COUNT)
    ]


@pytest.fixture(scope="module")
def state(training_set):
    return MODEL.fit(*training_set, 0)


def predict(state, example):
    return MODEL.predict(state, example, {name: label.output for name, label in build_labels(0).items()})


def test_the_simulation_and_the_networks_each_predict_the_types_that_they_can(state):
    values, defects = predict(state, plant.build_example(99, 0)), find_defects(99)
    for name, is_defect in defects.items():
        assert average_precision_score(is_defect, values[f"defect.{name}"]) > 0.85, name
    assert average_precision_score(np.any(list(defects.values()), axis=0), values["defect"]) > 0.85
    assert state["hybrid/weight/defect.scratch"] > 0.6 > 0.3 > state["hybrid/weight/defect.thin"]


def test_the_defect_is_ranked_above_the_discs_around_its_marks(state):
    is_defect = find_defects(99)["thin"]
    is_ring = build_labels(99)["defect.thin"].positive_mask & ~is_defect
    risk = predict(state, plant.build_example(99, 0))["defect.thin"]
    assert np.median(risk[is_defect]) > 2 * np.median(risk[is_ring]) > 10 * np.median(risk)


def test_a_continuous_output_follows_the_calibrated_quantity(state):
    example, expected_mm = plant.build_example(99, 0), build_labels(99)["wall"].values
    hybrid_mm, learned_mm = (
        np.abs(predict(state, case)["wall"] - expected_mm).mean()
        for case in (example, replace(example, forming=None))
    )
    assert hybrid_mm < 0.25 * learned_mm


def test_a_case_without_a_simulation_gets_the_purely_learned_prediction(training_set, state):
    examples, labels = training_set
    learned_state = MODEL.fit([replace(example, forming=None) for example in examples], labels, 0)
    assert not any(name.startswith("hybrid/") for name in learned_state)
    example = plant.build_example(99, 0)
    np.testing.assert_equal(predict(state, replace(example, forming=None)), predict(learned_state, example))


def test_a_type_that_only_unsimulated_cases_have_labels_for_is_learned():
    examples = [plant.build_example(seed, seed) for seed in range(3)]
    examples[2] = replace(examples[2], forming=None)
    labels = [plant.build_defect_labels(seed, find_defects(seed)) for seed in range(3)]
    for case_labels in labels[:2]:
        label = case_labels["defect.scratch"]
        case_labels["defect.scratch"] = replace(label, mask=~label.mask)
    model = Default(members=3, steps=5, width=4)
    state = model.fit(examples, labels, 0)
    values = model.predict(state, examples[0], {name: label.output for name, label in labels[0].items()})
    assert "hybrid/weight/defect.scratch" not in state
    assert (values["defect"] >= values["defect.scratch"]).all()


def test_a_subsample_includes_the_runs_of_a_sparsely_labelled_target():
    def build_label(is_labelled):
        return Label(Output("binary"), np.zeros(1), np.array([is_labelled]))

    labels = [{"defect": build_label(True), "crack": build_label(index < 3)} for index in range(1000)]
    indices = subsample_runs(range(1000), labels, ["defect", "crack"], 0)
    assert len(set(indices)) == MAX_CALIBRATION_RUNS
    assert indices[:3] == [0, 1, 2]


@pytest.mark.parametrize(("informative", "low", "high"), [("simulated", 0, 0.35), ("learned", 0.65, 1)])
def test_the_weight_moves_towards_the_better_model_as_runs_are_added(informative, low, high):
    rng = np.random.default_rng(0)
    runs = []
    for _ in range(12):
        is_defect = rng.random(500) < 0.1
        risks = {"simulated": rng.random(500), "learned": rng.random(500)}
        risks[informative] = (rng.random(500) + 0.6 * is_defect) / 1.6
        runs.append(ValidationRun(is_defect, is_defect, **risks))
    assert select_learned_weight([], 0.5) == pytest.approx(0.5)
    assert low <= select_learned_weight(runs, 0.5) <= high


def test_a_subsample_of_many_runs_keeps_the_rare_defective_ones():
    labels = [
        {"defect": Label(Output("binary"), np.array([float(index % 50 == 0)]), np.array([True]))}
        for index in range(300)
    ]
    assert set(subsample_runs(range(300), labels, ["defect"], 0)) >= set(range(0, 300, 50))
