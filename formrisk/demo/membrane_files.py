"""Writes the simulated domes: their meshes, temperatures, pressures and displacements."""

from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial import Delaunay

from formrisk.core.records import seed_from
from formrisk.demo.dome_solver import Dome, DomeLoad, simulate_inflation
from formrisk.demo.file_writers import write_csv, write_tables
from formrisk.demo.simulated_dataset import RUNS_PER_DESIGN, SimulatedFieldDataset

_RING_COUNT = 24


def write_domes(directory: Path, settings: SimulatedFieldDataset) -> None:
    ring_index = np.repeat(np.arange(_RING_COUNT + 1), np.maximum(6 * np.arange(_RING_COUNT + 1), 1))
    azimuth = (
        2
        * np.pi
        * (np.arange(len(ring_index)) - np.searchsorted(ring_index, ring_index))
        / np.maximum(6 * ring_index, 1)
    )
    triangles = Delaunay(
        np.column_stack([ring_index * np.cos(azimuth), ring_index * np.sin(azimuth)])
    ).simplices
    cases = []
    for design, subset in settings.list_designs("dome"):
        rng = np.random.default_rng(seed_from("domes", settings.seed, design))
        dome = Dome(rng.uniform(100, 130), rng.uniform(0.8, 1.1))
        polar = dome.opening_rad * ring_index / _RING_COUNT
        xyz = dome.compute_points(polar, azimuth)
        trimesh.Trimesh(xyz, triangles).export(directory / f"{design}.stl")
        for case in (f"{design}-{run_index + 1}" for run_index in range(RUNS_PER_DESIGN)):
            load = DomeLoad(*rng.uniform([1.7, 7, 1, 120, 135, 0.3], [2.3, 14, 2.5, 130, 150, 0.6]).round(2))
            radial_mm, axial_mm = simulate_inflation(dome, load, polar)
            displacement_rows = np.column_stack(
                [xyz, radial_mm * np.cos(azimuth), radial_mm * np.sin(azimuth), axial_mm]
            )
            input_rows = np.column_stack(
                [xyz, np.full(len(xyz), load.thickness_mm), load.compute_temperature_c(polar)]
            )
            measured_indices = settings.select_measured_indices(case, subset, len(xyz))
            conditions = [("Pressure", load.pressure_kpa, "kPa"), ("Tool gap", load.gap_mm, "mm")]
            tables = {
                "process": [("Item", "Value", "Unit"), *conditions],
                "inputs": [
                    ("x", "y", "z", "thickness_mm", "temperature_max_c"),
                    *input_rows.round(3).tolist(),
                ],
                "field": [
                    ("x", "y", "z", "ux_mm", "uy_mm", "uz_mm"),
                    *displacement_rows[measured_indices].round(4).tolist(),
                ],
            }
            row = {"case": case, "design": design, "use": subset, "cad": f"{design}.stl"}
            cases.append(row | write_tables(directory, case, tables))
    write_csv(directory / "cases.csv", [list(cases[0]), *(list(case.values()) for case in cases)])
