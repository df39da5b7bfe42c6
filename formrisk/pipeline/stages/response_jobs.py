"""Simulates the ensemble of each case that a calibrated model receives, as cached jobs without evidence."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import TypeVar

from formrisk.channels.simulation_channels import SimulatedFields
from formrisk.core.errors import FormriskError
from formrisk.core.forming_response import FormingResponse
from formrisk.core.records import record
from formrisk.execution.cache.store import Cache, CacheKey
from formrisk.execution.jobs import Exclusion
from formrisk.execution.runner import JobRunner
from formrisk.pipeline.stages.simulation_jobs import TOOL_STAGE, CaseSimulation, SimulationJob, load_tool
from formrisk.simulation.constants import get_ensemble_node_count

Name = TypeVar("Name", bound=Hashable)

RESPONSE_STAGE = "Simulating ensembles"


@record
class ResponseJob:
    """Simulates one recipe with every member of the ensemble. A failure is cached too."""

    simulation: SimulationJob  # with the tool of `build_ensemble_tools`
    nominal: CacheKey | None  # of the `SimulatedFields` with the default constants

    @property
    def affinity(self) -> str:
        return self.simulation.tool

    def run(self, cache: Cache) -> FormingResponse | Exclusion:
        from formrisk.simulation.ensemble import simulate_response  # imports Numba

        job = self.simulation
        if isinstance(tooling := load_tool(cache.directory, job.tool), Exclusion):
            return tooling
        try:
            response = simulate_response(job.placement.load_design(cache), tooling, job.forming, job.recipe)
        except FormriskError as error:
            return Exclusion(error.message)
        return add_nominal_risk(response, cache, self.nominal)


def add_nominal_risk(response: FormingResponse, cache: Cache, nominal: CacheKey | None) -> FormingResponse:
    """Return `response` with the risk of the `SimulatedFields` that have the key `nominal`."""
    if nominal is None:
        return response
    fields: SimulatedFields = cache[nominal]
    return replace(response, nominal_risk=fields.values.select(["simulated_risk"]).values[:, 0])


def build_ensemble_tools(
    simulations: Mapping[Name, CaseSimulation], runner: JobRunner
) -> dict[Name, SimulationJob]:
    """Return the job of each simulation that has one, with the coarser tool that ensembles use.

    A part that is too narrow for that tool keeps its own.
    """
    jobs = {name: simulation.job for name, simulation in simulations.items() if simulation.job}
    tool_jobs = {
        name: replace(tool_job, node_count=get_ensemble_node_count(job.forming))
        for name, job in jobs.items()
        if (tool_job := simulations[name].tool_job)
    }
    keys = runner.run_required_jobs(TOOL_STAGE, tool_jobs, str)
    usable_keys = {key for key in set(keys.values()) if not isinstance(runner.cache[key], Exclusion)}
    return {
        name: replace(job, tool=keys[name]) if keys[name] in usable_keys else job
        for name, job in jobs.items()
    }


def run_responses(
    simulations: Mapping[Name, CaseSimulation], runner: JobRunner
) -> dict[Name, CaseSimulation]:
    """Return the outcome of each case's ensemble. Its `key` is that of a `FormingResponse`."""
    if not simulations:
        return {}
    jobs = {
        name: ResponseJob(job, simulations[name].key)
        for name, job in build_ensemble_tools(simulations, runner).items()
    }
    responses = {name: replace(simulation, key=None) for name, simulation in simulations.items()}
    for name, outcome in runner.run_jobs(RESPONSE_STAGE, jobs).items():
        if outcome.error:
            responses[name] = CaseSimulation(reason=outcome.error, is_job_error=True)
        elif isinstance(response := runner.cache[outcome.key], Exclusion):
            responses[name] = CaseSimulation(reason=response.reason)
        else:
            responses[name] = CaseSimulation(outcome.key)
    return responses
