"""Each built-in representation at small sizes, and the invariants of its samples."""

import numpy as np
import pytest

from formrisk.core.records import digest
from formrisk.representations.graph import Graph
from formrisk.representations.image import Image
from formrisk.representations.points import Points
from formrisk.representations.uv import UV
from formrisk.representations.voxel import Voxel

SIZES = {
    Graph: (50, 200, 800),
    Points: (50, 200, 800),
    Image: (12, 24, 48),
    Voxel: (6, 12, 24),
    UV: (3, 6, 12),
}
SMALL_REPRESENTATIONS = [representation_class(size=sizes[1]) for representation_class, sizes in SIZES.items()]


def assert_valid_samples(design, representation, samples):
    readout, raster, links = samples.readout, samples.raster, samples.links
    np.testing.assert_allclose(samples.xyz, design.surface.positions(samples.locations), atol=1e-6)
    assert samples.area.min() >= 0
    assert samples.area.sum() == pytest.approx(design.grid.area.sum())
    assert readout.weight.min() >= 0 and 0 <= readout.index.min() <= readout.index.max() < len(samples)
    np.testing.assert_allclose(readout.weight.sum(axis=1), np.ones(len(design.grid)), atol=1e-5)
    assert (raster is not None) == (representation.kind in ("raster2d", "raster3d", "patches"))
    assert (links is not None) == (representation.kind in ("graph", "patches"))
    if raster:
        assert len(np.unique(np.ravel_multi_index(tuple(raster.cells.T), raster.shape))) == len(samples)
    if links:
        assert set(map(tuple, links.edges)) == set(map(tuple, links.edges[:, ::-1]))
    channel_blocks = [block for block in (samples.channels, links and links.channels) if block]
    assert digest(sum((block.channels for block in channel_blocks), ())) == digest(representation.channels())
    assert all(block.valid.all() for block in channel_blocks)
