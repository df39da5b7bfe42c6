"""Builds each representation of each design, and the channels and operators that experiments need on it."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import ClassVar, NamedTuple, cast

from formrisk.channels.simulation_channels import SimulatedFields, Simulation
from formrisk.core.arrays import Arrays
from formrisk.core.channel_values import ChannelMask, ChannelValues
from formrisk.core.errors import FitError
from formrisk.core.inputs import Inputs
from formrisk.core.messages import Message, Text
from formrisk.core.plan import Experiment
from formrisk.core.plugin_contracts import ChannelSet, Model, Representation
from formrisk.core.records import digest, record
from formrisk.core.rotations import NO_ROTATION
from formrisk.core.samples import Samples
from formrisk.execution.cache.store import Cache, CacheKey
from formrisk.execution.jobs import Job
from formrisk.execution.runner import JobRunner, raise_input_errors
from formrisk.execution.workers.worker_process import JobOutcome
from formrisk.pipeline.stages.design_loading import DesignPlacement
from formrisk.pipeline.stages.fixture_loading import read_fixtures
from formrisk.pipeline.stages.input_filter import filter_inputs, select_process_readings
from formrisk.pipeline.stages.response_jobs import run_responses
from formrisk.pipeline.stages.simulation_jobs import CaseSimulation
from formrisk.pipeline.stages.simulation_selection import receives_response, receives_simulation
from formrisk.pipeline.stages.study import Study


@record
class SamplingResult:
    samples: Samples
    seconds: float


@record
class SamplingJob:
    """Builds one representation of one placed design."""

    placement: DesignPlacement
    representation: Representation

    @property
    def affinity(self) -> str:
        return self.placement.design

    def run(self, cache: Cache) -> SamplingResult:
        design = self.placement.load_design(cache)
        start_time = time.perf_counter()
        samples = self.representation.sample(design)
        if (row_count := len(samples.readout.index)) != len(design.grid):
            raise FitError(
                Message("pipeline.invalid_readout", row_count=row_count, node_count=len(design.grid))
            )
        return SamplingResult(samples, time.perf_counter() - start_time)


@record
class ChannelJob:
    """Evaluates one channel set at the sample locations."""

    placement: DesignPlacement
    samples: CacheKey
    channels: ChannelSet
    inputs: Inputs
    simulation: CacheKey | None = None  # for the `Simulation` set, the fields that replace its `evaluate`

    @property
    def affinity(self) -> str:
        return self.placement.design

    def run(self, cache: Cache) -> ChannelValues:
        locations = cache[self.samples].samples.locations
        placement = self.placement
        if self.channels.per_case:
            # Case inputs rotate with the part, so their values are those of the unrotated design.
            locations = locations.reverse_winding() if placement.rotation.mirrored else locations
            placement = replace(placement, rotation=NO_ROTATION)
        if self.simulation:
            return cast(SimulatedFields, cache[self.simulation]).interpolate(
                placement.load_design(cache), locations
            )
        result = self.channels.evaluate(placement.load_design(cache), self.inputs, locations)
        # Only the declared channels had their timing validated, so all others are dropped.
        declared_channels = self.channels.channels()
        result = result.select(channel.name for channel in declared_channels)
        # A unit may depend on the inputs, as that of the heater zones does.
        channels = [
            replace(declared, unit=evaluated.unit)
            for declared, evaluated in zip(declared_channels, result.channels, strict=True)
        ]
        return ChannelValues.of(channels, result.values, result.valid)


def build_channel_job(
    placement: DesignPlacement,
    samples: CacheKey,
    channels: ChannelSet,
    inputs: Inputs,
    simulation: CacheKey | None,
) -> ChannelJob:
    """Return a job with only the data that `channels` may read."""
    if isinstance(channels, Simulation):
        return ChannelJob(placement, samples, channels, Inputs(), simulation)
    return ChannelJob(placement, samples, channels, inputs if channels.per_case else Inputs())


@record
class OperatorJob:
    """Runs `Model.prepare` on one set of samples."""

    cpu_only: ClassVar[bool] = True  # `prepare` uses NumPy, even for a network

    samples: CacheKey
    model: Model

    @property
    def affinity(self) -> str:
        return self.samples

    def run(self, cache: Cache) -> Arrays:
        return self.model.prepare(cache[self.samples].samples.drop_channels())


@record
class InputKeys:
    """The cache keys of one case's inputs to one experiment."""

    node_count: int
    process: CacheKey
    samples: CacheKey | None = None
    operators: CacheKey | None = None
    channels: tuple[CacheKey, ...] = ()
    forming: CacheKey | None = None  # of the `FormingResponse`


class _PluginJobId(NamedTuple):
    """Identifies one plugin's job on one set of samples. Experiments that need the same job share it."""

    plugin: str  # its key in the manifest
    samples: CacheKey
    variant: str  # a hash of the job's other dependencies


