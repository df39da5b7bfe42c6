"""Rejects manifests whose model inputs include post-process measurements or the target itself."""

from collections.abc import Mapping

from formrisk.core.errors import ErrorCollector
from formrisk.core.messages import Message
from formrisk.core.settings import TaskType
from formrisk.intake.tables.name_normalization import fold
from formrisk.intake.tables.point_tables import field_name
from formrisk.manifest.entries import PluginEntry
from formrisk.manifest.tree import add_error

# The input field that contains the registered scan's deviation with `task: inspection`.
_DEVIATION_FIELD = fold("scan_deviation_mm")


def check_channel_names(
    channel_sets: Mapping[str, PluginEntry], preprocessing: Mapping[str, PluginEntry], errors: ErrorCollector
) -> None:
    """Report duplicate channel names, because masks and scalers identify channels only by name."""
    entries_by_channel: dict[str, PluginEntry] = {}
    for entry in [*channel_sets.values(), *preprocessing.values()]:
        is_channel_set = entry.kind == "channels"
        for plugin in entry.plugins if is_channel_set else entry.plugins[:1]:
            for channel in plugin.channels():
                if channel.name in entries_by_channel:
                    other_key = entries_by_channel[channel.name].node.key
                    add_error(
                        errors,
                        entry.node,
                        Message(
                            "manifest.duplicate_channel",
                            key=entry.node.key,
                            channel=channel.name,
                            other_key=other_key,
                        ),
                    )
                    break
                if is_channel_set:  # a model uses only one representation, so their channels cannot conflict
                    entries_by_channel[channel.name] = entry


def check_timing(task: TaskType, sources: list[PluginEntry], errors: ErrorCollector) -> None:
    if task == "inspection":
        return
    for entry in sources:
        post_process_channels = [
            channel.name
            for plugin in entry.plugins[:1]
            for channel in plugin.channels()
            if channel.timing != "pre_process"
        ]
        if post_process_channels:
            add_error(
                errors,
                entry.node,
                Message("manifest.post_process_input", key=entry.node.key, channels=post_process_channels),
            )


def check_targets_are_not_inputs(
    channel_sets: Mapping[str, PluginEntry],
    targets: Mapping[str, PluginEntry],
    datasets: Mapping[str, PluginEntry],
    task: TaskType,
    errors: ErrorCollector,
) -> None:
    """Report channel sets that read a target's column. This also applies with `task: inspection`."""
    post_process_columns = {_DEVIATION_FIELD} | {
        _normalize_column_name(name)
        for entry in datasets.values()
        for dataset in entry.plugins
        for name in getattr(dataset, "post_process", None) or ()
    }
    for entry in channel_sets.values():
        input_columns = _get_column_keys(entry)
        if entry.type != "field":
            # A nominal thickness can have the same column name as the final thickness, so the column counts
            # as evidence only if it is declared in `post_process`.
            input_columns &= post_process_columns if task == "inspection" else set()
        for key, target in targets.items():
            if input_columns & _get_column_keys(target):
                add_error(
                    errors,
                    entry.node,
                    Message("manifest.target_leakage", key=entry.node.key, target=key),
                )


def _get_column_keys(entry: PluginEntry) -> set[str]:
    if entry.type == "scan_deviation":
        return {_DEVIATION_FIELD}
    column_parameters = [getattr(plugin, "column", None) for plugin in entry.plugins]
    column_names = [
        name
        for parameter in column_parameters
        for name in (parameter if isinstance(parameter, tuple) else [parameter])
    ]
    return {_normalize_column_name(name) for name in column_names if isinstance(name, str)}


def _normalize_column_name(column: str) -> str:
    return fold(field_name(column))
