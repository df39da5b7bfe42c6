"""Measure the ranking of heater layouts on simulated plants whose footprints are removed.

    python -m benchmarks.heater_layout PLANT_DIRECTORY...

A directory has a manifest.yaml with footprints, and truth/<case>.npz with `xyz` and `defect`. Without a
directory, a demo plant is generated. The score is the calibrated simulation's macro AP against the true
defects of held-out designs, without the learned part of `default`.
"""

import argparse
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from scipy.spatial import KDTree
from sklearn.metrics import average_precision_score

import formrisk
from benchmarks.accuracy.context import EXTERNAL_PLANT_FORMING, read_minimal_manifest
from formrisk.core.arrays import Bools, Floats, Ints
from formrisk.demo import shells
from formrisk.demo.plant import build_parts
from formrisk.demo.simulated_runs import sample_mould, simulate_runs
from formrisk.execution.runner import JobRunner
from formrisk.intake.process.heater_layout import HeaterLayout
from formrisk.manifest.load import load_plan
from formrisk.models.calibration.calibrated_simulation import Calibration
from formrisk.models.calibration.observations import TrainingRun
from formrisk.models.calibration.posterior_fitting import fit_calibration
from formrisk.models.layout_ranking.ranking import calibrate_with_layouts
from formrisk.pipeline.stages.response_jobs import run_responses
from formrisk.pipeline.stages.study import prepare_study
from formrisk.pipeline.stages.target_building import index_labels_by_output

_SINGLE_DESIGN_FOLD_COUNT = 3


@dataclass(frozen=True)
class PlantRun:
    design: str
    training: TrainingRun
    truth_nodes: Ints  # the grid node nearest to each point of the truth
    is_defective: Bools  # of each such point


def write_demo_plant(directory: Path) -> None:
    """Write the demo with its true defects. An OK run has none."""
    formrisk.write_demo(directory)
    (directory / "truth").mkdir()
    cases = iter(pd.read_csv(directory / "cases.csv")["case"])
    for part in build_parts(0):
        surface = shells.tessellate_shell(shells.build_shell(part))
        for run in simulate_runs(part.name, surface):
            defect = np.any(list(run.part.defects.values()), axis=0) & bool(run.inspection.marks)
            np.savez(
                directory / f"truth/{next(cases)}.npz",
                xyz=sample_mould(part.name, surface).xyz,
                defect=defect,
            )


def load_plant(directory: Path, node_count: int, job_count: int | None) -> tuple[list[PlantRun], Floats]:
    """Return the runs, simulated without footprints, and the true footprints of the upper layer."""
    manifest = read_minimal_manifest(directory.resolve() / "manifest.yaml")
    (dataset,) = manifest["datasets"].values()
    table = pd.read_csv(dataset["heaters"].pop("footprints")).query("layer == 'upper'").sort_values("zone")
    dataset.setdefault("forming", EXTERNAL_PLANT_FORMING)
    manifest |= {"grid": {"nodes": node_count}, "targets": {"defect": manifest["targets"]["defect"]}}
    runs = []
    with tempfile.TemporaryDirectory() as temporary_directory, JobRunner(job_count) as runner:
        path = Path(temporary_directory, "manifest.yaml")
        path.write_text(yaml.safe_dump(manifest, allow_unicode=True), encoding="utf-8")
        study = prepare_study(load_plan(path, ()), runner)
        label_keys = next(iter(study.targets.values())).label_keys
        for case, simulation in run_responses(study.simulations, runner).items():
            if simulation.key and case in label_keys:
                response, truth = runner.cache[simulation.key], np.load(directory / f"truth/{case}.npz")
                labels = index_labels_by_output("defect", runner.cache[label_keys[case]])
                training = TrainingRun(response, labels["defect"], labels)
                nodes = KDTree(response.grid.xyz).query(truth["xyz"])[1]
                runs.append(PlantRun(study.entries[case].design, training, nodes, truth["defect"] > 0))
    return runs, table[["x_min", "x_max", "y_min", "y_max"]].to_numpy(float)


