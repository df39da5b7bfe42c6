"""Writes the simulated oven: bent blanks, heater histories and temperature histories."""

from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from formrisk.core.arrays import Floats
from formrisk.core.records import seed_from
from formrisk.demo.file_writers import write_csv, write_tables
from formrisk.demo.simulated_dataset import RUNS_PER_DESIGN, SimulatedFieldDataset
from formrisk.demo.thermal_solver import CLAMP_MM, ROOM_C, ZONES_MM, Blank, simulate_heating

TIMES_S = np.arange(10.0, 61, 10)
_ZONE_NAMES = [f"{layer} {zone + 1}" for layer in ("Upper", "Lower") for zone in range(len(ZONES_MM))]


def write_oven(directory: Path, settings: SimulatedFieldDataset) -> None:
    cases = []
    for design, subset in settings.list_designs("blank"):
        rng = np.random.default_rng(seed_from("oven", settings.seed, design))
        length_mm, width_mm = 5.0 * rng.integers([54, 32], [66, 42])
        blank = Blank(length_mm, width_mm, rng.uniform(0.2, 0.6), rng.uniform(1, 2.5))
        _write_strip(directory / f"{design}.stl", blank, blank.length_mm)
        _write_strip(directory / f"{design}-clamp.stl", blank, CLAMP_MM)
        for case in (f"{design}-{run_index + 1}" for run_index in range(RUNS_PER_DESIGN)):
            zones_c = rng.uniform(500, 850, (2, len(ZONES_MM))).round()
            thickness_mm, ramp_s = round(rng.uniform(0.9, 1.4), 2), round(rng.uniform(5, 30))
            xyz, frames = simulate_heating(blank, thickness_mm, zones_c, ramp_s, TIMES_S)
            measured_indices = settings.select_measured_indices(case, subset, len(xyz))
            rows = [
                np.column_stack([xyz, np.full(len(xyz), time_s), temperature_c])[measured_indices]
                for time_s, temperature_c in zip(TIMES_S, frames, strict=True)
            ]
            history = [
                [0, *[ROOM_C] * zones_c.size],
                *([time_s, *zones_c.flat] for time_s in (ramp_s, TIMES_S[-1])),
            ]
            tables: dict[str, list[Any]] = {
                "process": [
                    ("Item", "Value", "Unit"),
                    *(
                        (zone_name, temperature_c, "°C")
                        for zone_name, temperature_c in zip(_ZONE_NAMES, zones_c.flat, strict=True)
                    ),
                ],
                "inputs": [("Item", "Value", "Unit"), ("Thickness", thickness_mm, "mm")],
                "heater_history": [("time", *_ZONE_NAMES), *history],
                "field": [("x", "y", "z", "time", "temperature_c"), *np.vstack(rows).round(2).tolist()],
            }
            files = {"cad": f"{design}.stl", "fixture": f"{design}-clamp.stl"}
            cases.append(
                {"case": case, "design": design, "use": subset}
                | files
                | write_tables(directory, case, tables)
            )
    write_csv(directory / "cases.csv", [list(cases[0]), *(list(case.values()) for case in cases)])
    zones = [(zone + 1, *bounds) for zone, bounds in enumerate(ZONES_MM)]
    write_csv(directory / "heaters.csv", [("zone", "x_min", "x_max", "y_min", "y_max"), *zones])


def _write_strip(path: Path, blank: Blank, length_mm: float) -> None:
    """Write a mesh of the first `length_mm` of `blank`."""
    along_mm: Floats = np.linspace(0, length_mm, int(length_mm / 5) + 1)
    xyz, _ = blank.compute_points_and_normals(along_mm, np.linspace(0, blank.width_mm, 21))
    index = np.arange(xyz[..., 0].size).reshape(xyz.shape[:2])
    quads = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], axis=-1).reshape(-1, 4)
    trimesh.Trimesh(xyz.reshape(-1, 3), quads).export(path)
