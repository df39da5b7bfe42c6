"""Builds each design's tool and simulates each case, as cached jobs. They receive no evidence."""

from collections.abc import Hashable, Mapping
from dataclasses import field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from formrisk.channels.simulation_channels import SimulatedFields, simulate_fields
from formrisk.core.errors import FormriskError, InputError
from formrisk.core.forming_settings import Forming, ToolSettings
from formrisk.core.inputs import Inputs
from formrisk.core.messages import Message, Text
from formrisk.core.records import record
from formrisk.execution.cache.store import Cache, CacheKey
from formrisk.execution.jobs import Exclusion
from formrisk.execution.runner import JobRunner, raise_input_errors
from formrisk.pipeline.stages.design_loading import DesignPlacement
from formrisk.pipeline.stages.reading_filter import remove_post_process_readings
from formrisk.simulation.assumptions import Assumption
from formrisk.simulation.constants import resolve_constants
from formrisk.simulation.recipe import FormingConstants, Recipe
from formrisk.simulation.recipe_resolution import resolve_recipe

if TYPE_CHECKING:
    from formrisk.simulation.tool.tooling import Tooling

Name = TypeVar("Name", bound=Hashable)

TOOL_STAGE, SIMULATION_STAGE = "Building tools", "Simulating forming"


@record
class ToolJob:
    """Builds the tool of one placed design. It is shared by all materials, recipes and constants."""

    placement: DesignPlacement
    settings: ToolSettings
    node_count: int
    cad_tools: Mapping[str, DesignPlacement]  # by role, the mould and the plug that come from files

    @property
    def affinity(self) -> str:
        return self.placement.design

    def run(self, cache: Cache) -> "Tooling | Exclusion":
        from formrisk.simulation.tool.tooling import build_tooling  # imports Numba

        design = self.placement.load_design(cache)
        surfaces = {role: tool.load_design(cache).surface for role, tool in self.cad_tools.items()}
        # `Forming` requires a material, which has no effect on the tool.
        forming = Forming(material="abs", tool=self.settings, nodes=self.node_count)
        try:
            return build_tooling(design, forming, surfaces.get("mould"), surfaces.get("plug"))
        except FormriskError as error:
            return Exclusion(error.message)


@record
class SimulationJob:
    """Simulates one recipe with one set of constants on one tool. A failed solve is cached too."""

    tool: CacheKey
    placement: DesignPlacement
    forming: Forming  # for its limits
    recipe: Recipe
    constants: FormingConstants

    @property
    def affinity(self) -> str:
        return self.tool

    def run(self, cache: Cache) -> SimulatedFields | Exclusion:
        if isinstance(tooling := load_tool(cache.directory, self.tool), Exclusion):
            return tooling
        try:
            return simulate_fields(
                self.placement.load_design(cache).grid, tooling, self.forming, self.recipe, self.constants
            )
        except FormriskError as error:
            return Exclusion(error.message)


@lru_cache(maxsize=1)
def load_tool(cache_directory: Path, key: CacheKey) -> "Tooling | Exclusion":
    tool: Tooling | Exclusion = Cache(cache_directory)[key]
    return tool


@record
class SimulationRequest:
    """One run on one tool. To vary the constants or the recipe, replace `forming` or `inputs`."""

    design: str
    tool: ToolJob
    forming: Forming
    inputs: Inputs
    assumptions: tuple[Assumption, ...] = ()  # made while the tool's files were read
    assumed_conditions: Mapping[str, Assumption] = field(default_factory=dict)  # see `resolve_recipe`


@record
class CaseSimulation:
    """The outcome of one request. It has either a `key` or a `reason`."""

    key: CacheKey | None = None  # of its `SimulatedFields`
    assumptions: tuple[Assumption, ...] = ()
    reason: Text = ""
    # Whether a job crashed or raised an unexpected error. That may not recur, so no model may train on it.
    is_job_error: bool = False
    job: SimulationJob | None = None  # None if the run has no recipe or no tool
    tool_job: ToolJob | None = None


def run_simulations(
    requests: Mapping[Name, SimulationRequest], runner: JobRunner
) -> dict[Name, CaseSimulation]:
    """Return the outcome of each request. Equal tools are built once, and equal recipes simulated once."""
    simulations, recipes = {}, {}
    for name, request in requests.items():
        try:
            inputs = remove_post_process_readings(request.inputs)
            recipes[name] = resolve_recipe(request.forming, inputs, request.assumed_conditions)
        except InputError as error:
            simulations[name] = CaseSimulation(reason=error.message)

    def describe_design(name: Name) -> Message:
        return Message("simulation_channels.design", design=requests[name].design)

    tool_outcomes = runner.run_jobs(TOOL_STAGE, {name: requests[name].tool for name in recipes})
    raise_input_errors(tool_outcomes, describe_design)
    constants = {name: resolve_constants(requests[name].forming) for name in recipes}
    jobs = {
        name: SimulationJob(
            outcome.key,
            requests[name].tool.placement,
            requests[name].forming,
            recipes[name].recipe,
            constants[name].constants,
        )
        for name, outcome in tool_outcomes.items()
        if not outcome.error
    }
    outcomes = tool_outcomes | runner.run_jobs(SIMULATION_STAGE, jobs)
    raise_input_errors(outcomes, describe_design)
    for name, outcome in outcomes.items():
        if outcome.error:
            simulations[name] = CaseSimulation(reason=outcome.error, is_job_error=True)
        elif isinstance(fields := runner.cache[outcome.key], Exclusion):
            simulations[name] = CaseSimulation(reason=fields.reason)
        else:
            sources = recipes[name], requests[name], fields, constants[name]
            assumptions = tuple(assumption for source in sources for assumption in source.assumptions)
            simulations[name] = CaseSimulation(outcome.key, assumptions)
    return {
        name: replace(simulations[name], job=jobs.get(name), tool_job=request.tool)
        for name, request in requests.items()
    }
