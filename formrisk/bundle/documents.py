"""The models of a bundle's JSON documents, from which their JSON schemas are generated."""

from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainValidator

from formrisk.core.messages import Text

FORMAT_VERSION: Final = 2
EVIDENCE_GRADES_ASCENDING = ("synthetic", "weak", "reviewed")

# A `Message` in memory, and its English text in the stored document.
StoredText = Annotated[Text, PlainValidator(lambda text: text, json_schema_input_type=str)]


class BundleDocument(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class MessageEntry(BundleDocument):
    """The code and parameters of one message. The field at `path` holds its English text."""

    path: list[str | int]
    code: str
    parameters: dict[str, Any]


class InputFile(BundleDocument):
    path: str = Field(description="Relative to the manifest directory, or under external/ if far outside it.")
    sha256: str = Field(pattern="^[0-9a-f]{64}$")


class PluginUsed(BundleDocument):
    kind: str
    name: str
    distribution: str
    version: str
    source_sha256: str = Field(pattern="^[0-9a-f]{64}$", description="Hash of its top-level package.")


class FoldCases(BundleDocument):
    split: str
    fold: str
    train: list[str]
    test: list[str]


class FitRecord(BundleDocument):
    split: str
    fold: str
    experiment: str
    seed: int
    state: Literal["done", "skipped", "failed", "pending"]
    reason: StoredText
    cached: bool = Field(description="Whether the fit was loaded from the cache instead of trained.")
    train_seconds: float | None = Field(description="Training duration, in this run or an earlier one.")
    parameters: int | None
    weights: str | None = Field(description="Path of the weights file in the bundle.")


class ExcludedCase(BundleDocument):
    case: str
    status: str
    target: str
    reason: StoredText


class Timing(BundleDocument):
    stage: str
    seconds: float
    jobs: int
    cached: int


class Provenance(BundleDocument):
    """The inputs, settings, software and fits of the run that created a bundle."""

    format_version: Literal[1, 2]
    created: str = Field(description="UTC, in ISO 8601.")
    formrisk_version: str
    task: Literal["prediction", "inspection"]
    manifest: dict[str, Any] = Field(description="The resolved manifest, including all defaults.")
    manifest_file: str = Field("", description="Path of the original manifest file in `inputs`.")
    inputs: list[InputFile]
    plugins: list[PluginUsed]
    libraries: dict[str, str]
    platform: dict[str, str]
    seeds: list[int]
    tuning: StoredText
    folds: list[FoldCases] = Field(description="The cases of each fold, before exclusions.")
    fits: list[FitRecord]
    final_fits: list[FitRecord] = Field([], description="Fits on all cases, with no split, fold or score.")
    exclusions: list[ExcludedCase]
    timings: list[Timing]
    messages: list[MessageEntry] = Field([], exclude=True)


class TargetEntry(BundleDocument):
    kind: Literal["binary", "continuous", "categorical"]
    unit: str
    classes: list[str]
    times: list[float] = Field(description="Seconds. Empty for a target with no time axis.")
    components: list[str] = Field([], description="x, y and z for a vector, which is in the CAD frame.")
    evidence: Literal["synthetic", "weak", "reviewed"] = Field(description="Lowest grade among its cases.")
    sources: list[StoredText]


class ChannelEntry(BundleDocument):
    name: str
    unit: str
    group: str
    timing: Literal["pre_process", "post_process"]
    reaches_models: bool = Field(description="False for a post-process channel under the default task.")


class Index(BundleDocument):
    """The contents of a bundle. Each name mapping gives the id that represents the name in file paths."""

    format_version: Literal[1, 2]
    name: str
    task: Literal["prediction", "inspection"]
    evidence: list[str]
    cases: dict[str, str]
    designs: dict[str, str]
    splits: dict[str, str]
    folds: dict[str, dict[str, str]] = Field(description="Fold path ids by split.")
    experiments: dict[str, str]
    targets: dict[str, TargetEntry]
    channels: list[ChannelEntry]
    messages: list[MessageEntry] = Field([], exclude=True)


DOCUMENTS: dict[str, type[BundleDocument]] = {"provenance": Provenance, "index": Index}


def build_document_schema(name: str) -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **DOCUMENTS[name].model_json_schema()}
