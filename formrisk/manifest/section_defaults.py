"""The manifest keys that are not plugin parameters, and the default content of each section."""

import re
from collections.abc import Collection
from typing import Any, Literal

from pydantic import Field

from formrisk.core.channel_values import ChannelMask
from formrisk.core.perturbations import Robustness
from formrisk.core.plan import SIMULATION_MODEL_TYPE
from formrisk.core.settings import (
    GridSettings,
    QualitySettings,
    Region,
    RegistrationSettings,
    Settings,
    TaskType,
)

STANDARD_CHANNELS = (
    *("position", "normal", "curvature", "boundary", "shape", "drape"),
    *("heater", "thickness", "thermal", "fixture"),
)
SIMULATION_CHANNELS = "simulation"  # a standard set if a dataset has a `forming` block
ALL_CHANNELS = "all"  # the mask that always exists
GEOMETRY_ONLY, PROCESS_ONLY = "geometry_only", "process_only"
# Masks that need no declaration. `restrict_geometry_masks` completes the `drop` list from the channel sets.
BASELINE_MASKS = {GEOMETRY_ONLY: ChannelMask(drop=("process",)), PROCESS_ONLY: ChannelMask(keep=("process",))}
# Larger than a network's default graph, because the cost per step of `default` is independent of its size.
DEFAULT_MODEL_NODE_COUNT = 3000
DEFAULT_SPLITS = {"new_design": {"type": "leave_one_out", "by": "design"}}
DEFAULT_LOSSES = ("bce", "huber", "cross_entropy")
# The first metric of each kind is the primary metric, which determines the verdict.
DEFAULT_METRICS = {
    "binary": (
        *("ap", "bce", "iou", "recall_at_fpr", "calibration_error"),
        *("localisation_mm", "defects_found", "false_alarms"),
    ),
    "continuous": ("mae", "rmse", "p95_error", "hotspot_error"),
    "categorical": ("face_accuracy",),
}
# By sample kind, in order of preference: the key and the entry.
DEFAULT_PREPROCESSING: dict[str, tuple[str, dict[str, Any]]] = {
    "graph": ("mesh", {"type": "graph", "size": 1500}),
    "points": ("points", {"type": "points"}),
    "raster2d": ("image", {"type": "image"}),
    "raster3d": ("voxel", {"type": "voxel"}),
    "patches": ("uv", {"type": "uv"}),
}

# For each section of plugin entries: the plugin kind in the registry, and the schema description.
PLUGIN_SECTIONS = {
    "datasets": ("datasets", "The sources of cases. Several datasets are pooled."),
    "channels": ("channels", "Channel sets to add to the standard ones. A standard key replaces that set."),
    "targets": ("targets", "The quantities to predict."),
    "preprocessing": ("representations", "How a surface is sampled. A list for size is a sweep."),
    "models": ("models", "The models to train."),
    "splits": ("splits", "How cases are held out. By default, one design at a time."),
}
TOP_LEVEL_KEYS = (
    *("version", "name", "task", "datasets", "grid", "registration", "regions", "quality", "channels"),
    *("targets", "preprocessing", "channel_masks", "models", "training", "splits", "metrics", "robustness"),
)


def get_baseline_name(key: str) -> str | None:
    """Return the baseline that the key of a model or mask spells, ignoring case and separators."""
    letters = re.sub(r"[\W_]", "", key.casefold())
    return next((name for name in BASELINE_MASKS if name.replace("_", "") == letters), None)


def build_default_models(mask_keys: Collection[str], include_simulation: bool) -> dict[str, Any]:
    """Return the `models` of a manifest that has none: the baselines, and `default` under each mask."""
    models: dict[str, Any] = {"constant": {"type": "constant"}}
    if include_simulation:
        # The model of a mask takes the mask's key.
        key = "uncalibrated_simulation" if SIMULATION_MODEL_TYPE in mask_keys else SIMULATION_MODEL_TYPE
        models[key] = {"type": SIMULATION_MODEL_TYPE}
    models["default"] = {"type": "default"}
    for key in mask_keys:
        if key != ALL_CHANNELS:
            models.setdefault(key, {"type": "default", "masks": [key]})
    return models


class ManifestHeader(Settings):
    """The top-level scalar keys of a manifest."""

    version: Literal[1] = Field(description="The version of the manifest format.")
    name: str | None = Field(None, min_length=1, description="The report title. By default, the file name.")
    task: TaskType = Field("prediction", description="Only inspection allows inputs measured after forming.")


class ModelInputSettings(Settings):
    """The keys of a model entry that select its inputs and its preset."""

    input: str | tuple[str, ...] | None = Field(
        None, description="Keys of preprocessing. By default, all that the model accepts."
    )
    masks: str | tuple[str, ...] = Field((ALL_CHANNELS,), description="Keys of channel_masks.")
    preset: str | None = Field(
        None, description="A named set of parameters. Explicit parameters override it."
    )


SETTINGS_SECTIONS: dict[str, type[Settings]] = {
    "grid": GridSettings,
    "registration": RegistrationSettings,
    "quality": QualitySettings,
    "robustness": Robustness,
}
NAMED_SECTIONS: dict[str, type[Settings]] = {"regions": Region, "channel_masks": ChannelMask}
MODEL_KEYS = (*ModelInputSettings.model_fields, "training")
