"""Writes the results of the fits into a bundle: predictions, weights, curves, scores and quality."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from formrisk.bundle import calibration_files, file_names
from formrisk.bundle.bundle_writer import BundleWriter
from formrisk.bundle.calibration_files import SimulationSetup
from formrisk.bundle.documents import FitRecord, Index
from formrisk.bundle.result_tables import CURVE_COLUMNS, QUALITY_COLUMNS
from formrisk.core.errors import InputError
from formrisk.core.plan import Experiment
from formrisk.core.records import record
from formrisk.evaluation.score_accumulator import ScoreAccumulator
from formrisk.evaluation.scoring_metadata import Row
from formrisk.execution.runner import JobRunner
from formrisk.pipeline.export.calibration_tables import build_calibration_rows
from formrisk.pipeline.export.provenance import build_provenance
from formrisk.pipeline.stages.fit_jobs import FitResult
from formrisk.pipeline.stages.fit_scheduling import PlannedFit
from formrisk.pipeline.stages.model_checks import ModelCheck
from formrisk.pipeline.stages.scoring import collect_case_predictions, collect_run_metadata, score_fit
from formrisk.pipeline.stages.study import Study

_WRITE_INTERVAL_FACTOR = 50  # the minimum interval between partial writes, in durations of the last write


@record
class _FitSummary:
    """The data of a fit that stays in memory after its arrays are written."""

    record: FitRecord
    curve: Sequence[tuple[int, float]]
    forward_ms: Mapping[str, float]  # by test case
    calibration_rows: Mapping[str, Sequence[Row]]  # by table


def get_weights_file(index: Index, fit: PlannedFit) -> str:
    experiment_id = index.experiments[fit.experiment.name]
    if not fit.split:
        return file_names.get_final_weights_file(experiment_id, fit.seed)
    fold_id = index.folds[fit.split][fit.fold.name]
    return file_names.get_fold_weights_file(index.splits[fit.split], experiment_id, fit.seed, fold_id)


class ResultWriter:
    """Accepts fits one at a time and in any order, so that only one fit's predictions are in memory."""

    def __init__(
        self,
        writer: BundleWriter,
        study: Study,
        index: Index,
        planned_fits: Sequence[PlannedFit],
        quality_rows: Mapping[tuple[str, str], Row],
        setups: Sequence[SimulationSetup],
        runner: JobRunner,
    ) -> None:
        self._quality_rows, self._setups, self._runner = quality_rows, setups, runner
        self._next_write_time = 0.0
        self._writer, self._study, self._index = writer, study, index
        self.fits = list(planned_fits)
        self._summaries: dict[int, _FitSummary] = {}
        self._accumulator = ScoreAccumulator(collect_run_metadata(study))

    def add_fit(self, fit_index: int, fit: PlannedFit, result: FitResult | None) -> None:
        index, name = self._index, fit.experiment.name
        predictions = {}
        weights_file = None
        if result:
            weights_file = get_weights_file(index, fit)
            if fit.split:
                fit_ids = index.splits[fit.split], index.experiments[name], fit.seed
                predictions = collect_case_predictions(self._study, fit, result)
                for case, arrays in predictions.items():
                    self._writer.write_arrays(
                        file_names.get_prediction_file(*fit_ids, index.cases[case]), arrays
                    )
            self._writer.write_weights(weights_file, result.weights)
        fit_record = FitRecord(
            split=fit.split,
            fold=fit.fold.name,
            experiment=name,
            seed=fit.seed,
            state=fit.state,
            reason=self._study.rewrite_paths(fit.reason),
            cached=fit.cached,
            train_seconds=result.train_seconds if result else None,
            parameters=result.parameter_count if result else None,
            weights=weights_file,
        )
        score_fit(self._accumulator, self._study, fit, result, predictions)
        forward_ms = dict(zip(predictions, result.forward_ms, strict=True)) if result else {}
        self.fits[fit_index] = fit
        self._summaries[fit_index] = _FitSummary(
            fit_record,
            result.curve if result else (),
            forward_ms,
            build_calibration_rows(vars(fit_record), result.weights.arrays if result else {}, self._setups),
        )

    def write_results(self, checks: Sequence[ModelCheck] = ()) -> None:
        """Write the result tables and provenance.json."""
        provenance = build_provenance(self._study, self._write_tables(checks), self._runner)
        self._writer.write_json("provenance.json", provenance.model_dump())

    def write_partial_results(self) -> None:
        """Update an unfinished bundle. Calls are throttled to `_WRITE_INTERVAL_FACTOR`."""
        if (start_time := time.monotonic()) >= self._next_write_time:
            # A table may be open or edited in Excel. Only the final write must succeed.
            with suppress(InputError):
                self.write_results()
            self._next_write_time = start_time + _WRITE_INTERVAL_FACTOR * (time.monotonic() - start_time)

    def _write_tables(self, checks: Sequence[ModelCheck]) -> list[FitRecord]:
        """Write the tables in plan order and return the fit records. An unfinished fit is `pending`."""
        for fit_index, fit in enumerate(self.fits):
            if fit_index not in self._summaries:
                self.add_fit(fit_index, fit, None)
        summaries = [self._summaries[fit_index] for fit_index in range(len(self.fits))]
        for name, table in self._accumulator.build_tables().items():
            self._writer.write_table(name, table.rows, table.columns)
        curves = [
            {key: getattr(fit.record, key) for key in CURVE_COLUMNS[:4]} | {"step": step, "loss": loss}
            for fit in summaries
            for step, loss in fit.curve
        ]
        self._writer.write_table("curves.csv", curves, CURVE_COLUMNS)
        for name, columns in calibration_files.COLUMNS.items() if self._setups else ():
            self._writer.write_table(
                name, [row for fit in summaries for row in fit.calibration_rows[name]], columns
            )
        rewrite_paths = self._study.rewrite_paths
        rows: list[dict[str, Any]] = [
            {"experiment": check.experiment.name, "parameters": check.parameter_count, "error": check.error}
            for check in checks
        ]
        self._writer.write_table(
            "model_checks.csv", rewrite_paths(rows), ("experiment", "parameters", "error")
        )
        latency = self._collect_latency(summaries, checks)
        quality_rows = [row | latency.get(name, {}) for name, row in self._quality_rows.items()]
        self._writer.write_table("quality.csv", rewrite_paths(quality_rows), QUALITY_COLUMNS)
        return [fit.record for fit in summaries]

    def _collect_latency(
        self, summaries: Sequence[_FitSummary], checks: Sequence[ModelCheck]
    ) -> dict[tuple[str, str], Row]:
        """Return latency columns by sampling name and design, from the first model that uses the sampling."""
        times: list[tuple[Experiment, str, float]] = [
            (fit.experiment, self._study.entries[case].design, milliseconds)
            for fit, summary in zip(self.fits, summaries, strict=True)
            for case, milliseconds in summary.forward_ms.items()
        ]
        times += [(check.experiment, *timing) for check in checks for timing in check.forward_ms.items()]
        return {
            (experiment.sampling.name, design): {"forward_ms": ms, "forward_model": experiment.model_key}
            for experiment, design, ms in reversed(times)
            if experiment.sampling
        }
