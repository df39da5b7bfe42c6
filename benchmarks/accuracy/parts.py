"""The parts of the accuracy protocol. Each runs its manifests and returns Markdown.

The docstring of each part is printed as its heading.
"""

import os
from copy import deepcopy
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import formrisk
from benchmarks.accuracy.context import AccuracyContext, add_forming_block, read_minimal_manifest
from benchmarks.accuracy.tables import (
    compute_case_means,
    format_accuracy_table,
    format_markdown_table,
    read_scores,
)
from benchmarks.accuracy.true_defects import evaluate_training_sizes, evaluate_true_defects

TEST_DESIGNS = ("panel_r03", "trim_r03", "tub_r03")  # not used to develop the default model
FIRST_TEST_DEMO_SEED = 101  # development used the demo plants of seeds 0 and 1

DESIGN_AND_FAMILY_SPLITS = {
    "design": {"type": "leave_one_out", "by": "design"},
    "family": {"type": "leave_one_out", "by": "family"},
}
THREE_FOLD_SPLITS = {"three_folds": {"type": "kfold", "by": "design", "folds": 3}}

LOCAL_CHANNELS = ["position", "normal", "curvature", "process"]
CHANNEL_MASKS = {
    "local": {"keep": [*LOCAL_CHANNELS, "heater"]},
    "local_zones": {"keep": [*LOCAL_CHANNELS, "heater_upper", "heater_lower", "heater_difference"]},
}
TREE_MODELS = {
    "trees_all": {"type": "boosted_trees"},
    **{f"trees_{mask}": {"type": "boosted_trees", "masks": mask} for mask in CHANNEL_MASKS},
}
REPRESENTATIONS = {
    "mesh": {"type": "graph", "size": 1500},
    "fine": {"type": "graph", "size": 3000},
    "coarse": {"type": "graph", "size": 750},
    "cloud": {"type": "points", "size": 1024},
    "views": {"type": "image", "size": 48},
    "voxels": {"type": "voxel", "size": 32, "cube": True},
    "patches": {"type": "uv", "size": 10},
}
MODEL_FAMILIES = {
    name: {"type": name, "input": input_name}
    for input_name, names in {
        "fine": ["default"],
        "mesh": ["boosted_trees", "mlp", "meshgraphnet", "graph_unet", "diffusionnet"],
        "cloud": ["transolver", "pointnet"],
        "views": ["unet2d"],
        "voxels": ["unet3d", "fno"],
        "patches": ["uvnet"],
    }.items()
    for name in names
}


def evaluate_plant(context: AccuracyContext) -> str:
    """Compare the default plan, boosted trees and meshgraphnet on the external plant."""
    manifest = context.build_plant_manifest() | {"splits": DESIGN_AND_FAMILY_SPLITS}
    seeded_manifest = manifest | {"training": {"seeds": list(range(context.seed_count))}}
    scores = [read_scores(context.run_manifest("plant", seeded_manifest))]
    scores += _score_trees(context, "plant", manifest, TREE_MODELS)
    scores += _score_families(context, "plant-meshgraphnet", seeded_manifest, ["meshgraphnet"])
    return format_accuracy_table(pd.concat(scores).sort_values("split", kind="stable"), TEST_DESIGNS)


def evaluate_deep_drawing(context: AccuracyContext) -> str:
    """Predict sheet thickness with one blank holder force held out."""
    manifest = read_minimal_manifest(context.data_directory / "deep-drawing/manifest.yaml")
    manifest |= {"grid": {"nodes": 6000}, "splits": {"force": {"type": "leave_one_out", "by": "case"}}}
    bundle = context.run_manifest("drawing", manifest)
    scores = read_scores(bundle, "thickness")
    errors = {
        f"`{model}`": compute_case_means(model_scores, "mae").mean()
        for model, model_scores in scores.groupby("model", sort=False)
    }
    targets = [bundle.targets(case) for case in scores.case.unique()]
    thickness = np.ma.array(
        [arrays["thickness"] for arrays in targets],
        float,
        mask=[~arrays["thickness_mask"] for arrays in targets],
    )
    leave_one_out_mean = (thickness.sum(axis=0) - thickness) / (thickness.count(axis=0) - 1)
    errors["Each node's mean over the training runs"] = (
        np.abs(thickness - leave_one_out_mean).mean(axis=1).mean()
    )
    return format_markdown_table(
        ["Model", "MAE, mm"], [(name, f"{error:.6f}") for name, error in errors.items()]
    )


