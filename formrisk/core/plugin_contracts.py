"""The base class of each plugin kind.

To write a plugin, subclass one of them, declare the manifest parameters as pydantic fields, and implement the
abstract methods. In array shapes, N is the grid node count and n is the sample count.
"""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from formrisk.core.arrays import Arrays
from formrisk.core.case import Case
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.evidence import Evidence, Grade, Registration
from formrisk.core.examples import Example, Fold, Scored
from formrisk.core.forming_settings import Forming
from formrisk.core.inputs import Inputs
from formrisk.core.labels import Label, Labels, Output, OutputKind
from formrisk.core.messages import Message
from formrisk.core.records import record
from formrisk.core.samples import SampleKind, Samples, TensorLayout
from formrisk.core.settings import Settings, Vector
from formrisk.core.surface import Design, Locations


@record
class Sweep:
    """Declares the one plugin parameter that accepts a list in a manifest. Each value creates a variant."""

    parameter: str
    prefix: str = ""  # precedes the value in a variant's name, such as the "r" in defect-r5
    default: tuple[float, ...] = ()  # the values to use if the manifest omits the parameter


class Plugin(Settings):
    """The base class of all plugin kinds. A plugin is immutable, and its fields are its parameters."""

    sweep: ClassVar[Sweep | None] = None
    # The parameters that `formrisk plugins check` instantiates it with.
    example: ClassVar[Mapping[str, Any]] = {}


class Dataset(Plugin):
    """A source of cases."""

    role: Literal["all", "train_only"] = Field("all", description="train_only cases are never held out.")
    evidence: Grade = Field("weak", description="The reliability grade of its labels.")
    draw_direction: Vector = Field(
        (0, 0, -1), description="The direction in which the sheet is drawn, in the machine frame."
    )
    post_process: tuple[str, ...] | None = Field(
        None, description="Channels and fields measured after forming."
    )
    keep: tuple[str, ...] = Field((), description="Channels to keep even if they match the OK/NG status.")
    forming: Forming | None = Field(None, description="What the forming simulation needs.")

    @field_validator("draw_direction")
    @classmethod
    def _check_direction_is_nonzero(cls, direction: Vector) -> Vector:
        if not any(direction):
            raise ValueError(Message("settings.zero_direction"))
        return direction

    @abstractmethod
    def cases(self, folder: Path, scratch: Path) -> Sequence[Case]:
        """Read and return the cases.

        Resolve relative paths against the directory `folder`. Write generated files to `scratch`, a directory
        that persists between runs.
        """


class Target(Plugin):
    """Converts the evidence of a case to labels on the grid."""

    kind: ClassVar[OutputKind]  # of its main output
    per_face: ClassVar[bool] = False  # whether the grid needs a node on every CAD face
    uses_scan: ClassVar[bool] = False  # whether a case's scan, if it has one, must be registered first

    @abstractmethod
    def build(self, design: Design, evidence: Evidence, registration: Registration | None) -> Labels:
        """Return the labels of one case. `design` is in the CAD frame.

        Raise `Unusable` to exclude the case, or `InputError` to abort the run. If `registration` is not None,
        it is valid: this method is not called for a case whose scan failed to register.
        """

    def align(self, cases: Sequence[Labels]) -> Sequence[Labels]:
        """Return `cases` with the same outputs and class lists.

        Override this method if the outputs or classes depend on the evidence.
        """
        return cases


class ChannelSet(Plugin):
    """A group of input channels that are computed together, at arbitrary surface locations."""

    per_case: ClassVar[bool] = False  # if false, `evaluate` is called once per design, with empty `inputs`

    @abstractmethod
    def channels(self) -> tuple[Channel, ...]:
        """Return the metadata of the channels, in column order."""

    @abstractmethod
    def evaluate(self, design: Design, inputs: Inputs, at: Locations) -> ChannelValues:
        """Return the values of `channels()` at the locations `at`.

        `design` and `inputs` are in the machine frame.
        """


class Representation(Plugin):
    """Discretises a design for a model: sample locations, their connectivity, and a readout to the grid."""

    kind: ClassVar[SampleKind]
    sweep: ClassVar[Sweep | None] = Sweep("size")

    size: PositiveInt

    @abstractmethod
    def sample(self, design: Design) -> Samples:
        """Return the samples of `design`, which is in the machine frame."""

    def channels(self) -> tuple[Channel, ...]:
        """Return the channels that `sample` adds to samples and links. Channel masks apply to them too."""
        return ()

    def tensor_layout(self) -> TensorLayout:
        """Return which channels form the input tensor. The default is all of them, with validity flags."""
        return TensorLayout()


