"""Rejects settings that would have no effect. A setting that equals its default is always accepted."""

from collections.abc import Iterator, Mapping
from typing import Any

from formrisk.core.errors import ErrorCollector
from formrisk.core.messages import Message
from formrisk.core.plan import UNLEARNED_MODEL_TYPES
from formrisk.core.residual_contract import Residual
from formrisk.core.settings import Augmentation, Training
from formrisk.manifest import section_defaults
from formrisk.manifest.entries import PluginEntry
from formrisk.manifest.experiment_expansion import ResolvedModel, is_network
from formrisk.manifest.section_reader import ManifestSections
from formrisk.manifest.training_config import TrainingConfig
from formrisk.manifest.tree import ManifestNode, add_error

_KEYS_OF_ALL_MODELS = ("seeds", "final_fit", "calibrate", "augmentation")
_KEYS_THAT_NEED_INPUT = ("augmentation", "smoothness")


def check_unused_settings(sections: ManifestSections, root: ManifestNode, errors: ErrorCollector) -> None:
    """Check a manifest that has no other error. Without targets, nothing is trained or scored."""
    if not sections.targets:
        return
    kinds = _collect_output_kinds(sections.targets)
    for node, message in (
        *_find_unused_training_keys(sections, root, kinds),
        *_find_unused_masks(sections, root),
        *_find_unused_channel_sets(sections),
        *_find_unused_time_columns(sections),
        *_find_unused_metric_list(sections.metrics, kinds),
    ):
        add_error(errors, node, message)


_Errors = Iterator[tuple[ManifestNode, Message]]


def _collect_output_kinds(targets: Mapping[str, PluginEntry]) -> set[str]:
    """Return the kinds that the outputs can have. A third-party target declares only its main output's."""
    if all(entry.cls.__module__.startswith("formrisk.") for entry in targets.values()):
        return {entry.cls.kind for entry in targets.values()}
    return set(section_defaults.DEFAULT_METRICS)


def _select_learned_models(sections: ManifestSections) -> dict[str, ResolvedModel]:
    """Return the models that learn from inputs. If there is none, the shared settings are not checked."""
    return {
        key: model for key, model in sections.models.items() if model.entry.type not in UNLEARNED_MODEL_TYPES
    }


def _find_unused_training_keys(sections: ManifestSections, root: ManifestNode, kinds: set[str]) -> _Errors:
    scopes = [
        (model.entry.node.get_child("training"), model.training_config, [model])
        for model in sections.models.values()
    ]
    if learned_models := list(_select_learned_models(sections).values()):
        scopes.append((root.get_child("training"), sections.training, learned_models))
    for section, config, models in scopes:
        for key, node in section.children.items():
            if _has_default_value(key, config, sections.targets):
                continue
            if not any(_uses_training_key(model, key) for model in models):
                yield node, _describe_unused_key(key, node, models)
            elif key == "calibrate" and config.settings.calibrate and "binary" not in kinds:
                yield node, Message("manifest.calibration_without_binary_target", key=node.key)
            elif key == "augmentation":
                yield from _find_unused_augmentation_keys(node, config.settings.augmentation)
            elif key == "losses":
                losses = {name: loss for name, loss in config.losses.items() if not _is_default_loss(loss)}
                yield from _find_entries_without_target(losses, kinds)
    for model in sections.models.values():
        yield from _find_overridden_training_keys(model)


def _uses_training_key(model: ResolvedModel, key: str) -> bool:
    if key in _KEYS_THAT_NEED_INPUT and not model.inputs:
        return False
    return is_network(model.entry) or key in (*_KEYS_OF_ALL_MODELS, *model.entry.cls.training_parameters)


def _describe_unused_key(key: str, node: ManifestNode, models: list[ResolvedModel]) -> Message:
    types = list(dict.fromkeys(model.entry.type for model in models))
    if key in _KEYS_OF_ALL_MODELS or any(is_network(model.entry) for model in models):
        return Message("manifest.training_key_without_input", key=node.key, models=types)
    return Message("manifest.training_key_without_network", key=node.key, models=types)


