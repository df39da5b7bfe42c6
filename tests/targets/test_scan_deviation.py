import numpy as np
import pytest

from formrisk.core.errors import Unusable
from formrisk.core.evidence import Evidence
from formrisk.targets.scan_deviation import ScanDeviation
from tests.support.messages import expect_error
from tests.support.simulated_scans import (
    build_bump_function,
    build_formed_design,
    register_points,
    simulate_scan,
)


def test_dent_has_negative_deviation_and_positive_magnitude_at_scanned_nodes():
    design, dent = build_formed_design(), build_bump_function((320, 280), 90, -3)
    points = simulate_scan(design, deviation_function=dent)
    labels = ScanDeviation().build(design, Evidence(), register_points(design, points[points[:, 0] > 150]))
    signed, magnitude = labels.by_suffix[""], labels.by_suffix["magnitude"]
    assert not signed.mask[design.grid.xyz[:, 0] < 130].any() and (magnitude.mask == signed.mask).all()
    assert np.percentile(np.abs(signed.values - dent(design.grid.xyz))[signed.mask], 99) < 0.3
    assert magnitude.output.magnitude and magnitude.values.max() == pytest.approx(3, abs=0.25)


def test_case_without_scan_is_unusable():
    with expect_error("targets.missing_scan", Unusable):
        ScanDeviation().build(build_formed_design(), Evidence(), None)
