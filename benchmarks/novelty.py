"""Check that shape novelty is lowest for unseen revisions, then unseen families, then unrelated parts.

    python benchmarks/novelty.py BUNDLE [CAD_DIRECTORY]

The bundle's cases need a family column. Each design is measured against all the others, and then against
the other families only. Each unrelated part is measured against all of the bundle's designs.
"""

import argparse
from pathlib import Path

import numpy as np

import formrisk
from formrisk.execution.runner import JobRunner
from formrisk.inference.diagnostics.shape_novelty import TrainingShapes
from formrisk.inference.inputs.plan_restoration import read_inference_metadata
from formrisk.inference.prediction_options import PredictionOptions
from formrisk.inference.predictor import BundlePredictor
from formrisk.intake.cad import CAD_SUFFIXES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("cad_directory", type=Path, nargs="?")
    options = parser.parse_args()
    bundle = formrisk.open_bundle(options.bundle)
    metadata = read_inference_metadata(bundle)
    training_shapes = TrainingShapes(bundle, metadata)
    family_by_design = {row["design"]: row["family"] for row in bundle.table("inputs/cases.csv")}
    oriented_designs = training_shapes.get_oriented_designs(metadata.cases)
    scores: dict[str, dict[str, float]] = {"unseen revision": {}, "unseen family": {}, "unrelated part": {}}
    for oriented_design in oriented_designs:
        design = oriented_design[0]
        other_designs = [other for other in oriented_designs if other[0] != design]
        other_family_designs = [
            other for other in other_designs if family_by_design[other[0]] != family_by_design[design]
        ]
        scores["unseen revision"][design] = training_shapes.compute_held_out_distance(
            oriented_design, other_designs
        )
        scores["unseen family"][design] = training_shapes.compute_held_out_distance(
            oriented_design, other_family_designs
        )
    with JobRunner(1) as runner:
        predictor = BundlePredictor(bundle, PredictionOptions(allow_missing=True), runner)
        for path in sorted(options.cad_directory.rglob("*")) if options.cad_directory else ():
            if path.suffix.lower() in CAD_SUFFIXES:
                (prediction,) = predictor.predict(predictor.build_scenarios([path], []))
                scores["unrelated part"][path.name] = prediction.trust.geometry.score
                print(f"{path.name}: {prediction.trust.geometry.score:.1f}", flush=True)

    print("| Parts | Count | Min | Median | Max | Part with min |\n" + "|---" * 6 + "|")
    for category, score_by_name in scores.items():
        if score_by_name:
            min_score, median_score, max_score = np.percentile(list(score_by_name.values()), [0, 50, 100])
            nearest_name = min(score_by_name, key=score_by_name.__getitem__)
            print(
                f"| {category} | {len(score_by_name)} | {min_score:.2f} | {median_score:.2f} "
                f"| {max_score:.2f} | {nearest_name} |"
            )


if __name__ == "__main__":
    main()
