import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from formrisk.channels.boundary import Boundary
from formrisk.channels.curvature import Curvature
from formrisk.channels.deviation_channel import ScanDeviationChannel
from formrisk.channels.drape import Drape
from formrisk.channels.fixture import Fixture
from formrisk.channels.normal import Normal
from formrisk.channels.position import Position
from formrisk.channels.shape import Shape
from formrisk.channels.thermal_channels import Thermal
from formrisk.channels.thickness import Thickness
from formrisk.core.channel_values import CHANNEL_GROUPS
from formrisk.core.inputs import Inputs
from formrisk.geometry.transfer import spread_points
from tests.channels.probes import evaluate_channels
from tests.support.shapes import build_shape_design

GEOMETRY_CHANNEL_SETS = [Position(), Normal(), Curvature(), Boundary(), Shape(), Drape()]
INPUT_CHANNEL_SETS = [Thickness(), Thermal(), Fixture()]


def test_channel_names_are_unique_and_differ_from_group_names():
    channels = [
        channel
        for channel_set in GEOMETRY_CHANNEL_SETS + INPUT_CHANNEL_SETS
        for channel in channel_set.channels()
    ]
    assert len({channel.name for channel in channels}) == len(channels)
    assert all(channel.group in CHANNEL_GROUPS and channel.name not in CHANNEL_GROUPS for channel in channels)


@pytest.mark.parametrize(
    "channel_set", GEOMETRY_CHANNEL_SETS, ids=lambda channel_set: type(channel_set).__name__
)
@pytest.mark.parametrize("name", ["tray", "thin_plate", "sphere", "cone"])
def test_value_is_independent_of_other_locations(channel_set, name):
    design = build_shape_design(name)
    locations = spread_points(design, 200)
    subset = np.random.default_rng(0).permutation(200)[:7]
    all_values, subset_values = (
        channel_set.evaluate(design, Inputs(), query_locations)
        for query_locations in (locations, locations[subset])
    )
    assert all_values.names == tuple(channel.name for channel in channel_set.channels())
    np.testing.assert_allclose(subset_values.values, all_values.values[subset], atol=1e-6)
    np.testing.assert_array_equal(subset_values.valid, all_values.valid[subset])


@pytest.mark.parametrize(
    "channel_set",
    [*INPUT_CHANNEL_SETS, ScanDeviationChannel()],
    ids=lambda channel_set: type(channel_set).__name__,
)
def test_missing_inputs_give_invalid_channels(channel_set):
    design = build_shape_design("tray")
    values = channel_set.evaluate(design, Inputs(), design.grid.locations)
    assert values.valid.shape == (len(design.grid), len(channel_set.channels()))
    assert not values.valid.any()


def test_sphere_position_and_normal_match_analytic_values():
    design = build_shape_design("sphere")
    actual = evaluate_channels(Position(), design) | evaluate_channels(Normal(), design)
    xyz = np.column_stack([actual[axis] for axis in "xyz"])
    np.testing.assert_allclose(np.linalg.norm(xyz, axis=1), 50, atol=0.1)
    np.testing.assert_allclose(
        np.column_stack([actual[f"normal_{axis}"] for axis in "xyz"]), xyz / 50, atol=0.01
    )
    np.testing.assert_allclose(actual["draw_alignment"], xyz[:, 2] / 50, atol=0.01)


@pytest.mark.parametrize(
    "channel_set", [Curvature(), Shape(), Drape()], ids=lambda channel_set: type(channel_set).__name__
)
def test_channels_are_invariant_under_rigid_transform(channel_set):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec([0.7, -1.1, 0.4]).as_matrix(), (5000, -300, 80)
    design = build_shape_design("tray")
    before, after = evaluate_channels(channel_set, design), evaluate_channels(channel_set, design.moved(pose))
    for name in before:
        # The ray directions rotate about the draw direction, so the view factor has sampling error.
        np.testing.assert_allclose(after[name], before[name], atol=0.15 if name == "opening_view" else 1e-3)
