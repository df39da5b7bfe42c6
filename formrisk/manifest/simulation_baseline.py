"""Validates the entries of the model type `simulation`."""

from collections.abc import Iterator, Mapping

from formrisk.core.errors import ErrorCollector
from formrisk.core.messages import Message
from formrisk.core.plan import SIMULATION_MODEL_TYPE
from formrisk.manifest.entries import PluginEntry
from formrisk.manifest.experiment_expansion import ResolvedModel
from formrisk.manifest.section_defaults import ALL_CHANNELS
from formrisk.manifest.tree import ManifestNode, add_error


def has_forming_block(root: ManifestNode) -> bool:
    return any(node.get_child("forming").value for node in root.get_child("datasets").children.values())


def has_binary_target(targets: Mapping[str, PluginEntry]) -> bool:
    return any(entry.cls and entry.cls.kind == "binary" for entry in targets.values())


def check_simulation_baselines(
    models: Mapping[str, ResolvedModel],
    targets: Mapping[str, PluginEntry],
    root: ManifestNode,
    errors: ErrorCollector,
) -> None:
    for model in models.values():
        if model.entry.type == SIMULATION_MODEL_TYPE:
            for node, message in _find_errors(model, targets, root):
                add_error(errors, node, message)


def _find_errors(
    model: ResolvedModel, targets: Mapping[str, PluginEntry], root: ManifestNode
) -> Iterator[tuple[ManifestNode, Message]]:
    node = model.entry.node
    if not has_forming_block(root):
        yield node, Message("manifest.simulation_without_forming", key=node.key)
    if targets and not has_binary_target(targets):
        yield node, Message("manifest.simulation_without_binary_target", key=node.key)
    if model.inputs or model.masks != (ALL_CHANNELS,):
        yield node, Message("manifest.simulation_with_inputs", key=node.key)
    calibrate_node = node.get_child("training").get_child("calibrate")
    if calibrate_node.value and model.training_config.settings.calibrate:
        yield calibrate_node, Message("manifest.calibrated_simulation_baseline", key=calibrate_node.key)
