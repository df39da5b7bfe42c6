"""Builds the text and tables that describe predictions, for both the terminal and the HTML page."""

from collections.abc import Iterator, Sequence

from formrisk.core.messages import Message, Text, join_sentences
from formrisk.inference.diagnostics.trust import (
    HeldOutScore,
    ModelSummary,
    NoveltyScore,
    OutOfRangeChannel,
    TrustReport,
)
from formrisk.inference.explanation.explanation_text import describe_baseline_mismatch, describe_first_remedy
from formrisk.inference.export.comparison_export import iter_change_sections
from formrisk.inference.export.explanation_export import (
    SHAPE_HEADINGS,
    format_shape,
    iter_explanation_sections,
)
from formrisk.inference.prediction import Prediction
from formrisk.report.sections.section import Section, build_evidence_label, format_number


def describe_evidence(model_summary: ModelSummary) -> Text:
    return build_evidence_label(model_summary.evidence, model_summary.task)


def collect_warnings(predictions: Sequence[Prediction]) -> list[Message]:
    """Return the warnings to display before any predicted map."""
    model_summary = predictions[0].trust.basis
    warnings = [*_qualify_scores(model_summary), *_iter_score_warnings(model_summary)]
    scenarios_by_warning: dict[Message, list[str]] = {}
    for prediction in predictions:
        mismatch = describe_baseline_mismatch(prediction.explanation)
        for warning in filter(None, [*_iter_input_warnings(prediction.trust), mismatch]):
            scenarios_by_warning.setdefault(warning, []).append(prediction.name)
    for warning, names in scenarios_by_warning.items():
        applies_to_all = len(names) == len(predictions)
        warnings.append(
            warning if applies_to_all else Message("trust.scenario_warning", scenarios=names, warning=warning)
        )
    return warnings


def _qualify_scores(model_summary: ModelSummary) -> list[Message]:
    """Return the statements that accompany every score: the evidence grade and any selection bias."""
    evidence = Message("trust.evidence", evidence=describe_evidence(model_summary))
    return [evidence, Message("trust.optimistic")] if model_summary.optimistic else [evidence]


def _iter_score_warnings(model_summary: ModelSummary) -> Iterator[Message]:
    if not model_summary.primary_scores:
        yield Message("trust.no_held_out_score", target=model_summary.target)
    for score in model_summary.primary_scores:
        if score.beats_constant is False:
            yield Message("trust.not_better_than_constant", split=score.split, metric=score.metric)


def _iter_input_warnings(trust: TrustReport) -> Iterator[Message]:
    if trust.in_training:
        yield Message("trust.training_design", design=trust.known_design)
    if unknown_channels := [outlier.channel for outlier in trust.outside_range if outlier.value is None]:
        yield Message("trust.unknown_channels", channels=unknown_channels)
    if trust.geometry.is_beyond_tested:
        yield Message("trust.novel_shape")
    if trust.process and trust.process.is_beyond_tested:
        yield Message("trust.marginal_recipe") if trust.process.is_marginal else Message("trust.novel_recipe")
    if trust.heater_layout == "assumed":
        yield Message("heaters.assumed_layout")
    if trust.heater_layout == "ranked":
        yield Message("heaters.ranked_layout")


def _format_verdict(novelty: NoveltyScore) -> str:
    return f"slightly {novelty.verdict}" if novelty.is_marginal else novelty.verdict


def format_headline(prediction: Prediction) -> str:
    figures, target = prediction.figures, prediction.target
    if prediction.output.kind == "continuous":
        unit = f" {prediction.output.unit}".rstrip()
        time_clause = " at the last time step" if prediction.output.times else ""
        return (
            f"{prediction.name}: {target}{time_clause} ranges from {format_number(figures['min'])} to "
            f"{format_number(figures['max'])}{unit}, with a mean of {format_number(figures['mean'])}{unit}."
        )
    subject = (
        f"{target} is expected" if prediction.output.kind == "binary" else "a minority class is expected"
    )
    area_percent = format_number(figures["expected_area_percent"], 2)
    area_mm2 = format_number(figures["expected_area_mm2"])
    return (
        f"{prediction.name}: {subject} on {area_percent}% of the part ({area_mm2} mm²). "
        f"The peak risk is {format_number(figures['peak_risk'], 2)}. "
        f"{describe_first_remedy(prediction.explanation)}"
    ).rstrip()


