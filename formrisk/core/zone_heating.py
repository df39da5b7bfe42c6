"""What a run's heater zones would do to its sheet under any layout. It depends on no evidence."""

from formrisk.core.arrays import Floats
from formrisk.core.records import record


@record
class ZoneHeating:
    """The linear response of a run that was simulated with a uniform sheet, on the N nodes of its grid.

    An anomaly is a temperature rise relative to that of the uniform sheet, minus 1.
    """

    zone_anomalies: Floats  # (Z,) at a point that sees only that zone of each layer
    sheet_bounds_mm: Floats  # (2, 2) the minimum and maximum corner of the flat sheet, in the machine frame
    source_xy: Floats  # (N, 2) where each node's material was on the flat sheet
    # (mechanisms, N) margins per unit of anomaly. Thinning responds to the anomaly's excess over its mean
    # in the surrounding sheet, and the other mechanisms to the anomaly itself.
    sensitivities: Floats