def shuffle_zones(runs: Sequence[PlantRun], is_per_run: bool) -> list[PlantRun]:
    """Permute the zones: equally in all runs, as an irregular numbering does, or independently in each."""
    shuffled = []
    for index, run in enumerate(runs):
        response, rng = run.training.response, np.random.default_rng(index if is_per_run else 0)
        heating = response.zone_heating
        assert heating
        heating = replace(heating, zone_anomalies=rng.permutation(heating.zone_anomalies))
        training = replace(run.training, response=replace(response, zone_heating=heating))
        shuffled.append(replace(run, training=training))
    return shuffled


def compute_macro_ap(calibration: Calibration, runs: Sequence[PlantRun]) -> float:
    scores = [
        average_precision_score(
            run.is_defective, calibration.predict_fields(run.training.response).defect[run.truth_nodes]
        )
        for run in runs
        if run.is_defective.any()
    ]
    return float(np.mean(scores))


def has_true_grid(layout: Mapping[str, Any], true_footprints_mm: Floats) -> bool:
    """Return whether the zones other than strips have the same order along X and Y as the true ones."""
    start, trailing_count = (len(layout.get(key, ())) for key in ("strips_before", "strips_after"))
    signs = []
    for footprints_mm in HeaterLayout(**layout).build_footprints(), true_footprints_mm:
        centres = footprints_mm[start : len(footprints_mm) - trailing_count].reshape(-1, 2, 2).mean(axis=2)
        signs.append(np.sign((centres[:, None] - centres).round()))
    return np.array_equal(*signs)


def measure_fold(
    variants: Mapping[str, Sequence[PlantRun]], training_designs: Sequence[str], true_footprints_mm: Floats
) -> dict[str, Any]:
    def select_runs(runs: Sequence[PlantRun]) -> tuple[list[TrainingRun], list[PlantRun]]:
        training = [run.training for run in runs if run.design in training_designs]
        return training, [run for run in runs if run.design not in training_designs]

    def calibrate(runs: Sequence[TrainingRun], rng: np.random.Generator) -> Calibration:
        """Shuffling does not change a uniform sheet, so all variants share its calibration."""
        return uniform if runs[0].response.zone_heating else fit_calibration(runs, rng)

    training, test = select_runs(variants["ranked"])
    uniform = fit_calibration(training, np.random.default_rng(0))
    row: dict[str, Any] = {"runs": len(training), "AP uniform": compute_macro_ap(uniform, test)}
    for name, runs in variants.items():
        training, test = select_runs(runs)
        calibration = calibrate_with_layouts(training, calibrate, np.random.default_rng(0))
        layouts = calibration.layouts[0].summary["layouts"]
        row |= {f"AP {name}": compute_macro_ap(calibration, test), f"p {name}": layouts[0]["probability"]}
        if name == "ranked":
            matches = [has_true_grid(entry["layout"], true_footprints_mm) for entry in layouts]
            row["true rank"] = matches.index(True) + 1 if any(matches) else None
    return row


def measure_plant(runs: Sequence[PlantRun], true_footprints_mm: Floats) -> Iterator[dict[str, Any]]:
    """Train on each of the first designs, then on all but the last two. `p` is that of the best layout."""
    designs = list(dict.fromkeys(run.design for run in runs))
    variants = {
        "ranked": runs,
        "renumbered": shuffle_zones(runs, False),
        "shuffled": shuffle_zones(runs, True),
    }
    for training_designs in [*([design] for design in designs[:_SINGLE_DESIGN_FOLD_COUNT]), designs[:-2]]:
        yield measure_fold(variants, training_designs, true_footprints_mm)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--nodes", type=int, default=6000, help="Grid nodes.")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        if not (directories := arguments.directories):
            directories = [Path(temporary_directory, "demo")]
            write_demo_plant(directories[0])
        for directory in directories:
            rows = measure_plant(*load_plant(directory, arguments.nodes, arguments.jobs))
            print(directory.name, pd.DataFrame(rows).round(2).to_string(index=False), sep="\n", flush=True)


if __name__ == "__main__":
    main()
