"""Writes the output files of predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields

import numpy as np

from formrisk.bundle.bundle_writer import CHECKSUMS_FILE, BundleWriter
from formrisk.bundle.path_ids import build_path_ids
from formrisk.core.labels import Output
from formrisk.core.messages import Message, Text
from formrisk.inference.diagnostics.hotspots import Hotspot
from formrisk.inference.export import prediction_sections
from formrisk.inference.export.comparison_export import (
    HOTSPOT_CHANGES_FILE,
    RECIPE_CHANGES_FILE,
    build_change_markers,
    build_summary_cells,
    write_change_tables,
)
from formrisk.inference.export.explanation_export import (
    EXPLANATION_COLUMNS,
    REMEDIES_FILE,
    REMEDY_COLUMNS,
    build_explanation_cells,
    build_remedy_rows,
)
from formrisk.inference.export.mesh_export import encode_ply, encode_vtu
from formrisk.inference.prediction import Prediction
from formrisk.report.html.viewer import ViewField, ViewMarker, ViewPart, render_view
from formrisk.report.sections.section import Section

PREDICTION_PAGE = "prediction.html"
_MAX_MARKERS = 8
MAX_PAGE_ROWS = 40


def write_predictions(writer: BundleWriter, predictions: Sequence[Prediction]) -> None:
    """Write one prediction to the output directory, or several to one subdirectory each.

    Several predictions are each compared with the first.
    """
    first, *others = predictions
    if not others:
        write_prediction(writer, "", first)
    else:
        # Reserve the top-level file names, so that no scenario directory collides with them.
        file_names = PREDICTION_PAGE, "summary.csv", HOTSPOT_CHANGES_FILE, RECIPE_CHANGES_FILE, CHECKSUMS_FILE
        path_ids = build_path_ids([*file_names, *(prediction.name for prediction in predictions)])
        for prediction in predictions:
            write_prediction(
                writer,
                f"{path_ids[prediction.name]}/",
                prediction,
                baseline=None if prediction is first else first,
            )
        writer.write_table(
            "summary.csv",
            [
                _build_summary_row(prediction, first)
                | {"folder": path_ids[prediction.name]}
                | build_summary_cells(prediction)
                for prediction in predictions
            ],
        )
        write_change_tables(writer, predictions)
    primary_figure = next(iter(first.figures))
    displayed = [first, *sorted(others, key=lambda prediction: prediction.figures[primary_figure])[:1]]
    sections = [*prediction_sections.build_prediction_sections(predictions, MAX_PAGE_ROWS)]
    writer.write_text(
        PREDICTION_PAGE,
        render_prediction_page(
            f"Predicted {first.target}",
            displayed,
            prediction_sections.collect_warnings(predictions),
            sections,
        ),
    )


def write_prediction(
    writer: BundleWriter,
    prefix: str,
    prediction: Prediction,
    baseline: Prediction | None = None,
    advisory: Message | None = None,
) -> None:
    arrays, trust = prediction.arrays, asdict(prediction.trust)
    if baseline is not None:
        arrays.setdefault(f"{prediction.target}_change", prediction.compute_change_from(baseline))
    peak_column = "peak_value" if prediction.output.kind == "continuous" else "peak_risk"
    names = [column.name for column in fields(Hotspot) if column.name != "nodes"]
    columns = [peak_column if name == "peak" else name for name in names]
    # Only trust.json stores the advisory's code. The other files show its text.
    advisory_cells = {"advisory": str(advisory)} if advisory else {}
    rows = [
        {column: getattr(hotspot, name) for column, name in zip(columns, names, strict=True)} | advisory_cells
        for hotspot in prediction.hotspots
    ]
    if explanation := prediction.explanation:
        columns += EXPLANATION_COLUMNS
        rows = [row | build_explanation_cells(explanation, rank) for rank, row in enumerate(rows, 1)]
        if explanation.search.hotspots:
            writer.write_table(f"{prefix}{REMEDIES_FILE}", build_remedy_rows(explanation), REMEDY_COLUMNS)
    evidence = prediction_sections.describe_evidence(prediction.trust.basis)
    statement = str(advisory or Message("trust.file_comment", evidence=evidence))
    writer.write_arrays(
        f"{prefix}prediction.npz", arrays | {key: np.array(text) for key, text in advisory_cells.items()}
    )
    writer.write_table(
        f"{prefix}hotspots.csv", rows, [*columns, *(advisory_cells if rows else advisory_cells.values())]
    )
    writer.write_bytes(f"{prefix}prediction.vtu", encode_vtu(prediction, statement))
    writer.write_bytes(f"{prefix}prediction.ply", encode_ply(prediction, statement))
    outputs = {name: asdict(output) for name, output in prediction.outputs.items()}
    summary = {
        "name": prediction.name,
        "warnings": prediction_sections.collect_warnings([prediction]),
        "figures": prediction.figures,
    }
    header = {"advisory": advisory} if advisory else {}
    writer.write_json(f"{prefix}trust.json", header | summary | trust | {"outputs": outputs})


def render_prediction_page(
    title: str, displayed: Sequence[Prediction], banner: Sequence[Text], sections: Sequence[Section]
) -> str:
    """Return the 3-D page for one or two predictions. The second also shows its change from the first."""
    parts = []
    for prediction in displayed:
        view_fields = list(_iter_view_fields(prediction))
        if prediction is not displayed[0]:
            name = f"change from {displayed[0].name}"
            view_fields.append(
                ViewField(
                    name,
                    prediction.compute_change_from(displayed[0]),
                    prediction.output.unit,
                    "diverging",
                    markers=build_change_markers(prediction),
                )
            )
        markers = [
            ViewMarker(str(hotspot.rank), np.array([hotspot.x_mm, hotspot.y_mm, hotspot.z_mm]))
            for hotspot in prediction.hotspots
        ]
        parts.append(
            ViewPart(
                prediction.name,
                prediction.grid.xyz,
                prediction.grid.faces,
                view_fields,
                markers[:_MAX_MARKERS],
            )
        )
    lead = " ".join(map(prediction_sections.format_headline, displayed))
    sections = [section for section in sections if not section.is_empty]
    return render_view(title, parts, subtitle=lead, warnings=banner, sections=sections)


def _iter_view_fields(prediction: Prediction) -> Iterator[ViewField]:
    for name in dict.fromkeys([prediction.target, *prediction.outputs]):
        output, values = prediction.outputs[name], prediction.values[name]
        if output.kind == "categorical":
            yield ViewField(name, values.argmax(axis=1), scale="classes", classes=output.classes)
            yield ViewField(f"{name}: confidence", values.max(axis=1), scale="probability")
        elif output.kind == "binary":
            yield ViewField(name, values, scale="probability")
        else:
            is_signed = not output.components and values.min() < 0 < values.max()
            displayed = _to_scalar(output, values)
            yield ViewField(
                name, displayed, output.unit, "diverging" if is_signed else "sequential", times=output.times
            )
        if name in prediction.spread:
            std = _to_scalar(output, prediction.spread[name])
            yield ViewField(
                f"{name}: spread",
                std,
                output.unit,
                times=output.times,
                note="Standard deviation between fits.",
            )


def _to_scalar(output: Output, values: np.ndarray) -> np.ndarray:
    return np.linalg.norm(values, axis=-1) if output.components or output.classes else values


def _build_summary_row(prediction: Prediction, first: Prediction) -> dict[str, object]:
    trust, primary_figure = prediction.trust, next(iter(prediction.figures))
    row: dict[str, object] = {"scenario": prediction.name, "target": prediction.target, **prediction.figures}
    row |= {
        f"{primary_figure}_change": prediction.figures[primary_figure] - first.figures[primary_figure],
        "hotspots": len(prediction.hotspots),
    }
    for kind, novelty in (("shape", trust.geometry), ("recipe", trust.process)):
        for key in ("score", "nearest", "verdict"):
            row[f"{kind}_novelty_{key}"] = getattr(novelty, key, None)
    row |= {"channels_outside_range": len(trust.outside_range), "in_training": trust.in_training}
    return row | {"evidence": "+".join(trust.basis.evidence), "optimistic": trust.basis.optimistic}
