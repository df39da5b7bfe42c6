"""Builds the report's data packs (grids, targets, predictions, input tensors), which load on demand."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from formrisk.bundle import file_names
from formrisk.bundle.bundle_reader import Bundle
from formrisk.report.html.input_tensors import DisplayCatalogue

COLUMNS_PER_PACK = 64  # must equal the constant in scripts/input_tensors.js


def iter_case_packs(bundle: Bundle, catalogue: DisplayCatalogue) -> Iterator[tuple[str, Any]]:
    """Yield the name and content of each pack. Names use the case and design indices of the page metadata."""
    for design_index, design in enumerate(bundle.index["designs"]):
        grid = bundle.grid(design)
        yield f"design-{design_index}", {key: grid[key] for key in ("xyz", "faces")}
    process_rows_by_case = defaultdict(list)
    for row in bundle.read_rows(file_names.PROCESS_TABLE):
        process_rows_by_case[row.pop("case")].append(row)
    fits_by_case = _group_fits_by_test_case(bundle)
    cases = [entry["case"] for entry in bundle.read_json("readiness.json")["cases"]]
    for case_index, case in enumerate(cases):
        predictions = list(_iter_predictions(bundle, case, fits_by_case[case]))
        pack = {"process": process_rows_by_case[case], "predictions": predictions}
        yield (
            f"case-{case_index}",
            pack | _read_evidence_arrays(bundle, case) | _get_case_inputs(catalogue, case),
        )
    for samples_index in range(len(catalogue["samples"])):
        arrays = bundle.read_arrays(file_names.get_display_samples_file(samples_index))
        levels = arrays.pop("levels")
        yield f"samples-{samples_index}", arrays
        for chunk_index, start in enumerate(range(0, len(levels), COLUMNS_PER_PACK)):
            yield f"levels-{samples_index}-{chunk_index}", list(levels[start : start + COLUMNS_PER_PACK])
    for sampling in catalogue["samplings"].values():
        for surface_index in map(int, sampling["coarse"].values()):
            yield (
                f"coarse-{surface_index}",
                bundle.read_arrays(file_names.get_coarse_surface_file(surface_index)),
            )


def _group_fits_by_test_case(bundle: Bundle) -> dict[str, list[Mapping[str, Any]]]:
    """Return, for each case, the finished fits that held it out."""
    test_cases_by_fold = {(fold["split"], fold["fold"]): fold["test"] for fold in bundle.provenance["folds"]}
    fits_by_case = defaultdict(list)
    for fit in bundle.provenance["fits"]:
        for case in test_cases_by_fold[fit["split"], fit["fold"]] if fit["state"] == "done" else ():
            fits_by_case[case].append(fit)
    return fits_by_case


def _iter_predictions(bundle: Bundle, case: str, fits: list[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    for fit in fits:
        filename = bundle.get_prediction_file(fit["split"], fit["experiment"], case, fit["seed"])
        if bundle.has_file(filename):
            fit_key = {key: fit[key] for key in ("split", "fold", "experiment", "seed")}
            yield fit_key | {"file": filename, "outputs": bundle.read_arrays(filename)}


def _read_evidence_arrays(bundle: Bundle, case: str) -> dict[str, Any]:
    case_id = bundle.get_path_id("cases", case)
    files = {
        "targets": file_names.get_targets_file(case_id),
        "observed": file_names.get_observed_file(case_id),
        "heat_maps": file_names.get_heat_map_file(case_id),
    }
    return {key: bundle.read_arrays(name) if bundle.has_file(name) else {} for key, name in files.items()}


def _get_case_inputs(catalogue: DisplayCatalogue, case: str) -> dict[str, Any]:
    tensors = {
        name: {
            "samples": sampling["samples"][case],
            "columns": {
                mask_name: tensor["columns"][case]
                for mask_name, tensor in sampling["masks"].items()
                if case in tensor["columns"]
            },
        }
        for name, sampling in catalogue["samplings"].items()
        if case in sampling["samples"]
    }
    return {
        "tensors": tensors,
        "channels_by_mask": {
            mask: _get_case_value(readings, case) for mask, readings in catalogue["process"].items()
        },
        "heaters": _get_case_value(catalogue["heaters"], case) if catalogue["heaters"] else {},
    }


def _get_case_value(deduplicated: Mapping[str, Any], case: str) -> Any:
    return deduplicated["values"][deduplicated["cases"][case]]