def build_samples(study: Study, runner: JobRunner) -> dict[tuple[str, str], JobOutcome]:
    """Return the outcomes by sampling name and case. Cases with the same design and pose share a result."""
    jobs = {
        (sampling.name, case): SamplingJob(study.get_placement(case), sampling.representation)
        for sampling in study.plan.samplings
        for case in study.entries
    }
    outcomes = runner.run_jobs("Sampling surfaces", jobs)
    raise_input_errors(
        outcomes,
        lambda job_id: Message(
            "pipeline.sampling_on_design", sampling=job_id[0], design=study.entries[job_id[1]].design
        ),
    )
    return outcomes


def build_inputs(
    study: Study,
    requests: Iterable[tuple[Experiment, str]],
    sample_outcomes: Mapping[tuple[str, str], JobOutcome],
    runner: JobRunner,
) -> dict[tuple[str, str], InputKeys | Text]:
    """Return the input keys, or an error message, by experiment name and case."""
    fixtures = read_fixtures(study.entries.values(), runner)

    @cache
    def prepare_case_inputs(case: str, mask: ChannelMask) -> tuple[Inputs, str, InputKeys]:
        entry = study.entries[case]
        inputs = filter_inputs(study, case, mask, fixtures.get(entry.case.fixture))
        process_key = runner.store_value(select_process_readings(inputs, mask))
        return inputs, digest(inputs), InputKeys(len(study.designs[entry.design].grid), process_key)

    def get_simulation(experiment: Experiment, case: str) -> CaseSimulation:
        is_received = receives_simulation(study.plan, experiment, study.entries[case].case.inputs)
        return study.simulations[case] if is_received else CaseSimulation()

    requests = list(requests)
    response_pairs = {
        (experiment.name, case): case
        for experiment, case in requests
        if receives_response(study.plan, experiment, study.entries[case].case.inputs)
    }
    responses = run_responses({case: study.simulations[case] for case in response_pairs.values()}, runner)

    get_channel_sets = cache(study.plan.select_channel_sets)
    jobs: dict[_PluginJobId, Job] = {}
    results: dict[tuple[str, str], InputKeys | Text] = {}
    pending: dict[tuple[str, str], tuple[InputKeys, list[_PluginJobId]]] = {}
    for experiment, case in requests:
        inputs, inputs_digest, input_keys = prepare_case_inputs(case, experiment.mask)
        response = responses[case] if (experiment.name, case) in response_pairs else CaseSimulation()
        input_keys = replace(input_keys, forming=response.key)
        if (simulation := get_simulation(experiment, case)).is_job_error or response.is_job_error:
            results[experiment.name, case] = Message(
                "simulation_channels.case_failed", case=case, reason=response.reason or simulation.reason
            )
        elif (sampling := experiment.sampling) is None:
            results[experiment.name, case] = input_keys
        elif (sample_outcome := sample_outcomes[sampling.name, case]).error:
            results[experiment.name, case] = Message(
                "pipeline.sampling_failed",
                sampling=sampling.name,
                design=study.entries[case].design,
                reason=sample_outcome.error,
            )
        else:
            operator_job_id = _PluginJobId(experiment.model_key, sample_outcome.key, digest(experiment.model))
            case_jobs: dict[_PluginJobId, Job] = {
                operator_job_id: OperatorJob(sample_outcome.key, experiment.model)
            }
            for key, channels in get_channel_sets(experiment).items():
                job = build_channel_job(
                    study.get_placement(case), sample_outcome.key, channels, inputs, simulation.key
                )
                variant = job.simulation or (inputs_digest if job.inputs is inputs else "")
                case_jobs[_PluginJobId(key, sample_outcome.key, variant)] = job
            jobs |= case_jobs
            pending[experiment.name, case] = replace(input_keys, samples=sample_outcome.key), list(case_jobs)

    outcomes = runner.run_jobs("Computing channels", jobs)
    case_by_job = {
        job_id: case for (_, case), (_, job_ids) in reversed(pending.items()) for job_id in job_ids
    }
    raise_input_errors(
        outcomes,
        lambda job_id: Message("pipeline.case_and_plugin", case=case_by_job[job_id], plugin=job_id.plugin),
    )
    for (name, case), (input_keys, job_ids) in pending.items():
        operator_key, *channel_keys = (outcomes[job_id].key for job_id in job_ids)
        errors = (
            Message("pipeline.plugin_failed", plugin=job_id.plugin, case=case, reason=outcomes[job_id].error)
            for job_id in job_ids
            if outcomes[job_id].error
        )
        results[name, case] = next(
            errors, replace(input_keys, operators=operator_key, channels=tuple(channel_keys))
        )
    return results