def evaluate_small_subsets(context: AccuracyContext) -> str:
    """Train on random subsets of 5 designs and 11 runs of the external plant."""
    cases = context.read_cases()
    tables = []
    for seed in range(context.seed_count):
        rng = np.random.default_rng(seed)
        runs = cases[cases.design.isin(rng.choice(cases.design.unique(), 5, replace=False))]
        runs = runs.sample(frac=1, random_state=rng)
        # Round-robin selection over the designs gives every design at least one run.
        subset = runs.loc[
            runs.groupby("design").cumcount().sort_values(kind="stable").index[:11]
        ].sort_index()
        bundle = context.run_manifest(f"few-{seed}", context.build_plant_manifest(subset, f"few-{seed}"))
        defective_count = (subset.status == "NG").sum()
        tables.append(f"Subset {seed}, {defective_count} NG runs:\n\n{_format_table_and_verdict(bundle)}")
    return "\n\n".join(tables)


def evaluate_shuffled_labels(context: AccuracyContext) -> str:
    """Train on the external plant with each run's node labels randomly permuted."""
    grid = {"grid": {"nodes": 6000}}
    label_manifest = context.build_plant_manifest() | grid | {"models": {"constant": "constant"}}
    label_bundle = context.run_manifest("labels", label_manifest)
    cases = context.read_cases().drop(columns="scan")
    rng = np.random.default_rng(0)
    for row_index, case in cases.case[cases.status == "NG"].items():
        defect_nodes = np.flatnonzero(rng.permutation(label_bundle.targets(case)["defect"]))
        path = context.ensure_input_directory() / f"{case}.csv"
        pd.DataFrame({"node": defect_nodes}).to_csv(path, index=False)
        cases.loc[row_index, "annotations"] = str(path)
    manifest = add_forming_block(context.build_plant_manifest(cases, "shuffled")) | grid
    manifest["targets"]["defect"]["frame"] = "cad"
    return _format_table_and_verdict(context.run_manifest("shuffled", manifest))


def evaluate_demo_plants(context: AccuracyContext) -> str:
    """Pool the scores of demo plants whose seeds were not used in development."""
    scores = []
    for seed in range(FIRST_TEST_DEMO_SEED, FIRST_TEST_DEMO_SEED + context.seed_count):
        name = f"demo-{seed}"
        manifest = context.build_demo_manifest(seed) | {
            "grid": {"nodes": 6000},
            "splits": DESIGN_AND_FAMILY_SPLITS,
        }
        plant_scores = [read_scores(context.run_manifest(name, manifest))]
        plant_scores += _score_trees(context, name, manifest, {"trees_all": TREE_MODELS["trees_all"]})
        plant_scores += _score_families(context, f"{name}-meshgraphnet", manifest, ["meshgraphnet"])
        # The plants' designs differ only in depth, so each design is one observation across all plants.
        scores += [table.assign(case=table.case + name) for table in plant_scores]
    return format_accuracy_table(pd.concat(scores).sort_values("split", kind="stable"))


def screen_families(context: AccuracyContext) -> str:
    """Compare every model family on the external plant, with one seed and three folds grouped by design."""
    return format_accuracy_table(_score_all_families(context))


def evaluate_best_families(context: AccuracyContext) -> str:
    """Compare the default and the three best other models of `screen`, holding out one design or family."""
    ap_by_model = {
        model: compute_case_means(model_scores, "ap").mean()
        for model, model_scores in _score_all_families(context).groupby("model")
    }
    best_models = sorted(ap_by_model.keys() - {"default"}, key=ap_by_model.__getitem__, reverse=True)[:3]
    manifest = context.build_plant_manifest()
    manifest |= {"splits": DESIGN_AND_FAMILY_SPLITS, "training": {"seeds": list(range(context.seed_count))}}
    scores = _score_families(context, "finalists", manifest, ["default", *best_models])
    return format_accuracy_table(pd.concat(scores), TEST_DESIGNS)


