"""Finds the process channels on which a stored experiment depends."""

from formrisk.bundle.inference_metadata import DatasetSpec, InferenceMetadata
from formrisk.core.inputs import HeaterLayer, Inputs, Reading
from formrisk.core.plan import SIMULATION_MODEL_TYPE, Plan
from formrisk.pipeline.stages.simulation_selection import list_simulation_readings, receives_simulation


def list_used_channels(plan: Plan, metadata: InferenceMetadata, dataset_spec: DatasetSpec) -> list[str]:
    """Return the process channels that can reach the model, directly or through surface channels."""
    experiment = plan.experiments[0]
    mask, layers = experiment.mask, dataset_spec.heaters.values()
    if metadata.experiments[experiment.name].model.type == "constant":
        return []
    zones = {zone for layer in layers for zone in layer.zone_channels}
    has_heater_channels = any(
        channel.group == "heater"
        for channel_set in plan.channels.values()
        for channel in channel_set.channels()
    )
    is_projected = has_heater_channels and all(layer.footprints_mm for layer in layers)
    blank_inputs = Inputs(
        dict.fromkeys(metadata.process, Reading(None)),
        {name: HeaterLayer(tuple(layer.zone_channels)) for name, layer in dataset_spec.heaters.items()},
        forming=dataset_spec.forming,
    )
    is_simulated = receives_simulation(plan, experiment, blank_inputs)
    simulation_readings = list_simulation_readings(blank_inputs) if is_simulated else {}
    if metadata.experiments[experiment.name].model.type == SIMULATION_MODEL_TYPE:
        return [name for name in metadata.process if name in simulation_readings]
    return [
        name
        for name, channel in metadata.process.items()
        if (channel.timing == "pre_process" or plan.task == "inspection") and name not in mask.drop
        if mask.allows_channel(name, "process", *["heater"] * (name in zones))
        or (is_projected and name in zones)
        or name in simulation_readings
    ]