class Model(Plugin):
    """The base of `Network` and `Estimator`. Subclass one of those."""

    kinds: ClassVar[tuple[SampleKind, ...]]  # the sample kinds that it accepts
    # If false and the manifest has no `input`, it receives only process values.
    needs_input: ClassVar[bool] = True
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # parameter sets that `preset:` can select
    # Parameters that take the value of the `training` key of the same name, unless the entry sets them.
    training_parameters: ClassVar[tuple[str, ...]] = ()
    takes_forming_response: ClassVar[bool] = False  # whether to simulate an ensemble for `Example.forming`
    uses_labels: ClassVar[bool] = True  # if false, its probabilities are never calibrated or shrunk

    def prepare(self, samples: Samples) -> Arrays:
        """Return arrays that depend only on the structure of `samples`.

        They are computed once per design, cached, and passed to the model as `operators`.
        """
        return {}


class Network(Model):
    """A neural network. formrisk provides the training loop, readout, output heads and losses."""

    @abstractmethod
    def module(self) -> Any:
        """Return a Flax Linen module that maps `Tensors` to features (n, width), with one row per sample."""


class Estimator(Model):
    """A model that implements its own fitting and prediction. Its fitted state is a mapping of arrays."""

    @abstractmethod
    def fit(self, examples: Sequence[Example], labels: Sequence[Mapping[str, Label]], seed: int) -> Arrays:
        """Fit the training `examples` and return the state.

        `labels[i]` belongs to `examples[i]` and contains every output. The mask of an output is all false if
        the case has no evidence for it.
        """

    @abstractmethod
    def predict(self, state: Arrays, example: Example, outputs: Mapping[str, Output]) -> Arrays:
        """Return probabilities or values on the grid for each of `outputs`. `state` is the result of `fit`.

        Each array has the shape (N,), or (N, classes) for a categorical output.
        """


class Bagged(Estimator):
    """A bagging ensemble whose members each omit some designs.

    It is calibrated on out-of-bag predictions, so calibration needs no additional fit.
    """

    @abstractmethod
    def out_of_bag(self, state: Arrays, example: Example, outputs: Mapping[str, Output]) -> Arrays:
        """Predict a training `example` using only the members that were not trained on its design.

        Return an empty mapping if there are no such members.
        """


class Loss(Plugin):
    """One term of the training objective. It is applied to each output whose kind is in `kinds`."""

    kinds: ClassVar[tuple[OutputKind, ...]]

    weight: NonNegativeFloat = Field(1.0, description="Its weight in the sum of losses.")

    @abstractmethod
    def __call__(self, raw: Any, truth: Any, share: Any) -> Any:
        """Return the loss as a JAX scalar.

        `raw` contains logits or standardised values, with the shape (N,) or (N, classes). `truth` (N,)
        contains the labels. `share` (N,) contains the node weights: they are zero outside the label mask and
        sum to one, or are all zero if no node is labelled.
        """


class Split(Plugin):
    """A strategy that partitions cases into cross-validation folds."""

    by: str = Field("design", description="The grouping column. No group is divided by a split.")

    @abstractmethod
    def folds(self, groups: Mapping[str, str]) -> Sequence[Fold]:
        """Return the folds. A case can be in the test set of at most one fold.

        `groups` maps each case name to its value in the column `by`.
        """

    def may_train(self, value: str, held_out: Collection[str]) -> bool:
        """Return whether the group `value` can be training data when the `held_out` groups are tested.

        It is also called for `train_only` cases.
        """
        return value not in held_out

    def fold(self, name: str, groups: Mapping[str, str], held_out: Collection[str]) -> Fold:
        """Return the fold whose test set is the cases in the `held_out` groups."""
        train = tuple(case for case, value in groups.items() if self.may_train(value, held_out))
        return Fold(name, train, tuple(case for case, value in groups.items() if value in held_out))


class Metric(Plugin):
    """Computes a score for one output of one case."""

    kinds: ClassVar[tuple[OutputKind, ...]]
    higher_is_better: ClassVar[bool]
    # Confidence intervals are limited to this range.
    bounds: ClassVar[tuple[float | None, float | None]] = (None, None)
    takes_times: ClassVar[bool] = False  # if false, a time series is scored at each time step and averaged

    @abstractmethod
    def score(self, nodes: Scored) -> float | None:
        """Return the score of `nodes`, or None if it is undefined. `nodes` contains at least one node."""