def build_prediction_sections(predictions: Sequence[Prediction], max_rows: int) -> Iterator[Section]:
    """Yield the report sections. Hotspots and novelty are included only for one or two predictions."""
    if len(predictions) > 1:
        yield build_comparison_section(predictions)
        yield from iter_change_sections(predictions, max_rows)
    for prediction in predictions if len(predictions) <= 2 else ():
        title_suffix = f" of {prediction.name}" if len(predictions) > 1 else ""
        yield _build_hotspot_section(prediction, title_suffix, max_rows)
        if prediction.explanation:
            yield from iter_explanation_sections(prediction.explanation, title_suffix, max_rows)
        yield _build_novelty_section(prediction.trust, title_suffix)
        yield _build_range_section(prediction.trust, title_suffix, max_rows)
    yield from _iter_model_sections(predictions[0].trust.basis)
    notes = list(dict.fromkeys(note for prediction in predictions for note in prediction.trust.notes))
    if predictions[0].trust.heater_layout == "confirmed":  # an assumed layout is a warning
        notes.append(Message("heaters.confirmed_layout"))
    notes += dict.fromkeys(reason for prediction in predictions if (reason := _get_skip_reason(prediction)))
    yield Section(
        "Notes", lines=[*notes[:max_rows], *_describe_omitted_rows(len(notes), max_rows, "trust.json")]
    )


def _get_skip_reason(prediction: Prediction) -> Text:
    """Return why the hotspots of a risk map have no remedies, or an empty string."""
    is_expected = prediction.hotspots and prediction.output.kind == "binary"
    return prediction.explanation.search.skip_reason if prediction.explanation and is_expected else ""


def build_comparison_section(predictions: Sequence[Prediction]) -> Section:
    first = predictions[0]
    primary_figure, *other_figures = first.figures
    columns = [
        name.replace("_percent", " %").replace("_mm2", " mm²").replace("_", " ") for name in first.figures
    ]
    rows = [
        [
            prediction.name,
            format_number(prediction.figures[primary_figure]),
            ""
            if prediction is first
            else f"{prediction.figures[primary_figure] - first.figures[primary_figure]:+.3g}",
            *(format_number(prediction.figures[name]) for name in other_figures),
            prediction.trust.geometry.verdict,
            _format_verdict(process) if (process := prediction.trust.process) else "–",
            format_number(process.score if process else None),
        ]
        for prediction in sorted(predictions, key=lambda prediction: prediction.figures[primary_figure])
    ]
    title = f"{first.target} in each scenario, compared with {first.name}"
    return Section(
        title, ["scenario", columns[0], "change", *columns[1:], "shape", "recipe", "recipe novelty"], rows
    )


def _describe_omitted_rows(row_count: int, max_rows: int, file: str) -> list[str]:
    return [f"See {file} for {row_count - max_rows} more."] if row_count > max_rows else []


def _build_hotspot_section(prediction: Prediction, title_suffix: str, max_rows: int) -> Section:
    output = prediction.output
    peak_column = f"peak {output.unit or 'value'}" if output.kind == "continuous" else "peak risk"
    rows = [
        [
            str(hotspot.rank),
            *(f"{value:.1f}" for value in (hotspot.x_mm, hotspot.y_mm, hotspot.z_mm)),
            f"{hotspot.cad_face} {hotspot.cad_face_name}".strip(),
            *(format_number(value) for value in (hotspot.area_mm2, hotspot.peak)),
            format_number(hotspot.spread, 2),
            hotspot.kind,
        ]
        for hotspot in prediction.hotspots[:max_rows]
    ]
    columns = ["rank", "x", "y", "z", "CAD face", "area mm²", peak_column, "spread", "most probable"]
    if prediction.explanation:
        columns += SHAPE_HEADINGS
        for row, hotspot in zip(rows, prediction.explanation.hotspots, strict=False):
            row += format_shape(hotspot.shape)
    lines = (
        _describe_omitted_rows(len(prediction.hotspots), max_rows, "hotspots.csv")
        if rows
        else ["No region reaches the threshold."]
    )
    if rows and output.kind == "continuous":
        origin = "zero" if output.magnitude or output.components else "the part's median"
        time_clause = ", each at the time of its largest deviation" if output.times else ""
        lines.append(f"These regions deviate most from {origin}{time_clause}.")
    return Section(f"Hotspots{title_suffix}", columns, rows, lines)


