"""Reads each section of a manifest and fills in its defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from formrisk.core.channel_values import ChannelMask
from formrisk.core.errors import ErrorCollector, build_suggestion
from formrisk.core.messages import Message
from formrisk.core.output_names import is_main_output, is_mask_name
from formrisk.core.settings import GridSettings, Region, TaskType
from formrisk.manifest import section_defaults
from formrisk.manifest.entries import PluginEntry, read_list, read_mapping, read_section, resolve_entry_class
from formrisk.manifest.experiment_expansion import Preprocessing, ResolvedModel, is_network, resolve_model
from formrisk.manifest.simulation_baseline import has_binary_target, has_forming_block
from formrisk.manifest.strict_validation import build_settings, dump_settings
from formrisk.manifest.training_config import TrainingConfig, read_training
from formrisk.manifest.tree import ManifestNode, add_error


@dataclass(frozen=True)
class ManifestSections:
    """A manifest before its experiments are expanded. Invalid parts are missing."""

    name: str
    task: TaskType
    settings: Mapping[str, Any]  # by the keys of SETTINGS_SECTIONS
    regions: Mapping[str, Region]
    masks: Mapping[str, ChannelMask]
    datasets: Mapping[str, PluginEntry]
    channels: Mapping[str, PluginEntry]
    targets: Mapping[str, PluginEntry]
    preprocessing: Preprocessing
    models: Mapping[str, ResolvedModel]
    training: TrainingConfig
    splits: Mapping[str, PluginEntry]
    metrics: Mapping[str, PluginEntry]

    def get_entries(self) -> list[PluginEntry]:
        """Return every plugin entry that a run uses."""
        sections = [self.datasets, self.channels, self.targets, self.preprocessing.entries, self.splits]
        sections += [self.metrics, *(model.training_config.losses for model in self.models.values())]
        entries = [entry for section in sections for entry in section.values()]
        return entries + [model.entry for model in self.models.values()]

    def to_resolved_dict(self) -> dict[str, Any]:
        """Return the manifest as plain data, with all defaults filled in."""
        data = {
            "version": 1,
            "name": self.name,
            "task": self.task,
            **_dump_settings_section(self.settings),
            "regions": _dump_settings_section(self.regions),
            "channel_masks": _dump_settings_section(self.masks),
            "datasets": _dump_entry_section(self.datasets),
            "channels": _dump_entry_section(self.channels),
            "targets": _dump_entry_section(self.targets),
            "preprocessing": _dump_entry_section(self.preprocessing.entries),
            "models": _dump_entry_section(self.models),
            "training": self.training.to_resolved_dict(),
            "splits": _dump_entry_section(self.splits),
            "metrics": [{"name": name} | entry.to_resolved_dict() for name, entry in self.metrics.items()],
        }
        return {key: data[key] for key in section_defaults.TOP_LEVEL_KEYS}


def read_sections(root: ManifestNode, default_name: str, errors: ErrorCollector) -> ManifestSections:
    header = read_header(root, errors)
    targets = _read_targets(root, errors)
    settings = _read_settings(root, targets, errors)
    masks = _read_masks(root, errors)
    preprocessing = Preprocessing(
        root.get_child("preprocessing"), (settings["grid"] or GridSettings()).nodes, errors
    )
    include_simulation = has_forming_block(root) and has_binary_target(targets)
    default_models = section_defaults.build_default_models(masks, include_simulation) if targets else {}
    # A key with no value, such as `models:` above comment lines, is the same as no key.
    root = root.drop_children(
        *(key for key in ("models", "preprocessing") if root.get_child(key).value is None)
    )
    model_nodes = read_mapping(root.get_child("models", default_models), errors)
    model_entries = {
        key: resolve_entry_class("models", node, errors, section_defaults.MODEL_KEYS)
        for key, node in model_nodes.items()
    }
    # Loading a loss imports JAX, which is unnecessary for a run without networks.
    losses = section_defaults.DEFAULT_LOSSES if any(map(is_network, model_entries.values())) else ()
    section = root.get_child("training")
    training = read_training(section, {"losses": section.get_child("losses", losses)}, targets, errors)
    models = {
        key: resolve_model(key, entry, preprocessing, masks, training, targets, errors)
        for key, entry in model_entries.items()
    }
    if "preprocessing" not in root.children and not models:
        preprocessing.add_default(["graph"])  # its quality can be measured with no labels
    listed_masks = {
        section_defaults.ALL_CHANNELS,
        *root.get_child("channel_masks").children,
        *(key for model in models.values() for key in model.masks),
    }
    return ManifestSections(
        name=(header and header.name) or default_name,
        # Read separately from `header`, so that an invalid `version` does not also cause errors about
        # post-process inputs.
        task="inspection" if root.get_child("task").value == "inspection" else "prediction",
        settings=settings,
        regions=_read_named_settings(root, "regions", errors),
        masks={key: mask for key, mask in masks.items() if key in listed_masks},
        datasets=_read_datasets(root, errors),
        channels=_read_channels(root, errors),
        targets=targets,
        preprocessing=preprocessing,
        models=models,
        training=training,
        splits=read_section(
            "splits", _get_section_or_default(root, "splits", section_defaults.DEFAULT_SPLITS), errors
        ),
        metrics=_read_metrics(root, targets, errors),
    )


def _dump_settings_section(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: dump_settings(settings) for key, settings in section.items()}


def _dump_entry_section(section: Mapping[str, PluginEntry | ResolvedModel]) -> dict[str, Any]:
    return {key: entry.to_resolved_dict() for key, entry in section.items()}


def _get_section_or_default(root: ManifestNode, key: str, default: Any) -> ManifestNode:
    is_empty = root.get_child(key).value in (None, {}, [])
    return (root.drop_children(key) if is_empty else root).get_child(key, default)


def _read_settings(
    root: ManifestNode, targets: Mapping[str, PluginEntry], errors: ErrorCollector
) -> dict[str, Any]:
    settings = {
        key: build_settings(cls, root.get_child(key), errors, key)
        for key, cls in section_defaults.SETTINGS_SECTIONS.items()
    }
    if settings["grid"] and any(entry.cls and entry.cls.per_face for entry in targets.values()):
        settings["grid"] = settings["grid"].model_copy(update={"every_face": True})
    return settings


def read_header(root: ManifestNode, errors: ErrorCollector) -> section_defaults.ManifestHeader | None:
    for key, node in root.children.items():
        if key not in section_defaults.TOP_LEVEL_KEYS:
            add_error(
                errors,
                node,
                Message(
                    "manifest.unknown_section",
                    key=key,
                    suggestion=build_suggestion(key, section_defaults.TOP_LEVEL_KEYS),
                ),
            )
    header_nodes = {
        key: node
        for key, node in root.children.items()
        if key in section_defaults.ManifestHeader.model_fields
    }
    return build_settings(
        section_defaults.ManifestHeader, root.replace_children(header_nodes), errors, "manifest"
    )


def _read_named_settings(root: ManifestNode, section: str, errors: ErrorCollector) -> dict[str, Any]:
    model = section_defaults.NAMED_SECTIONS[section]
    return {
        key: build_settings(model, node, errors, section)
        for key, node in read_mapping(root.get_child(section), errors).items()
    }


def _read_masks(root: ManifestNode, errors: ErrorCollector) -> dict[str, ChannelMask]:
    declared_masks = section_defaults.BASELINE_MASKS | _read_named_settings(root, "channel_masks", errors)
    masks = {
        key: mask or ChannelMask()
        for key, mask in ({section_defaults.ALL_CHANNELS: None} | declared_masks).items()
    }
    all_channels_mask = masks[section_defaults.ALL_CHANNELS]
    if all_channels_mask.keep is not None or all_channels_mask.drop:
        node = root.get_child("channel_masks").get_child(section_defaults.ALL_CHANNELS)
        add_error(errors, node, Message("manifest.reserved_mask_name", key=node.key))
    return masks


def _read_datasets(root: ManifestNode, errors: ErrorCollector) -> dict[str, PluginEntry]:
    section = root.get_child("datasets")
    if section.value in (None, {}):
        add_error(errors, section, Message("manifest.no_datasets", key=section.key))
    return read_section("datasets", section, errors)


def _read_targets(root: ManifestNode, errors: ErrorCollector) -> dict[str, PluginEntry]:
    targets = read_section("targets", root.get_child("targets"), errors)
    for key, entry in targets.items():
        if not is_main_output(key) or is_mask_name(key) or key == "xyz":
            add_error(
                errors,
                entry.node,
                Message("manifest.reserved_target_name", key=entry.node.key),
            )
    return targets


def _read_channels(root: ManifestNode, errors: ErrorCollector) -> dict[str, PluginEntry]:
    section = root.get_child("channels")
    names = list(section_defaults.STANDARD_CHANNELS)
    if has_forming_block(root):
        names.append(section_defaults.SIMULATION_CHANNELS)
    standard_nodes = {name: section.get_child(name, {"type": name}) for name in names}
    return read_section(
        "channels", section.replace_children(standard_nodes | read_mapping(section, errors)), errors
    )


def _read_metrics(
    root: ManifestNode, targets: Mapping[str, PluginEntry], errors: ErrorCollector
) -> dict[str, PluginEntry]:
    kinds = {entry.cls.kind for entry in targets.values() if entry.cls}
    default_names = [
        name for kind, names in section_defaults.DEFAULT_METRICS.items() if kind in kinds for name in names
    ]
    return read_list("metrics", _get_section_or_default(root, "metrics", default_names), errors, ["name"])
