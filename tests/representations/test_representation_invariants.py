import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from formrisk.core import registry
from formrisk.core.records import digest
from formrisk.representations.graph import Graph
from formrisk.representations.image import Image
from formrisk.representations.points import Points
from formrisk.representations.quality_metrics import compute_round_trip
from formrisk.representations.rasters import raster_maps
from formrisk.representations.uv import UV
from formrisk.representations.voxel import Voxel
from tests.channels.probes import build_two_plates
from tests.representations.invariants import SIZES, SMALL_REPRESENTATIONS, assert_valid_samples
from tests.support.shapes import build_shape_design

parametrize_representations = pytest.mark.parametrize(
    "representation", SMALL_REPRESENTATIONS, ids=lambda representation: type(representation).__name__
)


@parametrize_representations
@pytest.mark.parametrize("name", ["tray", "plate", "thin_plate", "sphere", "cylinder", "cone", "torus"])
def test_samples_satisfy_invariants(representation, name):
    assert_valid_samples(
        build_shape_design(name), representation, representation.sample(build_shape_design(name))
    )


@parametrize_representations
def test_samples_of_disconnected_part_satisfy_invariants(representation):
    assert_valid_samples(build_two_plates(), representation, representation.sample(build_two_plates()))


@parametrize_representations
def test_sampling_is_deterministic(representation):
    assert digest(representation.sample(build_shape_design("tray"))) == digest(
        representation.sample(build_shape_design("tray"))
    )


@pytest.mark.parametrize("representation_class", SIZES)
@pytest.mark.parametrize("name", ["tray", "torus"])
def test_round_trip_error_decreases_with_size(representation_class, name):
    design = build_shape_design(name, 2000)
    field = np.sin(design.grid.xyz @ [0.03, 0.02, 0.04])
    errors = [
        np.abs(
            compute_round_trip(design, representation_class(size=size).sample(design), field) - field
        ).mean()
        for size in SIZES[representation_class]
    ]
    assert errors[1] < 0.7 * errors[0] and errors[2] < 0.7 * errors[1] and errors[2] < 0.05


@parametrize_representations
def test_only_voxels_mix_skins_of_thin_wall(representation):
    design = build_shape_design("thin_plate")
    x, y, z = design.grid.xyz.T
    interior = (np.abs(x - 100) < 70) & (np.abs(y - 50) < 20)
    samples = representation.sample(design)
    error = np.abs(samples.readout(samples.xyz[:, 2]) - z)[interior]
    assert error.max() == pytest.approx(2 if isinstance(representation, Voxel) else 0, abs=1e-4)


@pytest.mark.parametrize(
    ("representation_class", "channel_count", "validity_flags"),
    [(Image, 17, True), (Voxel, 4, False), (Graph, 6, True), (Points, 6, True), (UV, 8, False)],
)
def test_reference_layout_has_expected_channels(representation_class, channel_count, validity_flags):
    channel_set_names = ("position", "normal", "curvature", "boundary", "thickness", "thermal")
    sources = [
        representation_class(),
        *(registry.load_plugin("channels", name)() for name in channel_set_names),
    ]
    layout = representation_class(layout="reference").tensor_layout()
    assert (len(set(layout.channels)), layout.validity_flags) == (channel_count, validity_flags)
    assert set(layout.channels) <= {channel.name for source in sources for channel in source.channels()}
    assert representation_class().tensor_layout().channels is None


@pytest.mark.parametrize(
    "representation", SMALL_REPRESENTATIONS[2:], ids=lambda representation: type(representation).__name__
)
def test_raster_maps_give_triangle_of_each_cell(representation):
    surface, samples = build_shape_design("tray").surface, representation.sample(build_shape_design("tray"))
    maps = raster_maps(samples)
    is_foreground = maps.triangle >= 0
    assert is_foreground.shape == samples.raster.shape and is_foreground.sum() == len(samples)
    assert np.isnan(maps.xyz[~is_foreground]).all()
    corners = surface.vertices[surface.triangles[maps.triangle[is_foreground]]]
    assert (corners.min(axis=1) - 1e-9 <= maps.xyz[is_foreground]).all()
    assert (maps.xyz[is_foreground] <= corners.max(axis=1) + 1e-9).all()


def test_raster_maps_rejects_samples_without_raster():
    with pytest.raises(ValueError, match=r"`samples\.raster`"):
        raster_maps(Points(size=20).sample(build_shape_design("plate")))


@given(st.integers(0, 2**31), st.sampled_from(SMALL_REPRESENTATIONS), st.sampled_from(["tray", "thin_plate"]))
def test_any_pose_gives_valid_samples_and_small_readout_error(seed, representation, name):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.random(rng=seed).as_matrix()
    pose[:3, 3] = np.random.default_rng(seed).normal(0, 10_000, 3)
    design = build_shape_design(name, 300).moved(pose)
    samples = representation.sample(design)
    assert_valid_samples(design, representation, samples)
    reconstructed = samples.readout(samples.xyz - pose[:3, 3]) + pose[:3, 3]
    assert np.linalg.norm(reconstructed - design.grid.xyz, axis=1).mean() < 6