def _has_default_value(key: str, config: TrainingConfig, targets: Mapping[str, PluginEntry]) -> bool:
    if key != "losses":
        return bool(getattr(config.settings, key) == getattr(Training(), key))
    losses = config.losses.values()
    trained_kinds = {kind for loss in losses for kind in loss.cls.kinds}
    return not losses or (
        all(map(_is_default_loss, losses))
        and all(entry.cls.kind in trained_kinds for entry in targets.values())
    )


def _is_default_loss(entry: PluginEntry) -> bool:
    return entry.type in section_defaults.DEFAULT_LOSSES and entry.plugins == [entry.cls()]


def _find_overridden_training_keys(model: ResolvedModel) -> _Errors:
    """Find a key of the model's own `training` that contradicts its parameter of the same name."""
    for key, node in model.entry.node.get_child("training").children.items():
        if key in model.entry.cls.training_parameters and any(
            getattr(plugin, key) != getattr(model.training_config.settings, key)
            for plugin in model.entry.plugins
        ):
            other_key = model.entry.node.get_child(key).key
            yield node, Message("manifest.conflicting_keys", key=node.key, other_key=other_key)


def _find_unused_augmentation_keys(section: ManifestNode, augmentation: Augmentation) -> _Errors:
    for key, required_key in (("degrees", "rotations"), ("handedness_confirmed_by", "mirror")):
        yield from _find_dependent_key(section, augmentation, key, required_key)


def _find_unused_time_columns(sections: ManifestSections) -> _Errors:
    for entry in sections.targets.values():
        if entry.type == "field":
            yield from _find_dependent_key(entry.node, entry.plugins[0], "time_column", "times")


def _find_dependent_key(section: ManifestNode, settings: Any, key: str, required_key: str) -> _Errors:
    """Find `key` if it differs from its default, while the `required_key` that enables it is not set."""
    default = type(settings).model_fields[key].default
    if getattr(settings, key) != default and not getattr(settings, required_key):
        node = section.get_child(key)
        yield node, Message("manifest.dependent_key", key=node.key, required_key=required_key)


def _find_entries_without_target(entries: Mapping[str, PluginEntry], kinds: set[str]) -> _Errors:
    """Find the metrics or losses that accept none of the output `kinds`. A residual names its own targets."""
    for entry in entries.values():
        if not issubclass(entry.cls, Residual) and kinds.isdisjoint(entry.cls.kinds):
            message = Message(
                "manifest.entry_without_target",
                key=entry.node.key,
                name=entry.type,
                kinds=entry.cls.kinds,
                target_kinds=sorted(kinds),
            )
            yield entry.node, message


def _find_unused_metric_list(metrics: Mapping[str, PluginEntry], kinds: set[str]) -> _Errors:
    """Each metric applies to the targets that it fits, so a list is unused only if none of them fits."""
    if all(kinds.isdisjoint(entry.cls.kinds) for entry in metrics.values()):
        yield from _find_entries_without_target(metrics, kinds)


def _find_unused_masks(sections: ManifestSections, root: ManifestNode) -> _Errors:
    if not _select_learned_models(sections):
        return
    used_keys = {key for model in sections.models.values() for key in model.masks}
    built_in_keys = {section_defaults.ALL_CHANNELS, *section_defaults.BASELINE_MASKS}
    for key, node in root.get_child("channel_masks").children.items():
        if key not in used_keys | built_in_keys:
            yield node, Message("manifest.unused_mask", key=node.key, mask=key)


def _find_unused_channel_sets(sections: ManifestSections) -> _Errors:
    """Find added channel sets that the fixed layout or the lack of an `input` keeps from every model."""
    if not (models := _select_learned_models(sections).values()):
        return
    layouts = [
        representation.tensor_layout().channels
        for model in models
        for key in model.inputs
        for representation in sections.preprocessing.entries[key].plugins
    ]
    for key, entry in sections.channels.items():
        names = {channel.name for plugin in entry.plugins for channel in plugin.channels()}
        is_standard = key in (*section_defaults.STANDARD_CHANNELS, section_defaults.SIMULATION_CHANNELS)
        if not is_standard and not any(layout is None or names.intersection(layout) for layout in layouts):
            yield entry.node, Message("manifest.unused_channel_set", key=entry.node.key)
