from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from formrisk.core.forming_response import BRIDGING, STIFFNESS_STEP, THINNING
from formrisk.core.labels import Label, Output
from formrisk.geometry.neighbourhoods import compute_area_per_mark_mm2
from formrisk.models.calibration.calibrated_simulation import Calibration
from formrisk.models.calibration.defect_link import compute_class_fractions
from formrisk.models.calibration.mark_attribution import compute_mechanism_fractions
from formrisk.models.calibration.observations import build_observations
from formrisk.models.calibration.parameters import count_parameters
from formrisk.models.calibration.posterior_fitting import fit_calibration
from formrisk.simulation.margins import LOG_THICKNESS_UNIT
from tests.models.calibration import analytic_plant as plant

TRUE_COORDINATES = np.array([0.5, 0, 1.0])
TRUE_THINNING_LIMIT = 2.5


@cache
def calibrate_on_marks(run_count, false_mark_count=0):
    runs = []
    for seed in range(run_count):
        defects = plant.find_defects(seed, TRUE_COORDINATES, TRUE_THINNING_LIMIT)
        runs.append(plant.build_run(seed, plant.build_defect_labels(seed, defects, false_mark_count)))
    return fit_calibration(runs, np.random.default_rng(0))


def compute_held_out_precision(calibration):
    defects = plant.find_defects(99, TRUE_COORDINATES, TRUE_THINNING_LIMIT)
    risk = calibration.predict_fields(plant.build_response(99)).defect
    return average_precision_score(defects["thin"] | defects["unformed"], risk)


def test_more_runs_narrow_the_posterior_around_the_truth():
    response = plant.build_response(0)
    few, many = (calibrate_on_marks(count) for count in (1, 12))
    few_mm, many_mm = (calibration.compute_limits(response)[:, THINNING] for calibration in (few, many))
    assert many_mm.std() < few_mm.std() < 0.25 * plant.LIMITS[THINNING]  # the standard deviation of the prior
    true_limit_mm = plant.LIMITS[THINNING] * np.exp(-LOG_THICKNESS_UNIT * TRUE_THINNING_LIMIT)
    assert many_mm.mean() == pytest.approx(true_limit_mm, abs=max(3 * many_mm.std(), 0.02))
    assert compute_held_out_precision(many) > 0.95


def test_a_constant_without_an_effect_keeps_its_prior():
    softening = calibrate_on_marks(12).parameters.constants[:, 0, 1]
    assert abs(softening.mean()) < 0.6
    assert 0.6 < softening.std() < 1.5


def test_each_defect_type_is_assigned_to_its_mechanism():
    calibration = calibrate_on_marks(12)
    fractions = compute_class_fractions(np, calibration.parameters).mean(axis=0)
    assert calibration.classes == ("thin", "unformed")
    assert min(fractions[THINNING, 0], fractions[BRIDGING, 1]) > 0.9
    assert calibration.unexplained_fractions.max() < 0.05


def test_false_marks_are_attributed_to_the_background():
    calibration = calibrate_on_marks(12, false_mark_count=2)
    thin_fraction, unformed_fraction, _ = calibration.unexplained_fractions
    assert thin_fraction > 0.2 > 0.05 > unformed_fraction
    assert compute_held_out_precision(calibration) > 0.95


def test_a_material_that_no_training_run_had_keeps_its_prior():
    calibration = calibrate_on_marks(12)
    coordinates = calibration.get_constant_coordinates(plant.build_response(0, "pc").setup_id)
    assert coordinates.std() == pytest.approx(1, abs=0.1)
    assert abs(coordinates.mean()) < 0.1


def test_stored_arrays_restore_the_predictions():
    calibration, response = calibrate_on_marks(1), plant.build_response(5)
    restored = Calibration.from_arrays(calibration.to_arrays())
    np.testing.assert_array_equal(
        restored.predict_fields(response).by_class, calibration.predict_fields(response).by_class
    )


