"""Evaluate the proposals of `formrisk optimize` with the demo plant's forming simulation.

    python benchmarks/optimize.py DIRECTORY [--seed 1] [--model default] [--by design] [--random]

Every defective run is a starting point, optimized with the model of the fold that held it out. The search
has no access to the plant's forming model. Each recipe is scored as it is, and over repeated runs with the
plant's normal variation. DIRECTORY stores the plant and its bundle, so a second call does not train again.
"""

import argparse
import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import wilcoxon

import formrisk
from formrisk.core.arrays import Floats
from formrisk.demo import shells
from formrisk.demo.forming import Mould, simulate_forming
from formrisk.demo.oven import ZONES_MM, FormingRecipe, sample_recipe
from formrisk.demo.part_catalogue import build_parts
from formrisk.demo.simulated_runs import sample_mould, simulate_runs
from formrisk.execution.runner import JobRunner
from formrisk.inference.optimization.optimization_problem import OptimizationProblem
from formrisk.inference.optimization.recipe_optimization import SearchOptions, build_proposal
from formrisk.inference.prediction_options import PredictionOptions
from formrisk.inference.predictor import BundlePredictor

# The minimum, maximum and step of each channel.
CHANNEL_BOUNDS = {
    "Upper heater {zone}": (270, 410, 1),
    "Lower heater {zone}": (240, 370, 1),
    "Heating time": (55, 65, 0.1),
    "Vacuum": (70, 85, 0.1),
}
REPEAT_COUNT = 40


