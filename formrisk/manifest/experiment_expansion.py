"""Expands each entry of `models` over its sizes, masks and target variants."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

from formrisk.core.channel_values import ChannelMask
from formrisk.core.errors import ErrorCollector, build_suggestion
from formrisk.core.messages import Message
from formrisk.core.output_names import build_output_name, get_output_suffix, get_target_name
from formrisk.core.plan import SIMULATION_MODEL_TYPE, Experiment, Sampling, TargetVariant
from formrisk.core.plugin_contracts import Network
from formrisk.core.settings import Training
from formrisk.manifest.entries import (
    PluginEntry,
    check_unique_names,
    instantiate_variants,
    read_entry,
    read_section,
)
from formrisk.manifest.section_defaults import (
    ALL_CHANNELS,
    DEFAULT_MODEL_NODE_COUNT,
    DEFAULT_PREPROCESSING,
    MODEL_KEYS,
    PROCESS_ONLY,
    ModelInputSettings,
    get_baseline_name,
)
from formrisk.manifest.strict_validation import build_settings
from formrisk.manifest.training_config import TrainingConfig, check_losses, read_training
from formrisk.manifest.tree import ManifestNode, add_error


@dataclass(frozen=True)
class ResolvedModel:
    """A model entry with its resolved inputs, channel masks and training configuration."""

    entry: PluginEntry
    inputs: tuple[str, ...]
    masks: tuple[str, ...]
    training_config: TrainingConfig

    def to_resolved_dict(self) -> dict[str, Any]:
        # Write only the overridden keys, so that the model still inherits the shared `training` section.
        overridden_keys = self.entry.node.get_child("training").children
        return self.entry.to_resolved_dict() | {
            "input": list(self.inputs),
            "masks": list(self.masks),
            "training": {
                key: value
                for key, value in self.training_config.to_resolved_dict().items()
                if key in overridden_keys
            },
        }


def is_network(entry: PluginEntry) -> bool:
    return entry.cls is not None and issubclass(entry.cls, Network)


def receives_shape(entry: PluginEntry, inputs: Collection[str]) -> bool:
    """Return whether a mask can let the model see the part. Otherwise it receives only process values."""
    return bool(inputs or (entry.cls and entry.cls.takes_forming_response))


class Preprocessing:
    """The declared representations, plus any default ones that the models require."""

    def __init__(self, section: ManifestNode, grid_node_count: int, errors: ErrorCollector) -> None:
        self.section, self.grid_node_count, self.errors = section, grid_node_count, errors
        self.declared = read_section("representations", section, errors)
        self.entries = dict(self.declared)

    def add_default(self, kinds: Collection[str], model_type: str = "") -> str:
        """Add the default representation of one model, regardless of the other models, and return its key."""
        key, default_entry = next(default for kind, default in DEFAULT_PREPROCESSING.items() if kind in kinds)
        if model_type == "default":
            default_entry = default_entry | {"size": min(DEFAULT_MODEL_NODE_COUNT, self.grid_node_count)}
        if key in self.entries and self.entries[key].node.get_child("size").value != default_entry.get(
            "size"
        ):
            key += "_2"
        self.entries[key] = read_entry(
            "representations", self.section.get_child(key, default_entry), self.errors
        )
        return key

    def select_default_inputs(self, model: PluginEntry) -> tuple[str, ...]:
        """Return the preprocessing keys for a model that has no `input`."""
        if not model.cls.needs_input or not all(entry.cls for entry in self.declared.values()):
            return ()
        if compatible_keys := tuple(
            key for key, entry in self.declared.items() if entry.cls.kind in model.cls.kinds
        ):
            return compatible_keys
        if not self.declared and DEFAULT_PREPROCESSING.keys() & model.cls.kinds:
            return (self.add_default(model.cls.kinds, model.type),)
        add_error(
            self.errors,
            model.node,
            Message(
                "manifest.no_compatible_input", key=model.node.key, model=model.type, kinds=model.cls.kinds
            ),
        )
        return ()

    def check_inputs(self, model: PluginEntry, keys: tuple[str, ...]) -> None:
        node = model.node.get_child("input")
        if not keys and model.cls and model.cls.needs_input:
            add_error(
                self.errors,
                node,
                Message("manifest.empty_input", key=node.key, model=model.type, kinds=model.cls.kinds),
            )
        for key in keys:
            input_entry = self.declared[key]
            if model.cls and input_entry.cls and input_entry.cls.kind not in model.cls.kinds:
                add_error(
                    self.errors,
                    node,
                    Message(
                        "manifest.incompatible_input",
                        key=node.key,
                        model=model.type,
                        kinds=model.cls.kinds,
                        input=key,
                        representation=input_entry.type,
                        kind=input_entry.cls.kind,
                    ),
                )

    def build_samplings(self) -> tuple[Sampling, ...]:
        samplings = []
        for key, entry in self.entries.items():
            for suffix, representation in entry.variants:
                extra_suffix = suffix if suffix and entry.cls.sweep.parameter != "size" else ""
                samplings.append(Sampling(f"{key}-{representation.size}{extra_suffix}", key, representation))
        check_unique_names(
            ((sampling.name, self.entries[sampling.key].node) for sampling in samplings), self.errors
        )
        return tuple(samplings)


def resolve_model(
    model_key: str,
    entry: PluginEntry,
    preprocessing: Preprocessing,
    masks: Collection[str],
    shared_config: TrainingConfig,
    targets: Mapping[str, PluginEntry],
    errors: ErrorCollector,
) -> ResolvedModel:
    """Instantiate a model entry whose class is loaded, and validate the keys that it references."""
    node = entry.node
    input_settings = {
        key: build_settings(
            ModelInputSettings, node.replace_children({key: node.children[key]}), errors, entry.type
        )
        for key in ModelInputSettings.model_fields
        if node.get_child(key).value is not None
    }
    input_values = {key: getattr(settings, key) for key, settings in input_settings.items() if settings}
    training_config = read_training(node.get_child("training"), shared_config.node.children, targets, errors)
    entry = _inherit_parameters(_apply_preset(entry, input_values.get("preset"), errors), training_config)
    entry = instantiate_variants(entry, errors, MODEL_KEYS)

    inputs = _resolve_references(
        node.get_child("input"),
        input_values.get("input", ()),
        preprocessing.declared,
        "preprocessing",
        errors,
    )
    if "input" in input_values and (inputs or not input_values["input"]):
        preprocessing.check_inputs(entry, inputs)
    elif "input" not in input_settings and entry.cls:
        inputs = preprocessing.select_default_inputs(entry)

    if input_values.get("masks") == ():
        masks_node = node.get_child("masks")
        add_error(errors, masks_node, Message("manifest.empty_masks", key=masks_node.key))
    baseline = get_baseline_name(model_key)
    has_shape = receives_shape(entry, inputs)
    default_mask = baseline if baseline and (has_shape or baseline != PROCESS_ONLY) else ALL_CHANNELS
    mask_keys = _resolve_references(
        node.get_child("masks"), input_values.get("masks", default_mask), masks, "channel_masks", errors
    )

    if is_network(entry):
        check_losses(training_config, targets, errors)
    return ResolvedModel(entry, inputs, mask_keys, training_config)


def _inherit_parameters(entry: PluginEntry, config: TrainingConfig) -> PluginEntry:
    """Add each of the model's `training_parameters` that `training` sets and the entry does not."""
    names = entry.cls.training_parameters if entry.cls else ()
    inherited = {name: node for name, node in config.node.children.items() if name in names}
    return replace(entry, node=entry.node.replace_children(inherited | entry.node.children))


