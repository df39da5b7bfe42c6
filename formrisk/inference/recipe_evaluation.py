"""Predicts with a trained model for many variants of one case's recipe or tool, as cached jobs.

Only the inputs that depend on a variant are recomputed. A calibrated model gets one simulation at its
calibrated constants in place of the ensemble, so compare a variant only with another one from here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING, Protocol

import numpy as np

from formrisk.core.arrays import Arrays, Floats, section
from formrisk.core.errors import FormriskError
from formrisk.core.forming_response import FormingResponse
from formrisk.core.forming_settings import Forming
from formrisk.core.inputs import Inputs
from formrisk.core.messages import Message, Text
from formrisk.core.output_names import get_target_name
from formrisk.core.plugin_contracts import ChannelSet
from formrisk.core.records import record
from formrisk.core.samples import Samples
from formrisk.core.surface import Design
from formrisk.execution.cache.store import Cache, CacheKey
from formrisk.execution.jobs import Exclusion
from formrisk.inference.fit_ensemble import FitEnsemble
from formrisk.inference.prediction_cost import PredictionCost
from formrisk.intake.process.heaters import interpolate_missing_zones
from formrisk.models.estimators.hybrid_state import read_state_calibrations
from formrisk.pipeline.stages.design_loading import DesignPlacement
from formrisk.pipeline.stages.fixture_loading import read_fixtures
from formrisk.pipeline.stages.input_filter import filter_inputs, select_process_readings
from formrisk.pipeline.stages.response_jobs import add_nominal_risk, build_ensemble_tools
from formrisk.pipeline.stages.sampling import InputKeys, build_channel_job
from formrisk.pipeline.stages.simulation_jobs import (
    SIMULATION_STAGE,
    TOOL_STAGE,
    SimulationJob,
    load_tool,
    run_simulations,
)
from formrisk.pipeline.stages.simulation_selection import build_simulation_requests
from formrisk.pipeline.stages.study import Study
from formrisk.training.encoding import MaskedView, build_masked_view

if TYPE_CHECKING:
    from formrisk.inference.predictor import BundlePredictor
    from formrisk.simulation.forming_result import FormingResult
    from formrisk.simulation.tool.tooling import Tooling

EVALUATION_STAGE = "Evaluating recipes"


class ToolEdit(Protocol):
    """A record that changes a tool. It is applied to the tool of each mesh size that the model needs."""

    def apply(self, design: Design, tooling: "Tooling") -> "Tooling":
        """Return the changed tool, or raise `FormriskError`. `design` is in the machine frame."""
        ...


@record
class RecipeVariant:
    """A change to a case. `RecipeVariant()` is the case itself."""

    values: Mapping[str, float] = field(default_factory=dict)  # by process channel, in the bundle's units
    tool_edit: ToolEdit | None = None  # it affects the simulations, and not the geometric channels
    conditions: Mapping[str, str] = field(default_factory=dict)  # new constants for `forming.conditions`


@record
class RecipeOutcome:
    """The prediction for one variant. If its simulation failed, it has only a `failure`."""

    cost: float | None = None
    values: Arrays = field(default_factory=dict)  # by output, the mean over the fits; with `keep_fields`
    # With `keep_simulation`, for a calibrated model: the simulation at the calibrated constants.
    response: FormingResponse | None = None
    result: "FormingResult | None" = None
    failure: Text = ""


def replace_process_values(inputs: Inputs, values: Mapping[str, float]) -> Inputs:
    """Return `inputs` with the channels in `values` replaced. Interpolated zones are interpolated again."""
    process = dict(inputs.process)
    for name, reading in inputs.process.items():
        if name in values:
            process[name] = replace(reading, value=float(values[name]), imputed=False)
        elif reading.imputed:
            process[name] = replace(reading, value=None, imputed=False)
    for layer in inputs.heaters.values():
        interpolated = interpolate_missing_zones(
            process, layer.zone_channels, Message("optimize.proposal_location")
        )
        process |= {name: reading for name, reading in interpolated.items() if name in process}
    return replace(inputs, process=process)


def _replace_conditions(forming: Forming, variant: RecipeVariant) -> Forming:
    return forming.model_copy(update={"conditions": forming.conditions | dict(variant.conditions)})


@record
class ToolEditJob:
    tool: CacheKey
    placement: DesignPlacement
    edit: ToolEdit

    @property
    def affinity(self) -> str:
        return self.tool

    def run(self, cache: Cache) -> "Tooling | Exclusion":
        if isinstance(tooling := load_tool(cache.directory, self.tool), Exclusion):
            return tooling
        try:
            return self.edit.apply(self.placement.load_design(cache), tooling)
        except FormriskError as error:
            return Exclusion(error.message)


@record
class PreparedVariant:
    values: Mapping[str, float]
    nominal: CacheKey | None = None  # of the `SimulatedFields` with the default constants
    calibrated: SimulationJob | None = None  # with the tool of `build_ensemble_tools`


@record
class RecipeEvaluationJob:
    ensemble: FitEnsemble
    placement: DesignPlacement
    input_keys: InputKeys  # under the starting recipe
    per_case: Mapping[CacheKey, ChannelSet]  # the entries of `input_keys.channels` that depend on the inputs
    inputs: CacheKey  # the starting inputs, after `filter_inputs`
    coordinates: tuple[tuple[int, Floats], ...]  # of the calibrated constants, by setup ID
    variants: tuple[PreparedVariant, ...] = ()
    cost: PredictionCost | None = None
    keep_fields: bool = False
    keep_simulation: bool = False
    affinity: str = ""

    def run(self, cache: Cache) -> list[RecipeOutcome]:
        ensemble, input_keys = self.ensemble, self.input_keys
        samples = (
            cache[input_keys.samples].samples
            if input_keys.samples
            else Samples.build_featureless(input_keys.node_count)
        )
        operators = cache[input_keys.operators] if input_keys.operators else {}
        fixed_channels = [cache[key] for key in input_keys.channels if key not in self.per_case]
        start_inputs, design = cache[self.inputs], self.placement.load_design(cache)

        def evaluate_variant(variant: PreparedVariant) -> RecipeOutcome:
            try:
                response, result = self._simulate_calibrated(cache, design, variant)
            except FormriskError as error:
                return RecipeOutcome(failure=error.message)
            inputs = replace_process_values(start_inputs, variant.values)
            recipe_channels = [
                build_channel_job(
                    self.placement, str(input_keys.samples), channel_set, inputs, variant.nominal
                ).run(cache)
                for channel_set in self.per_case.values()
            ]
            view = build_masked_view(
                samples,
                operators,
                [*fixed_channels, *recipe_channels],
                select_process_readings(inputs, ensemble.mask),
                ensemble.mask,
                ensemble.layout,
                response,
            )
            values = self._predict_mean(cache, view)
            return RecipeOutcome(
                self.cost.compute_cost(values, design.grid) if self.cost else None,
                {name: array.astype(np.float32) for name, array in values.items() if self.keep_fields},
                response if self.keep_simulation else None,
                result if self.keep_simulation else None,
            )

        return [evaluate_variant(variant) for variant in self.variants]

    def _simulate_calibrated(
        self, cache: Cache, design: Design, variant: PreparedVariant
    ) -> "tuple[FormingResponse, FormingResult] | tuple[None, None]":
        if (job := variant.calibrated) is None:
            return None, None
        from formrisk.simulation.ensemble import simulate_point_response  # imports Numba

        if isinstance(tooling := load_tool(cache.directory, job.tool), Exclusion):
            raise FormriskError(tooling.reason)
        response, result = simulate_point_response(
            design, tooling, job.forming, job.recipe, dict(self.coordinates)
        )
        return add_nominal_risk(response, cache, variant.nominal), result

    def _predict_mean(self, cache: Cache, view: MaskedView) -> Arrays:
        ensemble = self.ensemble
        predictions = [
            ensemble.apply_calibration(ensemble.predict_uncalibrated(cache, key, view))
            for key in ensemble.mean_weight_keys
        ]
        return {
            name: np.mean([values[name] for values in predictions if name in values], axis=0, dtype=float)
            for name in dict.fromkeys(name for values in predictions for name in values)
        }


class RecipeEvaluator:
    """Evaluates variants of `case` with the fits of the predictor's first experiment, or with `ensemble`."""

    def __init__(
        self, predictor: "BundlePredictor", study: Study, case: str, ensemble: FitEnsemble | None = None
    ) -> None:
        self._runner = runner = predictor.runner
        entry, experiment = study.entries[case], predictor.plan.experiments[0]
        study = replace(study, entries={case: entry}).add_simulations(runner)
        self._request = build_simulation_requests(study.plan, study.entries, study.designs, runner).get(case)
        self._has_starting_simulation = any(simulation.key for simulation in study.simulations.values())
        input_keys = predictor.build_input_keys(study)[experiment.name, case]
        channel_sets = study.plan.select_channel_sets(experiment).values()
        fixture = read_fixtures([entry], runner).get(entry.case.fixture)
        ensemble = ensemble or predictor.ensembles[experiment.name]
        self._job = RecipeEvaluationJob(
            ensemble,
            study.get_placement(case),
            input_keys,
            {
                key: channel_set
                for key, channel_set in zip(input_keys.channels, channel_sets, strict=True)
                if channel_set.per_case
            },
            runner.store_value(filter_inputs(study, case, experiment.mask, fixture)),
            tuple(compute_mean_coordinates(runner.cache, ensemble, predictor.selection.target).items()),
        )

    @property
    def is_calibrated(self) -> bool:
        """Whether the model has calibrated constants, and the case has a simulation that uses them."""
        return bool(self._job.coordinates and self._job.input_keys.forming)

    def evaluate_variants(
        self,
        variants: Sequence[RecipeVariant],
        cost: PredictionCost | None = None,
        *,
        keep_fields: bool = False,
        keep_simulation: bool = False,
    ) -> list[RecipeOutcome]:
        """Return the outcome of each variant. It is a failure if a simulation that the case has fails."""
        template = replace(self._job, cost=cost, keep_fields=keep_fields, keep_simulation=keep_simulation)
        prepared, failures = self._prepare_variants(variants)
        # A simulation takes longer than loading the inputs, so each gets its own job and can use any worker.
        batches = [(index,) for index in prepared] if template.input_keys.forming else [tuple(prepared)]
        jobs = {
            batch: replace(template, variants=tuple(prepared[index] for index in batch)) for batch in batches
        }
        outcomes = {index: RecipeOutcome(failure=reason) for index, reason in failures.items()}
        for batch, key in self._runner.run_required_jobs(
            EVALUATION_STAGE, jobs, lambda batch: EVALUATION_STAGE
        ).items():
            outcomes |= zip(batch, self._runner.cache[key], strict=True)
        return [outcomes[index] for index in range(len(variants))]

    def _prepare_variants(
        self, variants: Sequence[RecipeVariant]
    ) -> tuple[dict[int, PreparedVariant], dict[int, Text]]:
        """Simulate with the default constants. Return the usable variants and the failures, by index."""
        if (request := self._request) is None:
            return {index: PreparedVariant(variant.values) for index, variant in enumerate(variants)}, {}
        runner = self._runner
        requests = {
            index: replace(
                request,
                inputs=replace_process_values(request.inputs, variant.values),
                forming=_replace_conditions(request.forming, variant),
            )
            for index, variant in enumerate(variants)
        }
        simulations = run_simulations(requests, runner)
        has_response = bool(self._job.input_keys.forming)
        calibrated_jobs = build_ensemble_tools(simulations, runner) if has_response else {}
        calibrated_jobs |= self._edit_tools(calibrated_jobs, variants)
        nominal_jobs = {index: simulation.job for index, simulation in simulations.items() if simulation.job}
        edited_jobs = self._edit_tools(nominal_jobs, variants)
        for index, key in runner.run_required_jobs(SIMULATION_STAGE, edited_jobs, str).items():
            fields = runner.cache[key]
            reason = fields.reason if isinstance(fields, Exclusion) else ""
            simulations[index] = replace(simulations[index], key=None if reason else key, reason=reason)
        failures = {
            index: simulation.reason
            for index, simulation in simulations.items()
            if (self._has_starting_simulation and not simulation.key)
            or (has_response and index not in calibrated_jobs)
        }
        prepared = {
            index: PreparedVariant(variant.values, simulations[index].key, calibrated_jobs.get(index))
            for index, variant in enumerate(variants)
            if index not in failures
        }
        return prepared, failures

    def _edit_tools(
        self, jobs: Mapping[int, SimulationJob], variants: Sequence[RecipeVariant]
    ) -> dict[int, SimulationJob]:
        """Return those of `jobs` whose variant has a tool edit, with the edited tool."""
        edit_jobs = {
            index: ToolEditJob(job.tool, job.placement, edit)
            for index, job in jobs.items()
            if (edit := variants[index].tool_edit)
        }
        keys = self._runner.run_required_jobs(TOOL_STAGE, edit_jobs, lambda index: TOOL_STAGE)
        return {index: replace(jobs[index], tool=key) for index, key in keys.items()}


def compute_mean_coordinates(cache: Cache, ensemble: FitEnsemble, target: str) -> dict[int, Floats]:
    """Return the calibrated constants by setup ID, as a mean over the fits. It is empty without any.

    They are those of `target`, or else of the first calibration, which a continuous output uses.
    """
    by_fit = []
    for key in ensemble.mean_weight_keys:
        if calibrations := read_state_calibrations(section(cache[key].arrays, "model/")):
            first_calibration = next(iter(calibrations.values()))
            by_fit.append(calibrations.get(get_target_name(target), first_calibration).mean_coordinates)
    return {
        setup_id: np.mean([fit[setup_id] for fit in by_fit if setup_id in fit], axis=0)
        for setup_id in sorted({setup_id for fit in by_fit for setup_id in fit})
    }
