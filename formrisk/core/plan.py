"""A validated manifest, with every plugin instantiated and every sweep expanded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from formrisk.core.channel_values import ChannelMask
from formrisk.core.perturbations import Robustness
from formrisk.core.plugin_contracts import (
    ChannelSet,
    Dataset,
    Loss,
    Metric,
    Model,
    Representation,
    Split,
    Target,
)
from formrisk.core.records import record
from formrisk.core.registry import PluginOrigin
from formrisk.core.settings import (
    GridSettings,
    QualitySettings,
    Region,
    RegistrationSettings,
    TaskType,
    Training,
)

MAX_FITS = 100_000
SIMULATION_MODEL_TYPE = "simulation"  # the baseline that predicts only the binary targets
UNLEARNED_MODEL_TYPES = ("constant", SIMULATION_MODEL_TYPE)  # baselines without training noise


@record
class TargetVariant:
    """A target at one value of its sweep."""

    name: str  # "defect-r5" in a sweep; otherwise the manifest key
    key: str  # the manifest's key
    target: Target


@record
class Sampling:
    """A representation at one size."""

    name: str  # "mesh-1500"
    key: str  # the manifest's key
    representation: Representation


@record
class Experiment:
    """One model on one sampling, under one mask, for one variant of each target."""

    name: str  # "gnn-1500-all", plus a suffix such as "-r5" for each swept target
    model_key: str
    model: Model
    sampling: Sampling | None  # None if the model has no `input`
    mask_key: str
    mask: ChannelMask
    targets: tuple[TargetVariant, ...]  # one variant of each target; they are trained jointly
    training: Training
    losses: tuple[Loss, ...]


@record
class Plan:
    """The complete configuration of a run, built from its manifest."""

    name: str
    path: Path  # of the manifest
    base_directory: Path  # relative paths are resolved against it
    task: TaskType
    datasets: Mapping[str, Dataset]
    grid: GridSettings
    registration: RegistrationSettings
    regions: Mapping[str, Region]
    quality: QualitySettings
    robustness: Robustness
    channels: Mapping[str, ChannelSet]  # the standard sets, then those that the manifest adds
    masks: Mapping[str, ChannelMask]
    targets: tuple[TargetVariant, ...]
    samplings: tuple[Sampling, ...]
    experiments: tuple[Experiment, ...]
    splits: Mapping[str, Split]
    metrics: Mapping[str, Metric]
    origins: tuple[PluginOrigin, ...]  # of every plugin above, without duplicates
    resolved: Mapping[str, Any]  # the manifest as plain data, with all defaults filled in
    source_locations: Mapping[str, str]  # a dotted key, such as "splits.a.by", to "manifest.yaml:14"
    files: tuple[Path, ...] = ()  # the files referenced by parameters of plugins other than datasets
    is_stored: bool = False  # whether the manifest is a bundle's: see `load_plan`

    def select_channel_sets(self, experiment: Experiment) -> dict[str, ChannelSet]:
        """Return the sets with a channel that the mask and the tensor layout of `experiment` allow."""
        if experiment.sampling is None:
            return {}
        layout_channels = experiment.sampling.representation.tensor_layout().channels
        return {
            key: channels
            for key, channels in self.channels.items()
            if any(
                experiment.mask.allows_channel(channel.name, channel.group)
                and (layout_channels is None or channel.name in layout_channels)
                for channel in channels.channels()
            )
        }

    def get_source_location(self, key: str) -> str:
        """Return the source location of the dotted `key`, or of its nearest ancestor that has one."""
        while key and key not in self.source_locations:
            key = key.rpartition(".")[0]
        return self.source_locations.get(key, self.path.name)
