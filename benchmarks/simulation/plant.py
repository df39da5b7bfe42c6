"""Scores `formrisk.simulate`, with nothing fitted, against the `truth` directory of a simulated plant."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy.spatial import KDTree
from sklearn.metrics import average_precision_score

import formrisk
from benchmarks.accuracy.context import add_forming_block, read_minimal_manifest
from formrisk.simulation.conditions import MissingConditionError


def measure_plant(plant_directory: Path, directory: Path) -> Iterator[tuple[str, str]]:
    manifest = add_forming_block(read_minimal_manifest(plant_directory / "manifest.yaml"))
    manifest_path = directory / "plant.yaml"
    manifest_path.write_text(yaml.safe_dump(manifest, allow_unicode=True), encoding="utf-8")
    errors_mm, precisions, prevalences = [], [], []
    for case in pd.read_csv(plant_directory / "cases.csv").itertuples():
        try:
            simulation = formrisk.simulate(
                plant_directory / case.cad, process=plant_directory / case.process, manifest=manifest_path
            )
        except MissingConditionError as error:
            yield f"{plant_directory.name}: {case.case} is not scored", str(error)
            continue
        is_reached = np.isfinite(simulation["thickness_mm"])
        with np.load(plant_directory / "truth" / f"{case.case}.npz") as truth:
            nodes = np.flatnonzero(is_reached)[KDTree(simulation["xyz"][is_reached]).query(truth["xyz"])[1]]
            errors_mm.append(np.abs(simulation["thickness_mm"][nodes] - truth["thickness_mm"]).mean())
            is_defect = truth["defect"] > 0
        if is_defect.any():
            precisions.append(average_precision_score(is_defect, simulation["risk"][nodes]))
            prevalences.append(is_defect.mean())
    yield (
        f"{plant_directory.name}: thickness MAE on {len(errors_mm)} runs",
        f"{np.mean(errors_mm):.3f} mm, at most {max(errors_mm):.3f} mm",
    )
    yield (
        f"{plant_directory.name}: macro AP of `risk` on {len(precisions)} runs with defects",
        f"{np.mean(precisions):.2f}, at a prevalence of {np.mean(prevalences):.3f}",
    )