def evaluate_training_time(context: AccuracyContext) -> str:
    """Measure AP against training time in three folds of the external plant. The machine must be idle."""
    models: dict[str, Any] = {"default": MODEL_FAMILIES["default"]}
    for member_count, step_count, input_name in (
        (1, 50, "coarse"),
        (1, 100, "coarse"),
        (1, 200, "coarse"),
        (3, 200, "mesh"),
    ):
        overrides = {"input": input_name, "members": member_count, "steps": step_count}
        models[f"default_{member_count}x{step_count}"] = MODEL_FAMILIES["default"] | overrides
    for input_name, max_steps in (("coarse", 1600), ("mesh", 800)):
        for step_count in (max_steps >> shift for shift in range(6)):
            network = {"type": "meshgraphnet", "input": input_name, "training": {"steps": step_count}}
            models[f"meshgraphnet_{input_name}_{step_count}"] = network
    manifest = _add_models(context.build_plant_manifest() | {"splits": THREE_FOLD_SPLITS}, models)
    # Use an empty cache: a cached fit reports the training time of the run that computed it.
    with TemporaryDirectory() as cache_directory, patch.dict(os.environ, FORMRISK_CACHE=cache_directory):
        scores = read_scores(context.run_manifest("speed", manifest))
    rows = [
        (model, compute_case_means(model_scores, "ap").mean(), model_scores.train_seconds.median())
        for model, model_scores in scores.groupby("model")
    ]
    results = pd.DataFrame(rows, columns=["model", "ap", "seconds"]).sort_values("seconds")
    is_network = results.model.str.startswith("meshgraphnet")
    target_ap = 0.95 * results.ap[is_network].max()
    network_seconds = results.seconds[is_network & (results.ap >= target_ap)].min()
    table = format_markdown_table(
        ["Model", "AP", "Median fit, s"],
        [(model, f"{ap:.3f}", f"{seconds:.2f}") for model, ap, seconds in results.values],
    )
    lines = [
        table,
        "",
        f"meshgraphnet first reaches {target_ap:.3f}, 95% of its best AP, in {network_seconds:.2f} s.",
    ]
    variants = {"with default settings": results.model == "default", "with its fastest settings": ~is_network}
    for description, is_variant in variants.items():
        seconds = results.seconds[is_variant & (results.ap >= target_ap)].min()
        if np.isnan(seconds):
            outcome = "does not reach that AP"
        else:
            outcome = f"takes {seconds:.2f} s, {seconds / network_seconds:.2f} of that time"
        lines.append(f"The default model {description} {outcome}.")
    return "\n".join([*lines, "Medians over the folds exclude compilation."])


def _add_models(manifest: dict[str, Any], models: dict[str, Any]) -> dict[str, Any]:
    preprocessing = {model["input"]: REPRESENTATIONS[model["input"]] for model in models.values()}
    return manifest | {"preprocessing": preprocessing, "models": deepcopy(models)}


def _score_families(
    context: AccuracyContext, name: str, manifest: dict[str, Any], keys: list[str]
) -> list[pd.DataFrame]:
    models = context.select_models({key: MODEL_FAMILIES[key] for key in keys})
    return [read_scores(context.run_manifest(name, _add_models(manifest, models)))] if models else []


def _score_trees(
    context: AccuracyContext, name: str, manifest: dict[str, Any], models: dict[str, Any]
) -> list[pd.DataFrame]:
    """Score one output with one seed: these trees are deterministic and fit each output independently."""
    models = context.select_models({key: model | {"input": "fine"} for key, model in models.items()})
    if not models:
        return []
    targets = {"defect": manifest["targets"]["defect"] | {"seed": False, "by_type": False}}
    masks = {model["masks"]: CHANNEL_MASKS[model["masks"]] for model in models.values() if "masks" in model}
    manifest = _add_models(manifest, models) | {"targets": targets, "channel_masks": masks}
    return [read_scores(context.run_manifest(f"{name}-trees", manifest))]


def _score_all_families(context: AccuracyContext) -> pd.DataFrame:
    manifest = context.build_plant_manifest() | {"splits": THREE_FOLD_SPLITS}
    return pd.concat(_score_families(context, "screen", manifest, list(MODEL_FAMILIES)))


def _format_table_and_verdict(bundle: formrisk.Bundle) -> str:
    verdict = next(row for row in bundle.table("verdicts.csv") if row["target"] == "defect")
    verdict_line = f"The report's verdict: {verdict['verdict']} {verdict['winner']}"
    return f"{format_accuracy_table(read_scores(bundle))}\n\n{verdict_line}"


PARTS = {
    "truth": evaluate_true_defects,
    "sizes": evaluate_training_sizes,
    "plant": evaluate_plant,
    "drawing": evaluate_deep_drawing,
    "few": evaluate_small_subsets,
    "shuffled": evaluate_shuffled_labels,
    "demo": evaluate_demo_plants,
    "screen": screen_families,
    "finalists": evaluate_best_families,
    "speed": evaluate_training_time,
}
