"""Reads a `training` section and merges it with the keys that it inherits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from formrisk.core.errors import ErrorCollector, build_suggestion
from formrisk.core.messages import Message
from formrisk.core.output_names import get_target_name
from formrisk.core.settings import Training
from formrisk.manifest.entries import PluginEntry, read_list, read_mapping
from formrisk.manifest.strict_validation import build_settings, dump_settings
from formrisk.manifest.tree import ManifestNode, add_error


@dataclass(frozen=True)
class TrainingConfig:
    """The training settings and losses of a model."""

    node: ManifestNode  # includes the inherited keys
    settings: Training
    losses: Mapping[str, PluginEntry]

    def to_resolved_dict(self) -> dict[str, Any]:
        return dump_settings(self.settings) | {
            "losses": [entry.to_resolved_dict() for entry in self.losses.values()]
        }


def read_training(
    section: ManifestNode,
    inherited: Mapping[str, ManifestNode],
    targets: Mapping[str, PluginEntry],
    errors: ErrorCollector,
) -> TrainingConfig:
    node = section.replace_children({**inherited, **read_mapping(section, errors)})
    settings = (
        build_settings(Training, node.drop_children("losses"), errors, "training", ["losses"]) or Training()
    )
    if len(set(settings.seeds)) < len(settings.seeds):
        seeds_node = node.get_child("seeds")
        add_error(errors, seeds_node, Message("manifest.duplicate_seed", key=seeds_node.key))
    for output, weight_node in node.get_child("output_weights").children.items():
        if (target_key := get_target_name(output)) not in targets:
            add_error(
                errors,
                weight_node,
                Message(
                    "manifest.unknown_weighted_output",
                    key=weight_node.key,
                    suggestion=build_suggestion(target_key, targets),
                ),
            )
    return TrainingConfig(node, settings, read_list("losses", node.get_child("losses"), errors))


def check_losses(config: TrainingConfig, targets: Mapping[str, PluginEntry], errors: ErrorCollector) -> None:
    """Report each target whose output kind has no loss, because it would be scored without being trained."""
    section = config.node.get_child("losses")
    if not isinstance(section.value, list) or not all(entry.variants for entry in config.losses.values()):
        return
    trained_kinds = {
        kind
        for entry in config.losses.values()
        for loss in entry.plugins
        if loss.weight
        for kind in loss.kinds
    }
    for key, target in targets.items():
        if target.cls and target.cls.kind not in trained_kinds:
            add_error(
                errors,
                section,
                Message("manifest.missing_loss", key=section.key, kind=target.cls.kind, target=key),
            )
