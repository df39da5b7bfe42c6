"""The posterior density of the parameters, given marks, defect-free areas and measurements.

Marks are a Poisson process. Its intensity is the probability of a defect, blurred by the position error,
plus a uniform background of false marks and of defects that no mechanism explains.
"""

from types import ModuleType
from typing import Any

from formrisk.core.forming_response import BRIDGING, THINNING
from formrisk.models.calibration.defect_link import compute_class_fractions, compute_defect_probabilities
from formrisk.models.calibration.emulator import Emulator, SheetState, compute_sheet_state
from formrisk.models.calibration.observations import MeasurementRows, Observations
from formrisk.models.calibration.parameters import Parameters
from formrisk.simulation.margins import to_quantity

# The marks of one patch share the solver's error there, so each counts as this fraction of an observation.
MARK_WEIGHT = 0.5
_LOG_DENSITY_STD = 0.6
_BACKGROUND_MARKS = 0.3  # of each type in each run, at the prior's median
_LOG_BACKGROUND_STD = 1.2
_LOG_GAP_GAIN_STD, _LOG_THICKNESS_GAIN_STD = 0.15, 0.05
MIN_GAP_ERROR = 0.1  # in limits
_MIN_LOG_THICKNESS_ERROR = 0.02


def compute_mark_density(xp: ModuleType, parameters: Parameters) -> Any:
    """Return the marks per area of defect, relative to `compute_area_per_mark_mm2`."""
    return xp.exp(_LOG_DENSITY_STD * parameters.mark_density)


def compute_negative_log_likelihood(
    xp: ModuleType, parameters: Parameters, observations: Observations
) -> Any:
    emulators, areas, marks = observations.emulators, observations.areas, observations.marks
    state = compute_sheet_state(xp, emulators, parameters.constants[observations.setup])

    margins = xp.einsum("cm,cmpkn->cpkn", state.weights, areas.margins)
    probabilities = compute_defect_probabilities(xp, parameters, margins, emulators, state)
    expected_count = (
        compute_mark_density(xp, parameters) * (probabilities.sum(axis=1) * areas.expected_marks).sum()
    )
    expected_count += _compute_background(xp, parameters).sum() * areas.inspected_fraction.sum()
    explained, unexplained = compute_mark_intensities(xp, parameters, observations, state)
    mark_term = expected_count - marks.weight @ xp.log((explained + unexplained).sum(axis=-1))

    # A plant that makes parts heats its sheet to within the forming window, on average.
    low_c, high_c = emulators.window_c[:, 0], emulators.window_c[:, 2]
    offset = (state.mean_c - (low_c + high_c) / 2) / ((high_c - low_c) / 4)
    window_term = (observations.run_weight @ offset**2) / observations.run_weight.sum() / 2
    return (
        MARK_WEIGHT * mark_term + window_term + _compute_measurement_term(xp, parameters, observations, state)
    )


def compute_mark_intensities(
    xp: ModuleType, parameters: Parameters, observations: Observations, state: SheetState
) -> tuple[Any, Any]:
    """Return the intensity (J, classes) at each mark from the mechanisms, and that from the background."""
    marks = observations.marks
    emulators = Emulator(*(array[marks.run] for array in observations.emulators))
    state = SheetState(*(array[marks.run] for array in state))
    margins = xp.einsum("jm,jmpkn->jpkn", state.weights, marks.margins)
    probabilities = compute_defect_probabilities(xp, parameters, margins, emulators, state)
    by_mechanism = (probabilities * marks.is_reached[:, None]).mean(axis=-1)
    explained = compute_mark_density(xp, parameters) * by_mechanism @ compute_class_fractions(xp, parameters)
    unexplained = _compute_background(xp, parameters) * marks.area_fraction[:, None]
    return explained * marks.classes, unexplained * marks.classes


def rectify_gap(xp: ModuleType, signed_gap: Any) -> Any:
    """Return the gap that a scan would show: a smooth `max(signed_gap, 0)`. Both are in limits."""
    return xp.logaddexp(0, 4 * signed_gap) / 4


def _compute_background(xp: ModuleType, parameters: Parameters) -> Any:
    return _BACKGROUND_MARKS * xp.exp(_LOG_BACKGROUND_STD * parameters.background)


def _compute_measurement_term(
    xp: ModuleType, parameters: Parameters, observations: Observations, state: SheetState
) -> Any:
    """Each field has an unknown error variance, so one that the solver cannot explain has little effect."""

    def simulate_quantity(rows: MeasurementRows, mechanism: int) -> tuple[Any, Any]:
        limit = observations.emulators.limits[rows.run, mechanism, None]
        margins = xp.einsum("qm,qmn->qn", state.weights[rows.run], rows.margins)
        return to_quantity(xp, mechanism, margins, limit), limit

    def sum_log_variances(rows: MeasurementRows, errors: Any, min_error: float) -> Any:
        return rows.value_count @ xp.log((errors**2).mean(axis=-1) / min_error**2 + 1) / 2

    gaps, thicknesses, gain = observations.gaps, observations.thicknesses, parameters.measurement_gain
    signed_gap_mm, limit_mm = simulate_quantity(gaps, BRIDGING)
    gap = rectify_gap(xp, signed_gap_mm / limit_mm)
    gap_errors = gaps.values / limit_mm - gap * xp.exp(_LOG_GAP_GAIN_STD * gain[BRIDGING])
    gap_errors -= gap_errors.mean(axis=-1, keepdims=True)  # the registration absorbs a constant offset
    thickness_errors = xp.log(thicknesses.values / simulate_quantity(thicknesses, THINNING)[0])
    thickness_errors -= _LOG_THICKNESS_GAIN_STD * gain[THINNING]
    return sum_log_variances(gaps, gap_errors, MIN_GAP_ERROR) + sum_log_variances(
        thicknesses, thickness_errors, _MIN_LOG_THICKNESS_ERROR
    )
