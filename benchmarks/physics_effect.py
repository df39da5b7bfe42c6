"""Measure the effect of each residual on held-out error, with sparse sensors and with full fields.

A network is trained with and without the residual from the same initial weights and case order.
Run from the repository's root: python benchmarks/physics_effect.py
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import yaml

import formrisk

MANIFEST_PATHS = {"heat_balance": "manifests/thermal.yaml", "membrane": "manifests/thermal-membrane.yaml"}


def compute_errors(manifest: dict[str, Any], overrides: list[str]) -> dict[str, np.ndarray]:
    """Return each model's mean absolute errors, with shape (seeds, held-out cases)."""
    with TemporaryDirectory() as directory:
        Path(directory, "manifest.yaml").write_text(yaml.safe_dump(manifest), encoding="utf-8")
        bundle = formrisk.run(
            Path(directory, "manifest.yaml"), Path(directory, "out"), overrides=overrides, jobs=1
        )
        scores = pd.DataFrame(bundle.table("scores.csv"))
    table = scores.astype({"value": float}).pivot_table("value", ["model", "seed"], "case")
    return {model: rows.to_numpy() for model, rows in table.groupby("model")}


def print_comparison(residual: str, sensors: int | None, options: argparse.Namespace) -> None:
    manifest = yaml.safe_load(Path(MANIFEST_PATHS[residual]).read_text("utf-8"))
    next(iter(manifest["datasets"].values())).update(seed=options.data, sensors=sensors)
    manifest["training"]["seeds"] = list(range(options.seeds))
    models = manifest["models"]
    # A fit's random seed is derived from its name, so both variants use the same model key.
    physics_models = {
        key.removesuffix("_physics"): model for key, model in models.items() if key.endswith("_physics")
    }
    for model in physics_models.values() if options.weight is not None else ():
        model["training"]["losses"][-1]["weight"] = options.weight
    baseline_errors = compute_errors(
        manifest | {"models": {key: models[key] for key in ("prior", *physics_models)}}, options.set
    )
    for key, with_residual in compute_errors(manifest | {"models": physics_models}, options.set).items():
        without_residual = baseline_errors[key]
        changes = ", ".join(
            f"{100 * change:+.0f}%" for change in with_residual.mean(1) / without_residual.mean(1) - 1
        )
        print(
            f"{residual:14}{sensors or 'all':>8}{key:>6}{baseline_errors['prior'].mean():10.3g}"
            f"{without_residual.mean():10.3g}{with_residual.mean():10.3g}"
            f"{(with_residual.mean(0) < without_residual.mean(0)).sum():6}/{without_residual.shape[1]}"
            f"  {changes}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("residuals", nargs="*", default=list(MANIFEST_PATHS))
    parser.add_argument("--data", type=int, default=1, help="the datasets' seed; 0 was used for development")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--sensors", type=int, nargs="+", default=[8, 0], help="sensor counts; 0 is the full field"
    )
    parser.add_argument("--weight", type=float)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    print("residual       sensors model  constant   without      with  better  change by seed")
    for residual in options.residuals:
        for sensors in options.sensors:
            print_comparison(residual, sensors or None, options)


if __name__ == "__main__":
    main()