def prepare_plant_and_bundle(
    directory: Path, seed: int, model: str, split_by: str, job_count: int
) -> tuple[Path, formrisk.Bundle]:
    plant_directory = directory / f"plant-{seed}"
    bundle_directory = directory / f"bundle-{seed}-{model}-{split_by}"
    if not plant_directory.exists():
        formrisk.write_demo(plant_directory, seed)
    rows = [("channel", "min", "max", "step"), *((name, *bounds) for name, bounds in CHANNEL_BOUNDS.items())]
    (directory / "bounds.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    if not (bundle_directory / "SHA256SUMS").exists():
        overrides = [
            "preprocessing={mesh: {type: graph, size: 1000}}",
            f"models={{default: {{type: {model}, input: mesh}}}}",
            f"splits={{held: {{type: leave_one_out, by: {split_by}}}}}",
        ]
        formrisk.run(plant_directory / "manifest.yaml", bundle_directory, overrides=overrides, jobs=job_count)
    return plant_directory, formrisk.open_bundle(bundle_directory)


def apply_values(recipe: FormingRecipe, values: dict[str, float]) -> FormingRecipe:
    """Return `recipe` with the channels in `values` replaced."""

    def build_layer_temperatures(name: str, actual_c: Floats) -> Floats:
        return np.array(
            [values.get(f"{name} heater {zone + 1:02}", actual_c[zone]) for zone in range(len(ZONES_MM))]
        )

    return replace(
        recipe,
        upper_c=build_layer_temperatures("Upper", recipe.upper_c),
        lower_c=build_layer_temperatures("Lower", recipe.lower_c),
        heating_s=values.get("Heating time", recipe.heating_s),
        vacuum_kpa=values.get("Vacuum", recipe.vacuum_kpa),
    )


def simulate_defect_percent(mould: Mould, recipe: FormingRecipe) -> float:
    return 100 * np.any(list(simulate_forming(mould, recipe).defects.values()), axis=0).mean()


def simulate_repeats(mould: Mould, recipe: FormingRecipe, seed: int) -> Floats:
    """Return the defective percentage of runs that vary around `recipe` as the plant's standard runs do.

    The gauge and the grade are drawn again. Recipes with the same `seed` get the same variation.
    """
    rng = np.random.default_rng(seed)
    percentages = []
    for _ in range(REPEAT_COUNT):
        standard = sample_recipe(rng, 0, 0)
        repeat = replace(
            standard,
            upper_c=recipe.upper_c + standard.upper_c - 340,
            lower_c=recipe.lower_c + standard.lower_c - 300,
            heating_s=recipe.heating_s + standard.heating_s - 60,
            vacuum_kpa=recipe.vacuum_kpa + standard.vacuum_kpa - 80,
        )
        percentages.append(simulate_defect_percent(mould, repeat))
    return np.array(percentages)


def run_random_search(problem: OptimizationProblem, budget: int, seed: int) -> Floats:
    """Return the point with the lowest cost among `budget` uniform random points within the bounds."""
    space = problem.space
    samples = np.random.default_rng(seed).uniform(space.low, space.high, (budget - 1, len(space.names)))
    points = np.vstack([space.start, space.project_points(samples)])
    return points[np.nanargmin(problem.compute_costs(points))]


def compare_with_proposal(values: Floats, proposal_values: Floats) -> str:
    """Return the counts of starts where the proposal is better and worse, with Wilcoxon's p-value."""
    counts = f"{(proposal_values < values).sum()}, {(proposal_values > values).sum()}"
    if (proposal_values == values).all():
        return counts
    return f"{counts} (p = {wilcoxon(proposal_values, values).pvalue:.2g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--model", default="default")
    parser.add_argument("--by", default="design")
    parser.add_argument("--budget", type=int, default=200)
    parser.add_argument("--every", type=int, default=1, help="Use only every nth starting point.")
    parser.add_argument("--caution", type=float, default=1.0)
    parser.add_argument("--random", action="store_true", help="Add a random search with the same budget.")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    plant_directory, bundle = prepare_plant_and_bundle(
        options.directory, options.seed, options.model, options.by, options.jobs
    )
    with (plant_directory / "cases.csv").open(encoding="utf-8-sig") as file:
        cases = iter(list(csv.DictReader(file)))
    starts = []
    for part in build_parts(options.seed):
        surface = shells.tessellate_shell(shells.build_shell(part))
        mould = sample_mould(part.name, surface)
        for run in simulate_runs(part.name, surface, options.seed):
            case = next(cases)
            if case["status"] == "NG":
                starts.append((case, mould, run.recipe))

    areas: dict[str, list[float]] = {}
    repeat_areas: dict[str, list[Floats]] = {}
    change_counts: dict[str, list[int]] = {}
    violation_count = 0
    with JobRunner(options.jobs) as runner:
        for start_index, (case, mould, recipe) in enumerate(starts[:: options.every]):
            predictor = BundlePredictor(bundle, PredictionOptions(fold=case[options.by]), runner)
            files = (
                plant_directory / case["cad"],
                plant_directory / case["process"],
                options.directory / "bounds.csv",
            )
            problem = OptimizationProblem(predictor, *files, None, options.caution)
            search = SearchOptions(options.budget, start_index, options.caution, None)
            proposal = build_proposal(predictor, problem, search, lambda *_: None)
            assert not proposal.after.trust.in_training
            names = problem.space.names
            points = {
                "start": problem.space.sheet_values,
                "proposal": np.array([proposal.values[name] for name in names]),
                "median recipe": problem.space.median,
            }
            if options.random:
                points["random search"] = run_random_search(problem, options.budget, start_index)
            for method, point in points.items():
                values = {} if method == "start" else dict(zip(names, point, strict=True))
                changed_recipe = apply_values(recipe, values)
                areas.setdefault(method, []).append(simulate_defect_percent(mould, changed_recipe))
                repeat_areas.setdefault(method, []).append(
                    simulate_repeats(mould, changed_recipe, start_index)
                )
                change_counts.setdefault(method, []).append((point != problem.space.sheet_values).sum())
            for name in names:
                low, high, _ = next(bounds for key, bounds in CHANNEL_BOUNDS.items() if name[:12] == key[:12])
                violation_count += sum(
                    not low <= row[name] <= high for row in [*proposal.history, proposal.values]
                )
            predicted = [
                prediction.figures["expected_area_percent"]
                for prediction in (proposal.before, proposal.after)
            ]
            simulated_text = "  ".join(
                f"{method} {areas[method][-1]:.2f} ({repeat_areas[method][-1].mean():.3f})"
                for method in areas
            )
            print(
                f"{case['case']} predicted {predicted[0]:.2f} -> {predicted[1]:.2f}; true: {simulated_text}",
                flush=True,
            )

    start_count = len(areas["start"])
    print(f"\n{start_count} starts; values outside the bounds in any trial or proposal: {violation_count}")
    print(
        "| Recipe | Channels changed | Defect area, % | Proposal better, worse "
        "| Defect area in repeats, % | Proposal better, worse | Defective repeats |\n" + "|---" * 7 + "|"
    )
    repeat_means = {method: np.mean(values, axis=1) for method, values in repeat_areas.items()}
    for method in areas:
        print(
            f"| {method} | {np.mean(change_counts[method]):.0f} | {np.mean(areas[method]):.3f} "
            f"| {compare_with_proposal(np.array(areas[method]), np.array(areas['proposal']))} "
            f"| {repeat_means[method].mean():.3f} "
            f"| {compare_with_proposal(repeat_means[method], repeat_means['proposal'])} "
            f"| {np.mean(np.array(repeat_areas[method]) > 0):.0%} |"
        )


if __name__ == "__main__":
    main()
