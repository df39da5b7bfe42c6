"""Makes sure that an experiment named `geometry_only` or `process_only` receives only those inputs."""

from collections.abc import Iterable, Mapping

from formrisk.core.channel_values import CONDITION_GROUPS, GEOMETRY_GROUPS, Channel, ChannelMask
from formrisk.core.errors import ErrorCollector
from formrisk.core.messages import Message
from formrisk.core.residual_contract import get_active_residuals
from formrisk.manifest.entries import PluginEntry
from formrisk.manifest.experiment_expansion import ResolvedModel, is_network, receives_shape
from formrisk.manifest.section_defaults import (
    GEOMETRY_ONLY,
    PROCESS_ONLY,
    SIMULATION_CHANNELS,
    get_baseline_name,
)
from formrisk.manifest.tree import ManifestNode, add_error


class ChannelClassification:
    """The surface channels of a manifest, divided into geometric ones and all others.

    A geometric channel is computed from the design alone, and is in one of `GEOMETRY_GROUPS`. A set with
    `per_case` receives the run's conditions, so its channels are never geometric, whatever their group.
    """

    def __init__(self, sources: Iterable[PluginEntry]) -> None:
        self.geometric: list[Channel] = []
        self.non_geometric: list[Channel] = []
        self.run_dependent: list[Channel] = []  # a subset of `non_geometric`
        self.simulated: list[Channel] = []  # a subset of `run_dependent` that also depends on the geometry
        for entry in sources:
            is_per_case = entry.kind == "channels" and entry.cls and entry.cls.per_case
            for channel in (channel for plugin in entry.plugins for channel in plugin.channels()):
                is_geometric = channel.group in GEOMETRY_GROUPS and not is_per_case
                (self.geometric if is_geometric else self.non_geometric).append(channel)
                if is_per_case or channel.group in CONDITION_GROUPS:
                    self.run_dependent.append(channel)
                if is_per_case and entry.type == SIMULATION_CHANNELS:
                    self.simulated.append(channel)

    def extend_drop_list(self, mask: ChannelMask) -> ChannelMask:
        """Return `mask` with every non-geometric input added to its `drop` list."""
        names = (
            channel.name if channel.group in GEOMETRY_GROUPS else channel.group
            for channel in self.non_geometric
        )
        return ChannelMask(drop=tuple(dict.fromkeys([*mask.drop, *CONDITION_GROUPS, *names])))

    def find_forbidden_inputs(self, baseline: str, mask: ChannelMask) -> list[str]:
        """Return the groups and channels that `mask` allows, although the name `baseline` excludes them."""
        if baseline == PROCESS_ONLY:
            return sorted(
                {channel.group for channel in _select_allowed(self.geometric + self.simulated, mask)}
            )
        if mask.keep is None:
            return sorted(set(self.extend_drop_list(mask).drop) - set(mask.drop))
        # Any name that is not a surface channel or its group is a process channel.
        known_names = {
            *GEOMETRY_GROUPS,
            *(channel.name for channel in self.geometric + self.non_geometric),
            *(channel.group for channel in self.non_geometric),
        } - set(CONDITION_GROUPS)
        channel_names = (
            channel.group
            if channel.group in mask.keep and channel.group not in GEOMETRY_GROUPS
            else channel.name
            for channel in _select_allowed(self.run_dependent, mask)
        )
        return sorted({*channel_names, *(set(mask.keep) - known_names)})


def restrict_geometry_masks(
    masks: Mapping[str, ChannelMask], channels: ChannelClassification
) -> dict[str, ChannelMask]:
    """Complete the `drop` list of a mask named `geometry_only`, so that it keeps nothing but geometry."""
    return {
        key: channels.extend_drop_list(mask)
        if get_baseline_name(key) == GEOMETRY_ONLY and mask.keep is None
        else mask
        for key, mask in masks.items()
    }


def check_baseline_inputs(
    models: Mapping[str, ResolvedModel],
    masks: Mapping[str, ChannelMask],
    masks_node: ManifestNode,
    channels: ChannelClassification,
    errors: ErrorCollector,
) -> None:
    """Report each experiment whose model key or mask key names a baseline, but that has other inputs."""
    for model_key, model in models.items():
        for mask_key in model.masks:
            nodes_by_baseline = {
                get_baseline_name(model_key): model.entry.node,
                get_baseline_name(mask_key): masks_node.get_child(mask_key),
            }
            for baseline, node in nodes_by_baseline.items():
                if baseline is None or (
                    baseline == PROCESS_ONLY and not receives_shape(model.entry, model.inputs)
                ):
                    continue
                if names := channels.find_forbidden_inputs(baseline, masks[mask_key]):
                    message = Message(
                        "manifest.mislabelled_baseline",
                        key=node.key,
                        baseline=baseline,
                        mask=mask_key,
                        names=names,
                    )
                    add_error(errors, node, message)
            if GEOMETRY_ONLY in nodes_by_baseline and is_network(model.entry):
                _check_residuals(model_key, model, errors)


def _check_residuals(model_key: str, model: ResolvedModel, errors: ErrorCollector) -> None:
    """Report physics residuals, which read the run's conditions during training regardless of the mask."""
    for entry in model.training_config.losses.values():
        if get_active_residuals(entry.plugins):
            message = Message(
                "manifest.residual_in_geometry_baseline", key=entry.node.key, loss=entry.type, model=model_key
            )
            add_error(errors, entry.node, message)


def _select_allowed(channels: Iterable[Channel], mask: ChannelMask) -> list[Channel]:
    return [channel for channel in channels if mask.allows_channel(channel.name, channel.group)]
