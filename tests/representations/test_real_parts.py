import csv

import numpy as np

from formrisk.channels.boundary import Boundary
from formrisk.channels.curvature import Curvature
from formrisk.channels.shape import Shape
from formrisk.core.inputs import Inputs
from formrisk.core.settings import GridSettings
from formrisk.intake.cad import read_design
from formrisk.representations.graph import Graph
from formrisk.representations.image import Image
from formrisk.representations.points import Points
from formrisk.representations.uv import UV
from formrisk.representations.voxel import Voxel
from tests.representations.invariants import assert_valid_samples


def test_every_representation_and_channel_builds_on_every_part(extract_archive):
    directory = extract_archive("cad")
    with (directory / "inventory.csv").open() as inventory:
        names = [part["file"] for part in csv.DictReader(inventory)]
    assert len(names) == 41
    for name in names:
        design = read_design(directory / name, GridSettings(nodes=300), (0, 0, -1)).design
        for representation in (Graph(size=100), Points(size=100), Image(size=24), Voxel(size=12), UV(size=3)):
            samples = representation.sample(design)
            assert_valid_samples(design, representation, samples)
        assert np.array_equal(np.unique(samples.raster.cells[:, 0]), np.unique(design.surface.cad_face)), name
        for channel_set in (Curvature(), Boundary(), Shape()):
            values = channel_set.evaluate(design, Inputs(), design.grid.locations)
            assert values.valid.mean() > 0.3, name