def _build_novelty_section(trust: TrustReport, title_suffix: str) -> Section:
    def build_row(subject: str, novelty: NoveltyScore) -> list[str]:
        return [
            subject,
            f"{format_number(novelty.score)} {novelty.unit}",
            format_number(novelty.tested_up_to),
            novelty.nearest,
            _format_verdict(novelty),
        ]

    rows = [
        build_row("shape", trust.geometry),
        *([build_row("recipe", trust.process)] if trust.process else []),
    ]
    is_held_out = trust.known_design and not trust.in_training
    lines: list[Text] = (
        [f"This is the design {trust.known_design}, which the selected fits were not trained on."]
        if is_held_out
        else []
    )
    if untested_names := [channel.channel for channel in trust.outside_range if channel.is_untested]:
        lines.append(Message("trust.verdict_from_channels", channels=untested_names))
    return Section(
        f"Novelty{title_suffix}", ["", "score", "tested up to", "nearest in training", "verdict"], rows, lines
    )


def _build_range_section(trust: TrustReport, title_suffix: str, max_rows: int) -> Section:
    def format_value(value: float | str | None) -> str:
        return value if isinstance(value, str) else "unknown" if value is None else format_number(value)

    def build_row(outlier: OutOfRangeChannel) -> list[str]:
        training_range = (", " if all(isinstance(value, str) for value in outlier.trained) else " to ").join(
            map(format_value, outlier.trained)
        ) or "never known"
        area_percent = "" if outlier.area_share is None else f"{outlier.area_share:.1%}"
        return [outlier.channel, format_value(outlier.value), training_range, outlier.unit, area_percent]

    columns = ["channel", "value", "training range", "unit", "area outside"]
    lines = _describe_omitted_rows(len(trust.outside_range), max_rows, "trust.json")
    return Section(
        f"Outside the trained range{title_suffix}",
        columns,
        list(map(build_row, trust.outside_range[:max_rows])),
        lines,
    )


def _iter_exclusion_notes(score: HeldOutScore) -> Iterator[Message]:
    if score.cases_without_fit:
        yield Message("trust.cases_without_fit", split=score.split, case_count=score.cases_without_fit)
    if score.excluded_ng:
        yield Message("trust.excluded_ng_cases", split=score.split, case_count=score.excluded_ng)


def _iter_model_sections(model_summary: ModelSummary) -> Iterator[Section]:
    scores = [score for score in model_summary.held_out_scores if score.target == model_summary.target]
    rows = [
        [
            score.split,
            score.metric,
            *map(format_number, (score.mean, score.min, score.max, score.constant, score.cases)),
        ]
        for score in scores
    ]
    scopes = list(
        dict.fromkeys(Message("trust.split_scope", split=score.split, scope=score.scope) for score in scores)
    )
    exclusion_notes = [
        line for score in model_summary.primary_scores for line in _iter_exclusion_notes(score)
    ]
    yield Section(
        f"Held-out scores of {model_summary.target}",
        ["split", "metric", "mean", "min", "max", "constant", "cases"],
        rows,
        lines=[*scopes, *exclusion_notes] or [Message("trust.never_tested")],
        note=join_sentences(_qualify_scores(model_summary)),
    )
    calibration = (
        [model_summary.calibration[model_summary.target]]
        if model_summary.target in model_summary.calibration
        else []
    )
    model = Message(
        "trust.model",
        experiments=model_summary.experiments,
        bundle=model_summary.bundle,
        fits=model_summary.fits,
    )
    yield Section("Model", lines=[model, *calibration])
