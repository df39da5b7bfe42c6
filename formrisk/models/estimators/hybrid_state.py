"""Reads the calibrated simulation from the state of a fitted model, for counting and reporting."""

from formrisk.core.arrays import Arrays, section
from formrisk.models.calibration.calibrated_simulation import Calibration
from formrisk.models.estimators.hybrid_model import HYBRID_PREFIX, read_calibrations

POSTERIOR_PREFIX = f"{HYBRID_PREFIX}simulation/"


def read_state_calibrations(state: Arrays) -> dict[str, Calibration]:
    """Return the calibration of each target. Another model or a purely learned fit has none."""
    return read_calibrations(section(state, HYBRID_PREFIX))


def read_learned_weights(state: Arrays) -> dict[str, float]:
    """Return the weight of the learned part, by binary output."""
    return {name: float(weight) for name, weight in section(state, f"{HYBRID_PREFIX}weight/").items()}


def count_posterior_parameters(state: Arrays) -> int:
    return sum(calibration.samples.shape[1] for calibration in read_state_calibrations(state).values())
