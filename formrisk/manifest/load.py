"""Loads a manifest file as a `Plan`, or raises one `InputError` that lists all errors."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from formrisk.core import registry
from formrisk.core.errors import ErrorCollector
from formrisk.core.messages import Message
from formrisk.core.plan import MAX_FITS, Experiment, Plan, Sampling, TargetVariant
from formrisk.manifest import leakage_checks
from formrisk.manifest.baseline_masks import (
    ChannelClassification,
    check_baseline_inputs,
    restrict_geometry_masks,
)
from formrisk.manifest.entries import check_unique_names, collect_plugins_by_name
from formrisk.manifest.experiment_expansion import count_fits, expand_experiments
from formrisk.manifest.masks import check_misspelt_channels
from formrisk.manifest.path_resolution import resolve_plugin_paths
from formrisk.manifest.section_reader import ManifestSections, read_sections
from formrisk.manifest.simulation_baseline import check_simulation_baselines
from formrisk.manifest.tree import ManifestNode, add_error
from formrisk.manifest.unused_settings import check_unused_settings
from formrisk.manifest.yaml_reader import read_manifest


def load_plan(
    path: Path | str,
    overrides: Sequence[str] = (),
    base_directory: Path | None = None,
    is_stored: bool = False,
) -> Plan:
    """Read and validate a manifest, applying `overrides` such as "training.steps=100".

    No data file is opened. Masks can reference process channels, so `check_masks` completes the validation
    after the process sheets are read. Relative paths are resolved against `base_directory`, which defaults to
    the manifest's directory.

    `is_stored` is for the resolved manifest of a bundle, which records a finished run. Its masks apply as
    written, and settings that have no effect are accepted.
    """
    path, errors = Path(path), ErrorCollector()
    root = read_manifest(path, overrides, errors)
    source_locations = {node.key: node.source_location for node in root.iter_nodes() if node.key}
    sections = read_sections(root, path.stem, errors)

    channel_sources = [*sections.channels.values(), *sections.preprocessing.entries.values()]
    leakage_checks.check_channel_names(sections.channels, sections.preprocessing.entries, errors)
    leakage_checks.check_timing(sections.task, channel_sources, errors)
    leakage_checks.check_targets_are_not_inputs(
        sections.channels, sections.targets, sections.datasets, sections.task, errors
    )

    declared_masks, classification = sections.masks, ChannelClassification(channel_sources)
    if not is_stored:
        sections = replace(sections, masks=restrict_geometry_masks(declared_masks, classification))

    targets = _build_target_variants(sections, errors)
    samplings = sections.preprocessing.build_samplings()
    experiments = _build_experiments(sections, targets, samplings, root.get_child("models"), errors)
    datasets, channels, splits, metrics = (
        collect_plugins_by_name(section, errors)
        for section in (sections.datasets, sections.channels, sections.splits, sections.metrics)
    )
    if robustness := sections.settings["robustness"]:
        node = root.get_child("robustness").get_child("remesh")
        representations = {sampling.name: sampling.representation for sampling in samplings}
        for reason in robustness.find_invalid_sizes(representations):
            add_error(errors, node, Message("manifest.invalid_value", key=node.key, reason=reason))
    if not errors and not is_stored:
        masks_node = root.get_child("channel_masks")
        check_baseline_inputs(sections.models, sections.masks, masks_node, classification, errors)
        check_simulation_baselines(sections.models, sections.targets, root, errors)
        check_unused_settings(sections, root, errors)
    if errors:
        plugins = [plugin for entry in channel_sources for plugin in entry.plugins]
        check_misspelt_channels(declared_masks, plugins, source_locations, errors)
        raise errors.build_error()

    used_plugins = sorted({(entry.kind, entry.type) for entry in sections.get_entries()})
    plan = Plan(
        name=sections.name,
        path=path.absolute(),
        base_directory=(base_directory or path.parent).absolute(),
        task=sections.task,
        datasets=datasets,
        **sections.settings,
        regions=sections.regions,
        channels=channels,
        masks=sections.masks,
        targets=targets,
        samplings=samplings,
        experiments=experiments,
        splits=splits,
        metrics=metrics,
        origins=tuple(registry.get_plugin_origins(kind, name)[0] for kind, name in used_plugins),
        resolved=sections.to_resolved_dict(),
        source_locations=source_locations,
        is_stored=is_stored,
    )
    return resolve_plugin_paths(plan)


def _build_target_variants(sections: ManifestSections, errors: ErrorCollector) -> tuple[TargetVariant, ...]:
    variants = tuple(
        TargetVariant(key + suffix, key, target)
        for key, entry in sections.targets.items()
        for suffix, target in entry.variants
    )
    check_unique_names(((variant.name, sections.targets[variant.key].node) for variant in variants), errors)
    return variants


def _build_experiments(
    sections: ManifestSections,
    targets: Sequence[TargetVariant],
    samplings: Sequence[Sampling],
    models_node: ManifestNode,
    errors: ErrorCollector,
) -> tuple[Experiment, ...]:
    split_count = sum(len(entry.variants) for entry in sections.splits.values())
    fit_count = count_fits(sections.models, sections.preprocessing, sections.targets) * max(1, split_count)
    if fit_count <= MAX_FITS:
        return expand_experiments(sections.models, samplings, sections.masks, targets, errors)
    add_error(
        errors,
        models_node,
        Message("manifest.too_many_fits", key=models_node.key, count=min(fit_count, 10**15), limit=MAX_FITS),
    )
    return ()
