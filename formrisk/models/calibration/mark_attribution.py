"""Attributes the training marks to the simulated mechanisms, for the report."""

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.forming_response import MECHANISMS
from formrisk.models.calibration.emulator import compute_sheet_state
from formrisk.models.calibration.likelihood import compute_mark_intensities
from formrisk.models.calibration.observations import Observations
from formrisk.models.calibration.parameters import unpack_parameters

_INACTIVE_COORDINATE = -100.0  # an activity at which a mechanism causes no defect
_MIN_FRACTION = 1e-30  # distinguishes marks that the sheet does not reach from a type without marks


def compute_mechanism_fractions(vector: Floats, observations: Observations, setup_count: int) -> Floats:
    """Return the fraction (mechanisms, classes + 1) of each type's marks, then of all, by mechanism."""
    parameters = unpack_parameters(vector, setup_count, observations.marks.classes.shape[1])
    state = compute_sheet_state(np, observations.emulators, parameters.constants[observations.setup])
    explained, unexplained = compute_mark_intensities(np, parameters, observations, state)
    total = explained + unexplained
    intensities = [
        compute_mark_intensities(np, parameters._replace(activity=activity), observations, state)[0]
        for activity in np.where(np.eye(len(MECHANISMS)), parameters.activity, _INACTIVE_COORDINATE)
    ]
    counts = (observations.marks.weight / total.sum(axis=1)) @ np.array([*intensities, total])
    counts = np.column_stack([counts, counts.sum(axis=1)])
    fractions = counts[:-1] / np.maximum(counts[-1], 1e-9)
    return np.asarray(np.maximum(fractions, _MIN_FRACTION * (counts[-1] > 0)))
