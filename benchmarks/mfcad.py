"""Measure face accuracy on MFCAD's held-out parts. This requires the plugin in plugins/formrisk-mfcad.

python benchmarks/mfcad.py mfcad.tar.xz [--out DIR] [--set key=value ...]
"""

import argparse
import shutil
import sys
import tarfile
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import formrisk

TARGET_ACCURACY = 0.97


def report_progress(stage: str, completed: int, total: int) -> None:
    if completed in (0, total):
        print(f"{time.strftime('%X')} {stage}: {completed} of {total}", file=sys.stderr)


def print_accuracy(bundle: formrisk.Bundle) -> float:
    """Print each experiment's accuracy, and return uvnet's lowest accuracy over all held-out faces."""
    rows_by_experiment = defaultdict(list)
    for row in bundle.table("scores.csv"):
        if row["metric"] == "face_accuracy" and not row["region"]:
            rows_by_experiment[row["model"], row["experiment"], row["seed"]].append(row)
    pooled_accuracies = defaultdict(list)
    for (model, experiment, seed), rows in rows_by_experiment.items():
        accuracy = np.array([float(row["value"] or 0) for row in rows])
        face_counts = np.array([len(np.unique(bundle.grid(row["design"])["cad_face"])) for row in rows])
        pooled_accuracies[model].append(np.average(accuracy, weights=face_counts))
        print(
            f"{experiment}, seed {seed}: {accuracy.mean():.2%} as the mean of {len(rows)} parts, "
            f"{pooled_accuracies[model][-1]:.2%} of {face_counts.sum():,} faces"
        )
    return min(pooled_accuracies["uvnet"], default=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("archive", type=Path, help="Archive with mfcad/labels.csv and mfcad/step/.")
    parser.add_argument("--out", type=Path, help="Output directory for the bundle. Default: temporary.")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="Override a manifest key."
    )
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        with tarfile.open(options.archive) as archive:
            archive.extractall(directory, filter="data")
        manifest = shutil.copy(Path(__file__).with_suffix(".yaml"), directory)
        output_directory = options.out or Path(directory, "bundle")
        start_time = time.perf_counter()
        bundle = formrisk.run(
            manifest, output_directory, overrides=options.set, jobs=options.jobs, progress=report_progress
        )
        print(f"The run took {time.perf_counter() - start_time:.0f} s.")
        is_target_met = print_accuracy(bundle) >= TARGET_ACCURACY and not bundle.failure_count
    print(f"The target accuracy of {TARGET_ACCURACY:.0%} is {'met' if is_target_met else 'missed'}.")
    return 0 if is_target_met else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (formrisk.FormriskError, OSError, tarfile.TarError) as error:
        sys.exit(str(error))
