"""The models of `knowledge.json`: the metadata that inference needs without the training data."""

from typing import Any, Literal

from pydantic import Field

from formrisk.bundle.documents import BundleDocument
from formrisk.core.channel_values import ChannelMask
from formrisk.core.forming_settings import Forming
from formrisk.core.plan import UNLEARNED_MODEL_TYPES
from formrisk.core.settings import GridSettings, RegistrationSettings, Scanner

INFERENCE_METADATA_FILE = "knowledge.json"
PLUGIN_FILES_DIRECTORY = "knowledge/files"

OptionalInput = Literal["sheet", "fixture", "heater_history", "scan"]


class PluginSpec(BundleDocument):
    type: str
    parameters: dict[str, Any]
    files: dict[str, str] = Field(description="Bundle path of the copy of each file parameter.")


class ExperimentSpec(BundleDocument):
    model_key: str
    model: PluginSpec
    sampling: str | None
    sampling_key: str | None
    representation: PluginSpec | None
    mask_key: str
    mask: ChannelMask
    channel_sets: list[str]
    targets: list[str]


class ProcessChannel(BundleDocument):
    unit: str
    timing: Literal["pre_process", "post_process"]
    categories: list[str] = Field(description="Empty for a numeric channel.")


class ChannelConvention(BundleDocument):
    """How the process sheets of one dataset specify one channel."""

    units: list[str] = Field(description="The units as written. An empty string means no unit.")
    blank: bool = Field(description="Whether any sheet has a blank value.")
    unlisted: bool = Field(description="Whether any sheet has no entry for the channel.")


class HeaterLayerSpec(BundleDocument):
    zone_channels: list[str]
    footprints_mm: list[list[float]] | None
    assumed_footprints_mm: list[list[float]] | None = None


class DatasetSpec(BundleDocument):
    """How the files of one dataset are read, and how its parts are oriented in the machine."""

    train_only: bool
    draw_direction: list[float]
    columns: dict[str, str]
    encoding: str | None = None
    process_sheets: list[str]
    scanner: Scanner | None = Field(description="Set if all scans share one convention.")
    heaters: dict[str, HeaterLayerSpec]
    forming: Forming | None = Field(None, description="Its mould and plug files are paths in the bundle.")
    habits: dict[str, ChannelConvention]
    fields: dict[str, Literal["pre_process", "post_process"]] = Field(
        description="Timing of each `inputs` field."
    )
    always_fields: list[str] = Field(description="The fields present in every case.")
    always: list[OptionalInput] = Field(description="The optional inputs present in every case.")


class CaseSpec(BundleDocument):
    dataset: str
    design: str
    cad_sha256: str
    cad_unit: str | None
    cad_to_machine: list[list[float]]


class DesignShapeSpec(BundleDocument):
    size_mm: float = Field(description="The square root of the surface area.")
    thickness_mm: float = Field(description="2 * volume / area, or 0 for an open shell.")
    covariance_mm2: list[list[float]] = Field(
        description="Area-weighted surface covariance, in the CAD frame."
    )


class InferenceMetadata(BundleDocument):
    grid: GridSettings
    registration: RegistrationSettings
    channel_sets: dict[str, PluginSpec]
    experiments: dict[str, ExperimentSpec] = Field(description="In manifest order.")
    process: dict[str, ProcessChannel]
    datasets: dict[str, DatasetSpec]
    cases: dict[str, CaseSpec]
    designs: dict[str, DesignShapeSpec]

    def get_declared_experiments(self) -> list[str]:
        """Return the experiments of the model key `default`, or else of the only learned model."""
        keys = {spec.model_key for spec in self.experiments.values()}
        learned_keys = {
            spec.model_key
            for spec in self.experiments.values()
            if spec.model.type not in UNLEARNED_MODEL_TYPES
        }
        choices = {"default"} & keys or learned_keys or keys
        return self.get_model_experiments(choices.pop()) if len(choices) == 1 else []

    def get_model_experiments(self, key: str) -> list[str]:
        """Return the default experiments of the model `key`, one for each target variant.

        They use its first input and size, with the mask `all` if it has one, or else its first mask.
        """
        specs = {name: spec for name, spec in self.experiments.items() if spec.model_key == key}
        first = min(specs.values(), key=lambda spec: spec.mask_key != "all")
        return [
            name
            for name, spec in specs.items()
            if (spec.model, spec.sampling, spec.mask_key) == (first.model, first.sampling, first.mask_key)
        ]
