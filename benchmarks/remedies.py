"""Evaluate the first remedy of `formrisk predict` with the demo plant's own forming model.

    python benchmarks/remedies.py DIRECTORY [--seed 1] [--by design]

Every NG run is predicted with the fold that held out its design. The search has no access to the demo's
model. A run counts as improved only if its first remedy strictly reduces the true defect area. A run with no
remedy does not, nor does one whose first remedy is a larger radius, which the demo's model cannot apply.
DIRECTORY stores the plant and its bundle, so a second call does not train again.
"""

import argparse
import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import formrisk
from formrisk.demo import shells
from formrisk.demo.forming import Mould, simulate_forming
from formrisk.demo.oven import FormingRecipe
from formrisk.demo.part_catalogue import build_parts
from formrisk.demo.simulated_runs import sample_mould, simulate_runs
from formrisk.execution.runner import JobRunner
from formrisk.inference.explanation.explanation_records import SettingChange
from formrisk.inference.explanation.prediction_explainer import add_explanations
from formrisk.inference.prediction_options import PredictionOptions
from formrisk.inference.predictor import BundlePredictor

RECIPE_FIELDS = {"Heating time": "heating_s", "Vacuum": "vacuum_kpa", "Sheet thickness": "sheet_mm"}


def prepare_bundle(
    directory: Path, seed: int, split_by: str, jobs: int | None
) -> tuple[Path, formrisk.Bundle]:
    plant_directory = directory / f"plant-{seed}"
    bundle_directory = directory / f"bundle-{seed}-default-{split_by}"
    if not plant_directory.exists():
        formrisk.write_demo(plant_directory, seed)
    if not (bundle_directory / "SHA256SUMS").exists():
        overrides = [
            "models={default: {type: default}}",
            f"splits={{held: {{type: leave_one_out, by: {split_by}}}}}",
        ]
        formrisk.run(plant_directory / "manifest.yaml", bundle_directory, overrides=overrides, jobs=jobs)
    return plant_directory, formrisk.open_bundle(bundle_directory)


def iter_ng_runs(plant_directory: Path, seed: int) -> Iterator[tuple[dict[str, str], Mould, FormingRecipe]]:
    """Yield the row of cases.csv, the mould and the true recipe of each NG run."""
    with (plant_directory / "cases.csv").open(encoding="utf-8-sig") as file:
        cases = iter(list(csv.DictReader(file)))
    for part in build_parts(seed):
        surface = shells.tessellate_shell(shells.build_shell(part))
        mould = sample_mould(part.name, surface)
        for run in simulate_runs(part.name, surface, seed):
            if (case := next(cases))["status"] == "NG":
                yield case, mould, run.recipe


def simulate_defect_percent(mould: Mould, recipe: FormingRecipe, changes: Sequence[SettingChange]) -> float:
    recipe = replace(recipe, upper_c=recipe.upper_c.copy(), lower_c=recipe.lower_c.copy())
    for change in changes:
        if change.channel in RECIPE_FIELDS:
            recipe = replace(recipe, **{RECIPE_FIELDS[change.channel]: change.after})
        else:
            layer, _, zone = change.channel.split()
            {"Upper": recipe.upper_c, "Lower": recipe.lower_c}[layer][int(zone) - 1] = change.after
    return float(100 * np.any(list(simulate_forming(mould, recipe).defects.values()), axis=0).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--by", default="design", help="What a fold holds out: design or family.")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    plant_directory, bundle = prepare_bundle(options.directory, options.seed, options.by, options.jobs)
    first_ratios, all_ratios, radius_count, missing_count, untested_count = [], [], 0, 0, 0
    with JobRunner(options.jobs) as runner:
        for case, mould, recipe in iter_ng_runs(plant_directory, options.seed):
            predictor = BundlePredictor(bundle, PredictionOptions(fold=case["design"]), runner)
            scenarios = predictor.build_scenarios(
                [plant_directory / case["cad"]], [plant_directory / case["process"]]
            )
            (prediction,) = add_explanations(predictor, scenarios, predictor.predict(scenarios))
            assert not prediction.trust.in_training
            remedies, before = prediction.remedies, simulate_defect_percent(mould, recipe, ())
            # A larger radius has no `changes`, so its ratio is 1.
            ratios = [simulate_defect_percent(mould, recipe, remedy.changes) / before for remedy in remedies]
            first_ratios.append(ratios[0] if ratios else 1.0)
            all_ratios += [ratio for ratio, remedy in zip(ratios, remedies, strict=True) if not remedy.radius]
            missing_count += not remedies
            radius_count += bool(remedies and remedies[0].radius)
            untested_count += bool(remedies and not remedies[0].is_tested)
            results = "; ".join(
                f"{remedy.kind} {remedy.part_area_after_mm2 / remedy.part_area_before_mm2:.2f}, {ratio:.2f}"
                for remedy, ratio in zip(remedies, ratios, strict=True)
            )
            print(f"{case['case']} {before:.2f}% defective. Predicted, true ratio: {results}", flush=True)

    first = np.array(first_ratios)
    print(
        f"\nThe first remedy reduces the true defect area in {(first < 1).sum()} of {len(first)} NG runs "
        f"({(first < 1).mean():.0%}), and increases it in {(first > 1).sum()}.\n"
        f"Median reduction: {1 - np.median(first):.0%}. No remedy: {missing_count}. "
        f"A larger radius: {radius_count}. Outside the tested range: {untested_count}.\n"
        f"Of all {len(all_ratios)} listed recipe changes, {(np.array(all_ratios) < 1).sum()} reduce it."
    )


if __name__ == "__main__":
    main()
