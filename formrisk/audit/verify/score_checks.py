"""Recomputes every score table from the stored predictions and targets, with the pipeline code."""

from collections.abc import Collection, Iterator, Sequence

from formrisk.audit.bundle_metadata import BundleMetadata, find_manifest_key
from formrisk.audit.installed_plugins import PluginUnavailableError, build_plugin_variants
from formrisk.audit.verify.findings import AuditFinding, CoverageFinding, ErrorFinding, UncheckedFinding
from formrisk.audit.verify.held_out import iter_held_out_cases, read_prediction
from formrisk.audit.verify.table_comparison import Row, compare_tables
from formrisk.bundle import file_names
from formrisk.bundle.format_1 import read_score_rows
from formrisk.core.messages import Message
from formrisk.core.output_names import is_main_output
from formrisk.core.perturbations import Robustness
from formrisk.core.plugin_contracts import Metric
from formrisk.evaluation.robustness_scores import RobustnessAccumulator
from formrisk.evaluation.score_accumulator import ScoreAccumulator
from formrisk.evaluation.scoring_metadata import ResultTable, RunMetadata

_KEY_COLUMNS = (
    "split",
    "experiment",
    "against",
    "change",
    "amount",
    "seed",
    "case",
    "target",
    "variant",
    "region",
    "metric",
)


def check_scores(metadata: BundleMetadata) -> Iterator[AuditFinding]:
    metrics: dict[str, Metric] = {}
    unavailable_metrics = []
    for entry in metadata.manifest["metrics"]:
        try:
            metrics |= build_plugin_variants("metrics", entry["name"], entry)
        except PluginUnavailableError as error:
            unavailable_metrics.append(entry["name"])
            yield UncheckedFinding(
                Message("verify.metric_unchecked", metric=entry["name"], reason=error.message)
            )
    tables, errors = recompute_tables(metadata, metrics)
    yield from errors
    for name, table in tables.items():
        stored_rows = read_score_rows(metadata.bundle, name)
        unchecked_metrics = {
            metric
            for metric in {row.get("metric", "") for row in stored_rows} - metrics.keys()
            if find_manifest_key(metric, unavailable_metrics)
        }
        yield from _compare_score_table(name, stored_rows, table, unchecked_metrics)
    score_count = len(tables["scores.csv"].rows)
    yield CoverageFinding(
        Message("audit.covered_scores", score_count=score_count, table_count=len(tables) - 1)
    )


def recompute_tables(
    metadata: BundleMetadata, metrics: dict[str, Metric]
) -> tuple[dict[str, ResultTable], list[ErrorFinding]]:
    bundle, errors = metadata.bundle, []
    excluded = {name: metadata.exclusion_reasons.get(name, {}).keys() for name in metadata.variants}
    run = RunMetadata(
        metadata.manifest["task"],
        metadata.case_metadata,
        metadata.experiments,
        metadata.splits,
        metrics,
        excluded,
    )
    perturbations = Robustness(**metadata.manifest["robustness"]).get_perturbations()
    scores = ScoreAccumulator(run)
    robustness_scores = RobustnessAccumulator(run, perturbations)
    for held_out in iter_held_out_cases(metadata):
        if held_out.fit.state != "done":
            scores.add_case(held_out.fit, held_out.truth, {})
            continue
        prediction, prediction_errors = read_prediction(
            bundle, held_out.prediction_file, held_out.truth.labels, held_out.required_outputs
        )
        scores.add_case(held_out.fit, held_out.truth, prediction)
        errors += prediction_errors
        for perturbation in perturbations if metadata.experiments[held_out.fit.experiment].input else ():
            file = file_names.get_robustness_file(perturbation.name, held_out.prediction_file)
            perturbed_prediction, prediction_errors = read_prediction(
                bundle,
                file,
                held_out.truth.labels,
                [output for output in prediction if is_main_output(output)],
            )
            robustness_scores.add_case(
                perturbation, held_out.fit, held_out.truth, prediction, perturbed_prediction
            )
            errors += prediction_errors
    return scores.build_tables() | (robustness_scores.build_tables() if perturbations else {}), errors


def _compare_score_table(
    name: str, stored_rows: Sequence[Row], table: ResultTable, unchecked_metrics: Collection[str]
) -> Iterator[ErrorFinding]:
    keys = [column for column in table.columns if column in _KEY_COLUMNS]
    expected_rows = [{column: row.get(column) for column in table.columns} for row in table.rows]
    if name == "verdicts.csv":
        # One metric determines a verdict. If it is unavailable, the recomputed verdict uses another.
        unchecked_verdicts = {
            (row["split"], row["target"]) for row in stored_rows if row["metric"] in unchecked_metrics
        }
        expected_rows = [
            row for row in expected_rows if (row["split"], row["target"]) not in unchecked_verdicts
        ]
    return compare_tables(
        name, (row for row in stored_rows if row.get("metric") not in unchecked_metrics), expected_rows, keys
    )
