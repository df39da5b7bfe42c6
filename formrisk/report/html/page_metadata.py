"""Builds the run metadata that the page's script needs before it loads any case."""

import json
from collections.abc import Mapping
from typing import Any

from formrisk.bundle import file_names
from formrisk.bundle.bundle_reader import Bundle
from formrisk.report.html.embedded_tables import TableRows, render_table_messages
from formrisk.report.html.input_tensors import DisplayCatalogue, describe_tensors, read_fitted_columns
from formrisk.report.sections.glossary import describe_metric, select_primary_metric
from formrisk.report.sections.score_sections import find_best_row_indices
from formrisk.report.sections.section import build_evidence_label
from formrisk.report.sections.statistics_sections import build_split_notes


def build_page_metadata(
    bundle: Bundle, catalogue: DisplayCatalogue, tables: Mapping[str, TableRows]
) -> dict[str, Any]:
    """Return the metadata. Ordered items are lists, because JavaScript objects reorder integer-like keys."""
    index, manifest = bundle.read_document("index.json"), bundle.provenance["manifest"]
    summary = tables["summary.csv"]
    fits = [(fit, read_fitted_columns(bundle, fit)) for fit in bundle.read_provenance()["fits"]]
    tensor_descriptions = describe_tensors(
        catalogue, ((fit["experiment"], columns) for fit, columns in fits if columns)
    )
    column_set_indices: dict[str, int] = {}
    fit_entries = [
        {key: fit[key] for key in ("split", "fold", "experiment", "seed", "state", "reason", "train_seconds")}
        | {
            "columns": column_set_indices.setdefault(
                json.dumps(columns, default=str), len(column_set_indices)
            )
        }
        for fit, columns in fits
    ]
    summary_by_experiment = {row["experiment"]: row for row in summary}
    experiments = [
        _describe_experiment(name, catalogue, summary_by_experiment.get(name, {}), manifest)
        | tensor_descriptions.get(name, {})
        for name in index["experiments"]
    ]
    return {
        "split_notes": build_split_notes(bundle),
        "split_scopes": {row["split"]: row["scope"] for row in bundle.table("splits.csv")},
        "best_rows": find_best_row_indices(summary),
        "messages": render_table_messages(tables.values()),
        "designs": list(index["designs"]),
        "cases": _describe_cases(bundle),
        "targets": [
            _describe_target(name, target, manifest, summary) for name, target in index["targets"].items()
        ],
        "metrics": list(map(describe_metric, manifest["metrics"])),
        "labels": {grade: build_evidence_label([grade], index["task"]) for grade in index["evidence"]},
        "experiments": experiments,
        "fits": fit_entries,
        "columns": [json.loads(text) for text in column_set_indices],
        "samplings": [_describe_sampling(name, catalogue) for name in catalogue["samplings"]],
        "samples": catalogue["samples"],
    }


def _describe_cases(bundle: Bundle) -> list[dict[str, Any]]:
    poses = {row["case"]: row["cad_to_machine"] for row in bundle.table(file_names.CASES_TABLE)}
    return [
        {
            "name": case["case"],
            "design": case["design"],
            "status": case["status"],
            "pose": list(map(float, poses[case["case"]].split())),
            "scan": case["registration"]
            and {key: case["registration"][key] for key in ("training_valid", "reason", "seen_share")},
            "sources": {name: labels["source"] for name, labels in case["labels"].items()},
        }
        for case in bundle.read_document("readiness.json")["cases"]
    ]


def _describe_target(
    name: str, target: Mapping[str, Any], manifest: Mapping[str, Any], summary: TableRows
) -> dict[str, Any]:
    metrics = list(dict.fromkeys(row["metric"] for row in summary if row["target"] == name))
    primary_metric = select_primary_metric(manifest["metrics"], metrics) if metrics else None
    return {"components": [], **target, "name": name, "metric": primary_metric}


def _describe_experiment(
    name: str, catalogue: DisplayCatalogue, row: Mapping[str, str], manifest: Mapping[str, Any]
) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "model": row.get("model"),
        "mask": row.get("mask"),
        "sampling": None,
        "targets": [],
    }
    entry |= catalogue["experiments"].get(name, {})
    sampling = catalogue["samplings"].get(entry["sampling"], row)
    return entry | {
        "name": name,
        "base_model": _find_base_model(manifest["models"], entry["model"]),
        "type": manifest["models"].get(entry["model"], {}).get("type", ""),
        "input": sampling.get("input", ""),
        "size": str(sampling.get("size", "")),
    }


def _find_base_model(models: Mapping[str, Any], model_name: str) -> str:
    """Return the first model that differs from `model_name` only in its masks: both are in one ablation."""
    settings = {name: model | {"masks": None} for name, model in models.items()}
    return next((name for name in settings if settings[name] == settings.get(model_name)), model_name)


def _describe_sampling(name: str, catalogue: DisplayCatalogue) -> dict[str, Any]:
    """Describe a sampling without its per-case data, which is in the case packs."""
    sampling = catalogue["samplings"][name]
    masks = {mask: {"channels": tensor["channels"]} for mask, tensor in sampling["masks"].items()}
    return {key: sampling[key] for key in ("input", "size", "kind", "validity_flags", "coarse")} | {
        "name": name,
        "masks": masks,
    }
