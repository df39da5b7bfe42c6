"""Measure the size and speed of a large report. Its bundle is built by replicating a small run.

python -m benchmarks.report [--experiments 40] [--cases 100] [--nodes 12000] [--keep DIRECTORY]
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import expit

import formrisk
from formrisk.bundle.bundle_writer import CHECKSUMS_FILE, BundleWriter
from formrisk.core.examples import Fold
from formrisk.core.labels import Label, Output
from formrisk.evaluation import scoring_metadata
from formrisk.evaluation.metrics.node_metrics import (
    AveragePrecision,
    BinaryCrossEntropy,
    IntersectionOverUnion,
)
from formrisk.evaluation.score_accumulator import ScoreAccumulator
from tests.report.page_driver import PageDriver, open_browser
from tests.support.plant import Plant

DESIGN_COUNT = 10
SPLIT = "new_design"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"experiments": 40, "cases": 100, "nodes": 12_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path, help="New directory in which to keep the synthetic bundle.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.keep or Path(temporary_directory, "large")
        write_large_bundle(
            run_small_plant(Path(temporary_directory), options.nodes),
            directory,
            options.experiments,
            options.cases,
        )
        start_time = time.process_time()
        report_path = formrisk.write_report(directory)
        print(f"writing the report  {time.process_time() - start_time:6.1f} CPU s")
        for name in ("predictions", "report.html", "report_files"):
            files = [path for path in (directory / name, *(directory / name).rglob("*")) if path.is_file()]
            print(f"{name:<20}{sum(path.stat().st_size for path in files) / 1e6:6.1f} MB")
        time_page_interactions(report_path)


def run_small_plant(directory: Path, node_count: int) -> formrisk.Bundle:
    plant = Plant(directory / "plant")
    plant.keep_cases("a0", "b0")
    manifest = plant.write_manifest(
        grid={"nodes": node_count},
        targets={
            "defect": {
                "type": "annotations",
                "frame": "cad",
                "radius_mm": 20,
                "by_type": False,
                "seed": False,
            }
        },
        preprocessing={"mesh": {"type": "graph", "size": 1500}},
        models={"trees": {"type": "boosted_trees", "input": "mesh", "rounds": 1}},
        metrics=["bce", "ap", "iou"],
    )
    return formrisk.run(manifest, directory / "small", jobs=1)


def write_large_bundle(
    small_bundle: formrisk.Bundle, directory: Path, experiment_count: int, case_count: int
) -> None:
    """Replicate the first design, case and experiment of `small_bundle`, with new random predictions."""
    shutil.copytree(
        small_bundle.directory, directory, ignore=shutil.ignore_patterns(CHECKSUMS_FILE, "predictions")
    )
    writer = BundleWriter(directory)
    experiments = [f"trees{index}" for index in range(experiment_count)]
    design_by_case = {f"case{index:03}": f"design{index % DESIGN_COUNT}" for index in range(case_count)}
    folds = [
        Fold(
            design,
            *(
                tuple(case for case in design_by_case if (design_by_case[case] == design) == is_test)
                for is_test in (False, True)
            ),
        )
        for design in dict.fromkeys(design_by_case.values())
    ]
    _write_documents(writer, small_bundle, experiments, design_by_case, folds)
    accumulator = ScoreAccumulator(
        scoring_metadata.RunMetadata(
            "prediction",
            {
                case: scoring_metadata.CaseMetadata("line", design, "NG")
                for case, design in design_by_case.items()
            },
            {
                name: scoring_metadata.ExperimentMetadata(
                    name, "boosted_trees", "mesh", 1500, targets=("defect",)
                )
                for name in experiments
            },
            {SPLIT: scoring_metadata.SplitMetadata("design", folds)},
            {"bce": BinaryCrossEntropy(), "ap": AveragePrecision(), "iou": IntersectionOverUnion()},
            {"defect": ()},
        )
    )
    arrays, targets = small_bundle.grid("a"), small_bundle.targets("a0")
    rng = np.random.default_rng(0)
    grid = scoring_metadata.StoredGrid(
        *(arrays[key] for key in ("xyz", "area", "cad_face", "edges", "edge_length_mm"))
    )
    labels = {"defect": Label(Output("binary"), targets["defect"], targets["defect_mask"])}
    for case, design in design_by_case.items():
        writer.write_arrays(f"targets/{case}.npz", targets)
        truth = scoring_metadata.GroundTruth(case, grid, labels, {"defect": "weak"})
        for name, signal in zip(experiments, np.linspace(1, 5, experiment_count), strict=True):
            logit = signal * targets["defect"] + rng.normal(-4, 1.5, len(grid.xyz))
            prediction = {"defect": expit(logit).astype(np.float32)}
            writer.write_arrays(f"predictions/{SPLIT}/{name}/0/{case}.npz", prediction)
            accumulator.add_case(scoring_metadata.FitMetadata(SPLIT, design, name, 0), truth, prediction)
    for name, table in accumulator.build_tables().items():
        writer.write_table(name, table.rows, table.columns)


def _write_documents(
    writer: BundleWriter,
    small_bundle: formrisk.Bundle,
    experiments: list[str],
    design_by_case: dict[str, str],
    folds: list[Fold],
) -> None:
    designs = [fold.name for fold in folds]
    for design in designs:
        writer.write_arrays(f"grids/{design}.npz", small_bundle.grid("a"))
    names = {"cases": design_by_case, "designs": designs, "experiments": experiments}
    writer.write_json(
        "index.json",
        small_bundle.index
        | {kind: {name: name for name in members} for kind, members in names.items()}
        | {"folds": {SPLIT: {name: name for name in designs}}},
    )
    fit = small_bundle.provenance["fits"][0]
    fits = [fit | {"fold": design, "experiment": name} for name in experiments for design in designs]
    fold_records = [
        {"split": SPLIT, "fold": fold.name, "train": fold.train, "test": fold.test} for fold in folds
    ]
    writer.write_json("provenance.json", small_bundle.provenance | {"fits": fits, "folds": fold_records})
    readiness = small_bundle.read_json("readiness.json")
    row = small_bundle.table("inputs/cases.csv")[0]
    case_fields = [{"case": case, "design": design} for case, design in design_by_case.items()]
    writer.write_json(
        "readiness.json", readiness | {"cases": [readiness["cases"][0] | case for case in case_fields]}
    )
    writer.write_table("inputs/cases.csv", [row | case for case in case_fields])

    catalogue = small_bundle.read_json("display/catalogue.json")
    (entry,), (sampling,) = catalogue["experiments"].values(), catalogue["samplings"].values()
    catalogue["experiments"] = {name: entry | {"model": name} for name in experiments}
    sampling["coarse"] = dict.fromkeys(designs, sampling["coarse"]["a"])
    tensor, process = sampling["masks"]["all"], catalogue["process"]["all"]
    for by_case in (sampling["samples"], tensor["columns"], process["cases"], catalogue["heaters"]["cases"]):
        by_case |= dict.fromkeys(design_by_case, by_case["a0"])
    writer.write_json("display/catalogue.json", catalogue)


def time_page_interactions(report_path: Path) -> None:
    def print_step(step: str) -> None:
        nonlocal start_time
        decoded_count = driver.page.evaluate("decodings")
        file_count = len(driver.requested_files) - 1
        print(
            f"{step:<20}{time.perf_counter() - start_time:6.1f} s, "
            f"{decoded_count} arrays and {file_count} files so far"
        )
        start_time = time.perf_counter()

    with open_browser() as browser:
        if browser is None:
            raise SystemExit("Chromium is not on PATH, so the page was not opened.")
        start_time = time.perf_counter()
        with PageDriver(browser, report_path) as driver:
            print_step("first screen")
            for name in ("scores", "cases", "case"):
                driver.set_url_state(page=name)
                print_step(name)
            driver.select_options(case=driver.get_options("case")[-1])
            print_step("another case")
            driver.page.locator("#case-tools input[name=cutoff]").fill("0.2")
            driver.wait_until_idle()
            print_step("another cutoff")
            print("errors and requests:", driver.pop_errors() or "none")


if __name__ == "__main__":
    main()
