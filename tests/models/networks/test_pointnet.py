import numpy as np

from formrisk.models.networks.pointnet import PointNet, sample_farthest_points
from tests.models.example_builders import build_sphere


def test_farthest_point_sampling_bisects_gaps_and_skips_duplicates():
    line = np.array([[x, 0, 0] for x in (0, 1, 4, 4, 6, 8)], float)
    assert line[sample_farthest_points(line, 9), 0].tolist() == [8, 0, 4, 6, 1]


def test_ball_queries_cover_their_radius_without_exceeding_it():
    sphere = build_sphere(3)
    operators = PointNet(centres=32, neighbours=8, radius=0.5).prepare(sphere)
    distances = np.linalg.norm(operators["offsets0"], axis=2)
    assert operators["members0"].all() and distances.max() <= 1
    assert 0.6 < distances.mean() < 0.75  # The mean radius of uniform points in a unit disc is 2/3.
    members = sphere.xyz[operators["members0"] - 1] / 40
    np.testing.assert_allclose(np.ptp(members - 0.5 * operators["offsets0"], axis=1), 0, atol=1e-6)
    np.testing.assert_allclose(operators["blend0"].sum(axis=1), 1, atol=1e-6)
