"""Scores a bundle's review of the marks against the true defects of a simulated plant.

python -m benchmarks.doubted_marks BUNDLE PLANT
"""

import argparse
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

import formrisk
from formrisk.bundle.file_names import MARK_REVIEW_TABLE
from formrisk.core.arrays import Bools, Floats
from formrisk.evaluation.grouping import group_rows
from formrisk.evaluation.statistics.separation import compute_roc_auc
from formrisk.geometry.topology import components

# A mark of the shared plants stands for this radius. Defect points this close are also one defect.
MATCH_RADIUS_MM = 20.0


def get_points(rows: Sequence[Mapping[str, str]]) -> Floats:
    return np.array([[float(row[f"{axis}_mm"]) for axis in "xyz"] for row in rows]).reshape(-1, 3)


def is_near(points: Floats, references: Floats) -> Bools:
    return np.asarray(KDTree(references).query(points)[0] <= MATCH_RADIUS_MM)


def format_fraction(count: int, total_count: int) -> str:
    return f"{count} of {total_count}" + (f" ({count / total_count:.2f})" if total_count else "")


def print_scores(rows: Sequence[Mapping[str, str]], cases: Sequence[str], plant_directory: Path) -> None:
    """Print the precision and recall of the rows of mark_review.csv over the held-out `cases`."""
    counts: Counter[str] = Counter()
    doubts: dict[bool, list[float]] = {False: [], True: []}
    rows_by_case = group_rows(rows, "case")
    for case in cases:
        with np.load(plant_directory / "truth" / f"{case}.npz") as truth:
            defect_points = truth["xyz"][truth["defect"] > 0]
        case_rows = rows_by_case.get(case, [])
        marks = [row for row in case_rows if row["kind"] == "mark"]
        for row, is_true in zip(marks, is_near(get_points(marks), defect_points), strict=True):
            is_doubted = row["doubted"] == "true"
            counts.update(
                doubted=is_doubted, false=int(not is_true), found_false=int(is_doubted and not is_true)
            )
            doubts[bool(is_true)].append(float(row["doubt"] or 0))
        patches = get_points([row for row in case_rows if row["kind"] != "mark" and row["doubted"] == "true"])
        pairs = KDTree(defect_points).query_pairs(MATCH_RADIUS_MM, output_type="ndarray")
        defects = components(len(defect_points), pairs)
        is_missed = ~np.isin(defects, defects[is_near(defect_points, get_points(marks))])
        counts.update(
            patches=len(patches),
            true_patches=int(is_near(patches, defect_points).sum()),
            missed_patches=int(is_near(patches, defect_points[is_missed]).sum()),
            missed=len(set(defects[is_missed])),
            found_missed=len(set(defects[is_missed & is_near(defect_points, patches)])),
        )
    print(f"{sum(map(len, doubts.values()))} marks on {len(cases)} held-out runs")
    for name, count, total_count in (
        ("False marks, precision", "found_false", "doubted"),
        ("False marks, recall", "found_false", "false"),
        ("Missed defects, precision", "missed_patches", "patches"),
        ("Missed defects, recall", "found_missed", "missed"),
        ("Unmarked patches on any true defect", "true_patches", "patches"),
    ):
        print(f"{name}: {format_fraction(counts[count], counts[total_count])}")
    if all(doubts.values()):
        print(f"AUC of the doubt for false marks: {compute_roc_auc(doubts[True], doubts[False]):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("plant", type=Path, help="A directory with truth/<case>.npz.")
    arguments = parser.parse_args()
    bundle = formrisk.open_bundle(arguments.bundle)
    rows_by_target = group_rows(bundle.table(MARK_REVIEW_TABLE), "target")
    for summary in bundle.read_json("mark_review.json")["targets"]:
        print(summary["target"], summary["experiment"], summary["reason"], *summary["withheld"])
        cases = {
            row["case"]
            for row in bundle.table("scores.csv")
            if row["value"] and all(row[key] == summary[key] for key in ("split", "experiment", "target"))
        }
        print_scores(rows_by_target.get(summary["target"], []), sorted(cases), arguments.plant)


if __name__ == "__main__":
    main()