def _apply_preset(entry: PluginEntry, name: str | None, errors: ErrorCollector) -> PluginEntry:
    if name is None or entry.cls is None:
        return entry
    if name not in entry.cls.presets:
        suggestion = build_suggestion(name, entry.cls.presets)
        node = entry.node.get_child("preset")
        add_error(
            errors,
            node,
            Message(
                "manifest.unknown_preset", key=node.key, name=name, model=entry.type, suggestion=suggestion
            ),
        )
        return entry
    preset = {key: entry.node.get_child(key, value) for key, value in entry.cls.presets[name].items()}
    return replace(entry, node=entry.node.replace_children(entry.node.children | preset))


def _resolve_references(
    node: ManifestNode,
    references: str | tuple[str, ...],
    valid_names: Collection[str],
    section: str,
    errors: ErrorCollector,
) -> tuple[str, ...]:
    names = (references,) if isinstance(references, str) else references
    if len(set(names)) < len(names):
        add_error(errors, node, Message("manifest.duplicate_reference", key=node.key))
    for name in names:
        if name not in valid_names:
            add_error(
                errors,
                node,
                Message(
                    "manifest.unknown_reference",
                    key=node.key,
                    name=name,
                    section=section,
                    suggestion=build_suggestion(name, valid_names),
                ),
            )
    return tuple(name for name in dict.fromkeys(names) if name in valid_names)