def test_measurements_alone_identify_the_constants():
    """The thickness depends on the heater distance, and the scan's deviation on the modulus."""
    runs, mask = [], np.ones(len(plant.get_grid()), bool)
    for seed in range(4):
        gap_mm, thickness_mm = (
            plant.compute_quantity(seed, TRUE_COORDINATES, mechanism) for mechanism in (BRIDGING, THINNING)
        )
        labels = {
            "deviation": Label(Output("continuous", "mm"), gap_mm, mask, deviation_mm=gap_mm),
            "wall": Label(Output("continuous", "mm"), thickness_mm, mask),
        }
        runs.append(plant.build_run(seed, labels))
    constants = fit_calibration(runs, np.random.default_rng(0)).parameters.constants[:, 0]
    modulus = runs[0].response.priors[0]
    stiffness = np.log(modulus.to_value(constants[:, 0]) / modulus.value) / STIFFNESS_STEP
    np.testing.assert_allclose([stiffness.mean(), constants[:, 2].mean()], TRUE_COORDINATES[::2], atol=0.25)
    assert max(stiffness.std(), constants[:, 2].std()) < 0.3


@pytest.mark.parametrize(("unit", "factor"), [("°C", 1), ("mm", 10), ("mm", -1)])
def test_another_quantity_is_not_taken_for_the_thickness(unit, factor):
    values = factor * plant.compute_quantity(0, TRUE_COORDINATES, THINNING)
    run = plant.build_run(0, {"other": Label(Output("continuous", unit), values, np.isfinite(values))})
    assert not build_observations([run], [run.response.setup_id], [""]).thicknesses.value_count.any()


@pytest.mark.parametrize(("name", "is_used"), [("wall", True), ("wall[0]", False)])
def test_a_step_of_a_time_series_is_not_taken_for_the_final_thickness(name, is_used):
    values = 1.3 * plant.compute_quantity(0, TRUE_COORDINATES, THINNING)
    run = plant.build_run(0, {name: Label(Output("continuous", "mm"), values, np.isfinite(values))})
    assert build_observations([run], [run.response.setup_id], [""]).thicknesses.value_count.any() == is_used


def test_marks_that_the_sheet_does_not_reach_are_unexplained():
    run = plant.build_run(0, plant.build_defect_labels(0, plant.find_defects(0, TRUE_COORDINATES)))
    run = replace(run, response=replace(run.response, is_reached=~run.response.is_reached))
    classes, setup_ids = ("absent", "thin", "unformed"), (run.response.setup_id,)
    samples = np.zeros((1, count_parameters(1, len(classes))))
    fractions = compute_mechanism_fractions(samples[0], build_observations([run], setup_ids, classes), 1)
    calibration = Calibration(samples, setup_ids, classes, 0, fractions, 0)
    assert calibration.unexplained_fractions == pytest.approx([0, 1, 1, 1])


def test_the_sampled_rows_integrate_the_inspected_area():
    grid, labels = plant.get_grid(), plant.build_defect_labels(0, plant.find_defects(0, TRUE_COORDINATES))
    mask = grid.xyz[:, 0] > np.quantile(grid.xyz[:, 0], 0.3)
    run = plant.build_run(0, {"defect": replace(labels["defect"], mask=mask)})
    rows = build_observations([run], [run.response.setup_id], ["thin", "unformed"]).areas
    row_area_mm2 = rows.expected_marks[0] * compute_area_per_mark_mm2(grid)
    assert row_area_mm2.sum() == pytest.approx(grid.area[mask].sum(), rel=0.02)
    is_thin = run.response.margins[0, 0, THINNING] > -5
    expected_mm2 = grid.area[mask & is_thin].sum()
    assert row_area_mm2 @ (rows.margins[0, 0, 0, THINNING] > -5) == pytest.approx(expected_mm2, rel=0.1)


@pytest.mark.parametrize("exponent", [0, 1])
def test_the_marks_decide_how_the_thickness_limit_depends_on_the_gauge(exponent):
    """All runs have the same thinning ratios, so a thicker sheet has a thicker wall."""
    runs = []
    for seed in range(12):
        gauge_ratio = (0.8, 1.25)[seed % 2]
        limit = (1 - exponent) * np.log(gauge_ratio) / LOG_THICKNESS_UNIT
        run = plant.build_run(
            seed, plant.build_defect_labels(seed, plant.find_defects(seed, TRUE_COORDINATES, limit))
        )
        runs.append(
            replace(run, response=replace(run.response, limits=plant.LIMITS * [gauge_ratio, 1, 1, 1]))
        )
    calibration = fit_calibration(runs, np.random.default_rng(0))
    thin_mm, thick_mm = (calibration.compute_limits(run.response)[:, THINNING] for run in runs[:2])
    assert np.log(thick_mm / thin_mm).mean() / np.log(1.25 / 0.8) == pytest.approx(exponent, abs=0.25)
