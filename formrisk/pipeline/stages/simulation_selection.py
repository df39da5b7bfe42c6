"""Decides which experiments receive a case's simulation, and which cases are simulated."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from formrisk.channels.simulation_channels import SIMULATED_CHANNEL_NAMES, Simulation
from formrisk.core.channel_values import SIMULATION_GROUP, ChannelMask
from formrisk.core.inputs import Inputs
from formrisk.core.plan import Experiment, Plan
from formrisk.execution.runner import JobRunner
from formrisk.intake.cad import find_cad_sources
from formrisk.pipeline.stages.case_entries import CaseEntry
from formrisk.pipeline.stages.design_loading import DesignPlacement, DesignSummary
from formrisk.pipeline.stages.simulation_jobs import SimulationRequest, ToolJob
from formrisk.pipeline.stages.tool_files import (
    find_dataset_tool_files,
    list_unit_assumptions,
    replace_tool_paths,
)
from formrisk.simulation.conditions import find_channel, parse_constant


def list_simulation_readings(inputs: Inputs) -> dict[str, tuple[str, ...]]:
    """Return the groups of each process channel that the simulation reads, whether or not it is blank."""
    if (forming := inputs.forming) is None:
        return {}
    names = [
        find_channel(text, inputs.process)
        for condition, text in forming.conditions.items()
        if not parse_constant(condition, text)
    ]
    zones = [zone for layer in inputs.heaters.values() for zone in layer.zone_channels]
    if "sheet_temperature" not in forming.conditions:
        names += zones
    return {name: ("process", "heater") if name in zones else ("process",) for name in names if name}


def drops_simulation_input(mask: ChannelMask, inputs: Inputs) -> bool:
    """Return whether `mask` drops a value from which the simulation is computed."""
    return bool(mask.drop) and drops_any_reading(mask, list_simulation_readings(inputs))


def drops_any_reading(mask: ChannelMask, readings: Mapping[str, Sequence[str]]) -> bool:
    """Return whether `mask` drops one of `readings`, which maps each name to its groups."""
    return not set(mask.drop).isdisjoint(key for name in readings for key in (name, *readings[name]))


def selects_simulation(plan: Plan, experiment: Experiment) -> bool:
    """Return whether the mask and the tensor layout of `experiment` allow a simulated channel by name."""
    if experiment.sampling is None:
        return _allows_response(experiment)
    return any(isinstance(channels, Simulation) for channels in plan.select_channel_sets(experiment).values())


def receives_simulation(plan: Plan, experiment: Experiment, inputs: Inputs) -> bool:
    """Return whether a simulated channel of the case with `inputs` reaches the model of `experiment`."""
    return (
        inputs.forming is not None
        and selects_simulation(plan, experiment)
        and not drops_simulation_input(experiment.mask, inputs)
    )


def receives_response(plan: Plan, experiment: Experiment, inputs: Inputs) -> bool:
    """Return whether the model of `experiment` gets the ensemble, which reveals every simulated channel."""
    return _allows_response(experiment) and receives_simulation(plan, experiment, inputs)


def _allows_response(experiment: Experiment) -> bool:
    return experiment.model.takes_forming_response and all(
        experiment.mask.allows_channel(name, SIMULATION_GROUP) for name in SIMULATED_CHANNEL_NAMES
    )


def needs_simulation(plan: Plan, inputs: Inputs) -> bool:
    """Return whether an experiment receives the simulation. Without any surface model, data QA uses it."""
    if any(receives_simulation(plan, experiment, inputs) for experiment in plan.experiments):
        return True
    if any(experiment.sampling for experiment in plan.experiments):
        return False
    return inputs.forming is not None and any(
        isinstance(entry, Simulation) for entry in plan.channels.values()
    )


def build_simulation_requests(
    plan: Plan, entries: Mapping[str, CaseEntry], designs: Mapping[str, DesignSummary], runner: JobRunner
) -> dict[str, SimulationRequest]:
    """Return a request for each case that needs a simulation. Masks and rotations do not affect it."""
    formings = {
        name: forming
        for name, entry in entries.items()
        if (forming := entry.case.inputs.forming) and needs_simulation(plan, entry.case.inputs)
    }
    files = {name: find_dataset_tool_files(plan, entries[name].dataset, formings[name]) for name in formings}
    find_sources = cache(find_cad_sources)
    jobs = {
        (name, role): replace(
            designs[entries[name].design].job, path=file.path, sources=find_sources(file.path), unit=file.unit
        )
        for name in formings
        for role, file in files[name].items()
    }
    keys = runner.run_required_jobs(
        "Reading tools", jobs, lambda job_id: str(jobs[job_id].path), crash_is_input_error=True
    )
    requests = {}
    for name, forming in formings.items():
        entry = entries[name]
        placement = DesignPlacement(
            designs[entry.design].key, entry.case.cad_to_machine, entry.draw_direction
        )
        cad_tools = {role: replace(placement, design=keys[name, role]) for role in files[name]}
        # The cache keys cover the contents of the files, and must not depend on their location.
        forming = replace_tool_paths(forming, {role: role for role in cad_tools})
        requests[name] = SimulationRequest(
            entry.design,
            ToolJob(placement, forming.tool, forming.nodes, cad_tools),
            forming,
            entry.case.inputs,
            tuple(list_unit_assumptions(files[name])),
            entry.assumed_conditions,
        )
    return requests
