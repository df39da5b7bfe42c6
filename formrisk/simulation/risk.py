"""Combines the simulated thinning, bridging and webbing into one score that ranks the nodes."""

import numpy as np
from scipy.special import expit

from formrisk.core.arrays import Floats
from formrisk.core.forming_response import BRIDGING, THINNING, WEBBING
from formrisk.core.records import record
from formrisk.core.surface import Grid
from formrisk.simulation.checks.limits import Limits
from formrisk.simulation.forming_result import FormingResult
from formrisk.simulation.margins import compute_margins, get_mechanism_limits, pool_margins

_MARGIN_SCALE = 2.0  # uncalibrated constants about double the error of the simulation


@record
class Risk:
    """Scores from 0 to 1 for each node. They are not calibrated probabilities.

    Each is 0.5 in a large patch at its limit, and lower at an isolated point.
    """

    thinning: Floats
    bridging: Floats
    webbing: Floats

    @property
    def total(self) -> Floats:
        """The score of any of the three, as if they were independent."""
        either = self.thinning + self.bridging * (1 - self.thinning)
        return either + self.webbing * (1 - either)


def compute_risk(grid: Grid, result: FormingResult, limits: Limits) -> Risk:
    margins = compute_margins(result, get_mechanism_limits(limits))[[THINNING, BRIDGING, WEBBING]]
    return Risk(*np.sqrt(expit(margins / _MARGIN_SCALE) * expit(pool_margins(grid, margins) / _MARGIN_SCALE)))