def count_fits(
    models: Mapping[str, ResolvedModel], preprocessing: Preprocessing, targets: Mapping[str, PluginEntry]
) -> int:
    """Return the number of fits per fold, without expanding the sweeps, which can exceed `MAX_FITS`."""
    return prod(max(1, len(entry.variants)) for entry in targets.values()) * sum(
        len(model.entry.variants)
        * max(1, sum(len(preprocessing.entries[key].variants) for key in model.inputs))
        * len(model.masks)
        * len(model.training_config.settings.seeds)
        for model in models.values()
    )


def expand_experiments(
    models: Mapping[str, ResolvedModel],
    samplings: Collection[Sampling],
    masks: Mapping[str, ChannelMask],
    targets: Collection[TargetVariant],
    errors: ErrorCollector,
) -> tuple[Experiment, ...]:
    variants_by_target = [
        [variant for variant in targets if variant.key == key]
        for key in dict.fromkeys(variant.key for variant in targets)
    ]
    experiments = [
        experiment
        for key, model in models.items()
        for experiment in _expand_model(key, model, samplings, masks, variants_by_target)
    ]
    check_unique_names(
        ((experiment.name, models[experiment.model_key].entry.node) for experiment in experiments), errors
    )
    return tuple(experiments)


def _expand_model(
    key: str,
    resolved_model: ResolvedModel,
    samplings: Collection[Sampling],
    masks: Mapping[str, ChannelMask],
    variants_by_target: list[list[TargetVariant]],
) -> Iterator[Experiment]:
    inputs: list[Sampling | None] = [
        sampling for name in resolved_model.inputs for sampling in samplings if sampling.key == name
    ]
    losses = tuple(
        loss
        for entry in resolved_model.training_config.losses.values()
        for loss in entry.plugins
        if is_network(resolved_model.entry)
    )
    if resolved_model.entry.type == SIMULATION_MODEL_TYPE:
        variants_by_target = [
            variants for variants in variants_by_target if variants[0].target.kind == "binary"
        ]
    for (suffix, model), sampling, mask_key, *variants in product(
        resolved_model.entry.variants, inputs or [None], resolved_model.masks, *variants_by_target
    ):
        name = key + suffix
        if sampling is not None:
            name += (
                f"-{sampling.name}"
                if len(resolved_model.inputs) > 1
                else sampling.name.removeprefix(sampling.key)
            )
        if resolved_model.masks != (key,) and (
            sampling is not None or resolved_model.masks != (ALL_CHANNELS,)
        ):
            name += f"-{mask_key}"
        name += "".join(variant.name.removeprefix(variant.key) for variant in variants)
        yield Experiment(
            name,
            key,
            model,
            sampling,
            mask_key,
            masks[mask_key],
            tuple(variants),
            _rename_weighted_outputs(resolved_model.training_config.settings, variants),
            losses,
        )


def _rename_weighted_outputs(training: Training, variants: Collection[TargetVariant]) -> Training:
    """Key `output_weights` by the experiment's outputs: `defect.seed` becomes `defect-r5.seed` in a sweep."""
    variant_names = {variant.key: variant.name for variant in variants}
    weights = {
        build_output_name(variant_names[get_target_name(output)], get_output_suffix(output)): weight
        for output, weight in training.output_weights.items()
        if get_target_name(output) in variant_names
    }
    return training.model_copy(update={"output_weights": weights})
