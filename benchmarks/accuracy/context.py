"""Build and run manifests for the external plant, its variants and the demo plants."""

import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

import formrisk

_PATH_COLUMNS = ("cad", "process", "scan", "annotations")
_CONDITIONS = {
    "sheet_thickness": "시트 두께",
    "heating_time": "가열 시간",
    "pressure": "진공 압력",
    "mould_temperature": "금형 온도",
    "ambient_temperature": "주위 온도",
    "transfer_time": "이송 시간",
}
EXTERNAL_PLANT_FORMING = {"material": "abs", "conditions": _CONDITIONS}


@dataclass(frozen=True)
class AccuracyContext:
    data_directory: Path
    output_directory: Path
    seed_count: int
    requested_models: list[str] | None
    job_count: int | None

    def read_cases(self) -> pd.DataFrame:
        """Return the external plant's cases table, with absolute paths."""
        plant_directory = self.data_directory / "plant"
        cases = pd.read_csv(plant_directory / "cases.csv", keep_default_na=False)
        for column in _PATH_COLUMNS:
            cases[column] = [str(plant_directory / path) if path else "" for path in cases[column]]
        return cases

    def build_plant_manifest(self, cases: pd.DataFrame | None = None, name: str = "") -> dict[str, Any]:
        """Return the external plant's minimal manifest. `cases`, saved as `name`.csv, replaces its table."""
        manifest = read_minimal_manifest(self.data_directory / "plant/manifest.yaml")
        if cases is not None:
            cases_path = self.ensure_input_directory() / f"{name}.csv"
            cases.to_csv(cases_path, index=False)
            manifest["datasets"]["plant"]["path"] = str(cases_path)
        return manifest

    def build_demo_manifest(self, seed: int) -> dict[str, Any]:
        directory = self.ensure_input_directory() / f"demo-{seed}"
        if not (directory / "manifest.yaml").exists():
            formrisk.write_demo(directory, seed)
        return read_minimal_manifest(directory / "manifest.yaml")

    def select_models(self, models: dict[str, Any]) -> dict[str, Any]:
        selected_keys = {"constant", "default", *(self.requested_models or models)}
        return {key: model for key, model in models.items() if key in selected_keys}

    def run_manifest(self, name: str, manifest: dict[str, Any]) -> formrisk.Bundle:
        print(f"{time.strftime('%X')} {name}", file=sys.stderr, flush=True)
        path = self.ensure_input_directory() / f"{name}.yaml"
        path.write_text(yaml.safe_dump(manifest, allow_unicode=True, sort_keys=False), encoding="utf-8")
        bundle = formrisk.run(path, self.output_directory / name, jobs=self.job_count, overwrite=True)
        if bundle.failure_count:
            sys.exit(f"Fits failed: see {self.output_directory / name / 'report.html'}.")
        return bundle

    def ensure_input_directory(self) -> Path:
        """Return the directory for generated manifests and tables, creating it if it is missing."""
        directory = self.output_directory / "inputs"
        directory.mkdir(parents=True, exist_ok=True)
        return directory


def read_minimal_manifest(path: Path) -> dict[str, Any]:
    """Return only the `version`, `datasets` and `targets` of the manifest at `path`, with resolved paths."""
    manifest = yaml.safe_load(path.read_text(encoding="utf-8"))
    for dataset in manifest["datasets"].values():
        dataset["path"] = str(path.parent / dataset["path"])
        if heaters := dataset.get("heaters"):
            heaters["footprints"] = str(path.parent / heaters["footprints"])
    return {key: manifest[key] for key in ("version", "datasets", "targets")}


def add_forming_block(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return an external plant's manifest with a `forming` block that sets no constant."""
    return manifest | {
        "datasets": {
            key: entry | {"forming": EXTERNAL_PLANT_FORMING} for key, entry in manifest["datasets"].items()
        }
    }
