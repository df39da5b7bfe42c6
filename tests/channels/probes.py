"""Evaluate channels at chosen points, and build parts with analytic channel values."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from formrisk.core.inputs import Inputs
from formrisk.core.settings import GridSettings
from formrisk.geometry.queries import closest
from formrisk.intake.cad import read_design
from tests.support import shapes


def get_channel_columns(values):
    """Return the values by channel name, with NaN where invalid."""
    return dict(zip(values.names, np.where(values.valid, values.values, np.nan).T, strict=True))


def evaluate_channels(channel_set, design, points=None, inputs=None):
    """Return the channels at the surface locations closest to `points`; by default, at the grid nodes."""
    locations = (
        design.grid.locations
        if points is None
        else closest(design.surface, np.array(points, float)).locations
    )
    return get_channel_columns(channel_set.evaluate(design, inputs or Inputs(), locations))


def build_design(shape, node_count=1000):
    with tempfile.TemporaryDirectory() as directory:
        path = shapes.write_step(shape, Path(directory) / "part.step")
        return read_design(path, GridSettings(nodes=node_count), (0, 0, -1)).design


@cache
def build_pocket_block():
    """Return a block with its top at z = 60, and a round pocket at (50, 50) of radius 20 and depth 40."""
    return build_design(
        shapes.cut_shape(shapes.build_box(100, 100, 60), shapes.build_rod(20, 50, (50, 50, 20))), 3000
    )


@cache
def build_thin_cup():
    """Return a 2 mm thick cup on the z axis: inner radius 48, floor skins at z = 0 and 2, rim at z = 50."""
    return build_design(shapes.cut_shape(shapes.build_rod(50, 50), shapes.build_rod(48, 60, (0, 0, 2))), 2000)


@cache
def build_two_plates():
    """Return a 200 x 100 plate at z = 0, and a 40 x 40 plate 1 mm below its centre."""
    small_plate = shapes.build_polygon((80, 30, -1), (120, 30, -1), (120, 70, -1), (80, 70, -1))
    return build_design(shapes.build_compound(shapes.build_plate(), small_plate))
