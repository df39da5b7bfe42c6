"""A flat part whose margins are closed-form functions of the constants, so that the truth is known."""

from dataclasses import replace
from functools import cache

import numpy as np

from formrisk.core.examples import Example
from formrisk.core.forming_response import BRIDGING, MECHANISMS, THINNING, FormingResponse
from formrisk.core.forming_settings import Forming
from formrisk.core.labels import Label, Marks, Output
from formrisk.core.samples import Readout, Samples
from formrisk.geometry.neighbourhoods import compute_area_per_mark_mm2
from formrisk.models.calibration.observations import TrainingRun
from formrisk.simulation.constants import list_calibration_priors
from formrisk.simulation.ensemble import build_member_coordinates
from formrisk.simulation.margins import pool_margins, to_quantity
from tests.support.shapes import build_plate
from tests.support.tools import read_shape

LIMITS = np.array([0.75, 1.0, 182.0, 0.15])
MARK_RADIUS_MM = 6.0
UNVARIED = ["emissivity", "edge_loss", "hardening", "friction"]


@cache
def get_grid():
    return read_shape(build_plate()).grid


def compute_bump(centre, width_mm):
    return np.exp(-((get_grid().xyz[:, :2] - centre) ** 2).sum(axis=1) / width_mm**2 / 2)


def compute_true_margins(seed, coordinates):
    """Return the margins (mechanisms, N) of run `seed`, which has one thin and one bridged region."""
    xy = get_grid().xyz[:, :2]
    thin_centre, bridged_centre = np.random.default_rng(seed).uniform(xy.min(0) + 15, xy.max(0) - 15, (2, 2))
    stiffness, _, distance = coordinates[:3]
    margins = np.full((len(MECHANISMS), len(xy)), -20.0)
    margins[THINNING] = 16 * compute_bump(thin_centre, 10 * np.exp(0.25 * distance)) - 10
    margins[BRIDGING] = 14 * compute_bump(bridged_centre, 10) - 9 + 1.5 * stiffness
    margins[2] = 0
    return margins


def build_response(seed, material="abs"):
    grid, coordinates = get_grid(), build_member_coordinates((True, False, True, False, False, False))
    margins = np.array([compute_true_margins(seed, point) for point in coordinates])
    return FormingResponse(
        grid,
        np.stack([margins, pool_margins(grid, margins)], axis=1).astype(np.float16),
        coordinates,
        np.tile([np.log(127), 0, 0], (len(coordinates), 1)),
        23.0,
        (127.0, 150.0, 182.0),
        list_calibration_priors(Forming(material=material), "emissivity", UNVARIED),
        LIMITS,
        np.zeros(len(MECHANISMS), bool),
        np.ones(len(grid), bool),
        np.ones(len(grid), np.float32),
    )


def find_defects(seed, coordinates, thinning_limit=0.0):
    margins = compute_true_margins(seed, coordinates)
    return {"thin": margins[THINNING] > thinning_limit, "unformed": margins[BRIDGING] > 0}


def build_defect_labels(seed, defects, false_mark_count=0):
    """Mark `defects`, a mask for each type, at random points. Each mark is dilated to a disc."""
    grid, rng = get_grid(), np.random.default_rng(seed + 1000)
    rate = grid.area / compute_area_per_mark_mm2(grid) / 2
    nodes = {name: np.flatnonzero(mask & (rng.random(len(grid)) < rate)) for name, mask in defects.items()}
    nodes["thin"] = np.r_[nodes["thin"], rng.integers(len(grid), size=false_mark_count)]

    def build_label(marked_nodes):
        distances_mm = np.linalg.norm(grid.xyz[:, None] - grid.xyz[marked_nodes], axis=2)
        values = (distances_mm < MARK_RADIUS_MM).any(axis=1).astype(np.float32)
        return Label(Output("binary"), values, np.ones(len(grid), bool))

    all_nodes = np.concatenate(list(nodes.values()))
    marks = Marks(all_nodes, tuple(name for name in nodes for _ in nodes[name]), MARK_RADIUS_MM)
    labels = {f"defect.{name}": build_label(marked_nodes) for name, marked_nodes in nodes.items()}
    return labels | {"defect": replace(build_label(all_nodes), marks=marks)}


def compute_quantity(seed, coordinates, mechanism):
    margins = compute_true_margins(seed, coordinates)[mechanism]
    return np.maximum(to_quantity(np, mechanism, margins, LIMITS[mechanism]), 0).astype(np.float32)


def build_run(seed, labels):
    return TrainingRun(build_response(seed), labels.get("defect"), labels)


def build_example(seed, design):
    """Return an example whose only features are the position, so that no network can find a defect."""
    grid = get_grid()
    readout = Readout(np.arange(len(grid))[:, None], np.ones((len(grid), 1)), np.ones(len(grid), bool))
    features = ((grid.xyz[:, :2] - grid.xyz[:, :2].mean(axis=0)) / 20).astype(np.float32)
    return Example(
        Samples(grid.locations, grid.xyz, grid.area, readout),
        {},
        features,
        np.zeros((0, 0)),
        np.zeros(0),
        design,
        seed,
        forming=build_response(seed),
    )
