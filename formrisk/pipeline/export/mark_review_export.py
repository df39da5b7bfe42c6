"""Reviews the marks of a bundle against its held-out predictions. `verify` repeats the same computation."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np

from formrisk.bundle import file_names
from formrisk.bundle.bundle_reader import Bundle, open_bundle
from formrisk.bundle.bundle_writer import BundleWriter
from formrisk.bundle.inference_metadata import INFERENCE_METADATA_FILE, InferenceMetadata
from formrisk.bundle.surfaces import restore_design
from formrisk.core.labels import Label, Output
from formrisk.core.messages import Message
from formrisk.core.output_names import build_mask_name, build_output_name
from formrisk.evaluation.mark_review import HeldOutRun, LocatedMark, MarkReview, ReviewItem, review_marks
from formrisk.evaluation.scoring_metadata import ResultTable, Row
from formrisk.targets.annotations import build_type_suffix

_COLUMNS = (
    *("target", "kind", "case", "design", "status", "file", "place", "type", "node", "x_mm", "y_mm", "z_mm"),
    *("area_mm2", "risk", "risk_rank", "doubt", "doubted", "reason"),
)


def write_mark_review(writer: BundleWriter) -> None:
    summaries, table = build_mark_review(open_bundle(writer.directory))
    writer.write_json(file_names.MARK_REVIEW_FILE, {"targets": summaries})
    writer.write_table(file_names.MARK_REVIEW_TABLE, table.rows, table.columns)


def build_mark_review(bundle: Bundle) -> tuple[list[Row], ResultTable]:
    """Return a summary of each `annotations` target, and the table of their marks and unmarked patches.

    The experiment, the target variant and the split are those that `predict` uses without options.
    """
    metadata = InferenceMetadata.model_validate(bundle.read_json(INFERENCE_METADATA_FILE))
    cases = {case["case"]: case for case in bundle.read_json("readiness.json")["cases"]}
    finished_fits = [fit for fit in bundle.provenance["fits"] if fit["state"] == "done"]
    declared_names = metadata.get_declared_experiments()
    fitted_names = {fit["experiment"] for fit in finished_fits}
    if not (names := [name for name in declared_names or metadata.experiments if name in fitted_names]):
        return [], ResultTable(_COLUMNS, [])
    experiment = names[(len(names) - 1) // 2]
    fits = [fit for fit in finished_fits if fit["experiment"] == experiment]
    split = next(name for name in bundle.index["splits"] if any(fit["split"] == name for fit in fits))
    seeds = sorted({fit["seed"] for fit in fits})
    summaries, rows = [], []
    for target in metadata.experiments[experiment].targets:
        marks_by_case = _read_marks(bundle, cases, target)
        if not (mark_count := sum(map(len, marks_by_case.values()))):
            continue
        summary: Row = {"target": target, "experiment": "", "split": ""}
        review = MarkReview([], Message("mark_review.no_model"))
        if declared_names:
            summary |= {"experiment": experiment, "split": split}
            review = review_marks(_iter_runs(bundle, summary, seeds, cases, marks_by_case))
        summaries.append(
            summary | {"mark_count": mark_count, "reason": review.reason, "withheld": list(review.withheld)}
        )
        rows += [_build_row(target, item, cases[item.case]) for item in review.items]
    return summaries, ResultTable(_COLUMNS, rows)


def _read_marks(bundle: Bundle, cases: Mapping[str, Row], target: str) -> dict[str, list[LocatedMark]]:
    """Return the valid marks of each case that `target` labels. It is empty for other types of target."""
    entries = bundle.provenance["manifest"]["targets"]
    key = max((key for key in entries if f"{target}-".startswith(f"{key}-")), key=len)
    return {
        name: [
            LocatedMark(mark["place"], mark["type"], mark["node"], mark["xyz_mm"], mark["shape"] != "point")
            for mark in case["labels"][target]["details"]["annotations"]
            if mark["valid"]
        ]
        for name, case in cases.items()
        if target in case["labels"] and entries[key]["type"] == "annotations"
    }


def _iter_runs(
    bundle: Bundle,
    summary: Row,
    seeds: Sequence[int],
    cases: Mapping[str, Row],
    marks_by_case: Mapping[str, Sequence[LocatedMark]],
) -> Iterator[HeldOutRun]:
    """Yield each case that has a held-out prediction, which is averaged over `seeds`."""
    target = summary["target"]
    defect_types = sorted({mark.type for marks in marks_by_case.values() for mark in marks})
    outputs = {name: build_output_name(target, build_type_suffix(name)) for name in defect_types} | {
        "": target
    }
    read_grid = lru_cache(maxsize=1)(lambda design: restore_design(bundle.grid(design), None).grid)
    for case in sorted(marks_by_case, key=lambda case: cases[case]["design"]):
        files = (
            bundle.get_prediction_file(summary["split"], summary["experiment"], case, seed) for seed in seeds
        )
        predictions = [bundle.read_arrays(file) for file in files if bundle.has_file(file)]
        if not (predictions := [arrays for arrays in predictions if target in arrays]):
            continue
        risks = {
            defect_type: np.mean([arrays[name] for arrays in predictions], axis=0, dtype=float)
            for defect_type, name in outputs.items()
            if all(name in arrays for arrays in predictions)
        }
        labels, design = bundle.targets(case), cases[case]["design"]
        label = Label(Output("binary"), labels[target], labels[build_mask_name(target)])
        yield HeldOutRun(case, design, read_grid(design), label, marks_by_case[case], risks.pop(""), risks)


def _build_row(target: str, item: ReviewItem, case: Row) -> Row:
    cells = (
        *(target, item.kind, item.case, item.design, case["status"], case["files"].get("annotations", "")),
        *(item.source_location, item.type, item.node, *item.xyz),
        *(item.area_mm2, item.risk, item.risk_rank, item.doubt, item.is_doubted, item.reason),
    )
    return dict(zip(_COLUMNS, cells, strict=True))
