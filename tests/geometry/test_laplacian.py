from dataclasses import replace

import numpy as np
import pytest

from formrisk.geometry.laplacian import (
    build_stiffness_matrix,
    compute_lowest_eigenpairs,
    compute_tangent_gradients,
)
from formrisk.models.networks.diffusionnet import DiffusionNet, diffuse_features
from tests.models.example_builders import (
    build_degenerate_graph,
    build_mesh_samples,
    build_sheet,
    build_sphere,
)


@pytest.mark.parametrize(("subdivisions", "tolerance"), [(2, 0.12), (3, 0.05)])  # one for each solver
@pytest.mark.parametrize("has_triangles", [True, False])
def test_sphere_eigenvalues_match_spherical_harmonics(subdivisions, tolerance, has_triangles):
    sphere = build_sphere(subdivisions)
    if not has_triangles:
        sphere = replace(sphere, links=replace(sphere.links, faces=None))
    operators = DiffusionNet(eigenpairs=16).prepare(sphere)
    degree = np.repeat(np.arange(4), 2 * np.arange(4) + 1)
    np.testing.assert_allclose(operators["eigenvalues"][0], degree * (degree + 1), rtol=tolerance, atol=1e-4)
    vectors = operators["eigenvectors"]
    np.testing.assert_allclose(vectors.T @ (vectors * operators["mass"][:, None]), np.eye(16), atol=1e-4)


def test_diffused_height_and_gradient_on_sphere_match_heat_equation():
    sphere = build_sphere(3)
    operators = DiffusionNet(eigenpairs=9).prepare(sphere)
    height = sphere.xyz[:, 2:] / 40
    coefficients = np.asarray(diffuse_features(height, np.array([0.3]), operators))
    decay = np.exp(-2 * 0.3)
    np.testing.assert_allclose(operators["eigenvectors"] @ coefficients, height * decay, atol=5e-3)
    slope = np.hypot(operators["gradient_u"] @ coefficients, operators["gradient_v"] @ coefficients)
    np.testing.assert_allclose(slope, decay * np.sqrt(np.maximum(1 - height**2, 0)), atol=0.02)


def test_gradients_are_exact_for_linear_fields_and_follow_winding():
    sheet = build_sheet(6)
    for faces, handedness in ((sheet.links.faces, 1), (sheet.links.faces[:, ::-1], -1)):
        gradients = compute_tangent_gradients(sheet.xyz, sheet.links.edges, faces, sheet.xyz[:, :2] * [2, 3])
        np.testing.assert_allclose(np.linalg.norm(gradients, axis=1) / [2, 3], 1, rtol=0.02)
        np.testing.assert_allclose(np.linalg.det(gradients), 6 * handedness, rtol=0.02)


def test_identical_components_have_repeated_eigenvalues():
    sheet = build_sheet(22)
    faces = np.concatenate([sheet.links.faces + index * len(sheet) for index in range(3)])
    stacked_sheets = build_mesh_samples(
        np.concatenate([sheet.xyz + np.array([0, 0, index]) for index in range(3)]), faces
    )
    stiffness = build_stiffness_matrix(
        stacked_sheets.xyz, stacked_sheets.area, stacked_sheets.links.edges, faces
    )
    expected = (np.pi / 21) ** 2 * np.repeat([0, 1, 1, 2], 3)
    np.testing.assert_allclose(
        compute_lowest_eigenpairs(stiffness, stacked_sheets.area, 12).values, expected, atol=5e-4
    )


def test_stiffness_is_symmetric_semi_definite_on_degenerate_mesh():
    graph = build_degenerate_graph()
    xyz = graph.xyz * [30, 1, 1] + np.random.default_rng(0).normal(size=graph.xyz.shape)
    stiffness = build_stiffness_matrix(xyz, graph.area, graph.links.edges, graph.links.faces).toarray()
    np.testing.assert_allclose(stiffness, stiffness.T)
    assert np.linalg.eigvalsh(stiffness).min() > -1e-9


def test_small_graph_pads_eigenvectors_with_zeros():
    vectors = DiffusionNet(eigenpairs=12).prepare(build_sheet(3))["eigenvectors"]
    assert vectors.any(axis=0).tolist() == [True] * 9 + [False] * 3
