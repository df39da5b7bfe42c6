"""The simulated plant's production runs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from trimesh import Trimesh
from trimesh.sample import sample_surface

from formrisk.core.records import seed_from
from formrisk.demo.forming import FormedPart, Mould, build_mould, simulate_forming
from formrisk.demo.oven import FormingRecipe, sample_recipe
from formrisk.demo.simulated_inspection import SimulatedInspection, inspect_part

_MOULD_POINT_COUNT, _SCAN_POINT_COUNT = 6000, 25_000
# How many zones are too hot and too cold in each of a design's runs.
_HOT_AND_COLD_ZONE_COUNTS = ((0, 0), (4, 2), (2, 4))


@dataclass(frozen=True)
class SimulatedRun:
    recipe: FormingRecipe
    part: FormedPart
    inspection: SimulatedInspection


def sample_mould(design: str, surface: Trimesh) -> Mould:
    xyz, faces = sample_surface(surface, _MOULD_POINT_COUNT, seed=seed_from(design, "mould"))
    return build_mould(xyz, surface.face_normals[faces])


def simulate_runs(design: str, surface: Trimesh, seed: int = 0) -> Iterator[SimulatedRun]:
    """Yield three runs of one design, shuffled so that the day is not correlated with the outcome."""
    rng = np.random.default_rng(seed_from("demo", design) + seed)
    mould = sample_mould(design, surface)
    for run_index, (hot_zone_count, cold_zone_count) in enumerate(rng.permutation(_HOT_AND_COLD_ZONE_COUNTS)):
        recipe = sample_recipe(rng, hot_zone_count, cold_zone_count)
        part = simulate_forming(mould, recipe)
        xyz, faces = sample_surface(surface, _SCAN_POINT_COUNT, seed=seed_from(design, run_index))
        yield SimulatedRun(recipe, part, inspect_part(mould, part, xyz, surface.face_normals[faces], rng))
