"""The base class of physics residuals, which are losses that use a physical law instead of labels."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from math import inf
from typing import Any, ClassVar, NamedTuple

from formrisk.core.arrays import Arrays, Floats
from formrisk.core.inputs import Inputs
from formrisk.core.labels import OutputKind
from formrisk.core.messages import Text
from formrisk.core.plugin_contracts import Loss
from formrisk.core.records import record, value_record
from formrisk.core.surface import Design

# A number, or the name of a process channel or of an `inputs` column. None means missing; no default is
# assumed.
Quantity = float | str | None


@value_record
class Need:
    """The requirements on one physical input parameter. `least` and `most` are inclusive bounds."""

    unit: str | None = None  # the unit of a `Quantity`; None for other parameters, which only have to be set
    least: float = -inf
    most: float = inf


@value_record
class Acts:
    """The requirements on the target that a residual's parameter refers to."""

    unit: str  # predictions are converted from the target's unit to this unit
    vector: bool = False
    history: bool = False  # whether it must have a time axis


@record
class Given:
    """The physical inputs of one case, as passed to `Residual.prepare`. It contains no evidence."""

    values: Mapping[str, Floats]  # (N,) for each `Quantity` in `needs()`, in the declared unit, all finite
    times: tuple[float, ...]  # seconds; shared by those of its targets that have a time axis
    inputs: Inputs  # in the machine frame


class Predicted(NamedTuple):
    """One predicted field, as JAX arrays in the unit declared by `Acts.unit`."""

    values: Any  # (N,), (N, T), (N, 3) or (N, T, 3), with padded rows. Vectors are in the machine frame
    spread: Any  # a scalar: the standard deviation of the training labels, for normalising errors


class Residual(Loss):
    """A loss that penalises violations of a physical law.

    The keys of `acts_on()` and `needs()` are the names of the plugin's parameters.
    """

    kinds: ClassVar[tuple[OutputKind, ...]] = ()

    @abstractmethod
    def acts_on(self) -> Mapping[str, Acts]:
        """Return the requirements for each parameter that refers to a target."""

    @abstractmethod
    def needs(self) -> Mapping[str, Need]:
        """Return the requirements for each parameter that is a physical input.

        Give each of these parameters the default None, so that no physical value is assumed.
        """

    def lacks(self, inputs: Inputs, times: tuple[float, ...], has_fixture: bool) -> Iterable[Text]:
        """Return the other prerequisites that a case is missing, as phrases such as "a heater history".

        It can be called while parameters in `needs()` are still None.
        """
        return ()

    @abstractmethod
    def prepare(self, design: Design, given: Given) -> Arrays:
        """Return the operators of one case, which are cached. `design` is in the machine frame.

        Training zero-pads the first axis of each array. If an array must keep its shape, add a leading axis
        of length one.
        """

    @abstractmethod
    def cost(self, fields: Mapping[str, Predicted], operators: Arrays) -> Any:
        """Return a JAX scalar that is zero if `fields` satisfy the law. Padding rows must not affect it."""

    def get_output_names(self) -> dict[str, str]:
        """Return the output name that each parameter in `acts_on()` refers to."""
        return {parameter: getattr(self, parameter) for parameter in self.acts_on()}

    def __call__(self, raw: Any, truth: Any, share: Any) -> Any:
        raise TypeError("A residual does not accept labels. Call `cost(fields, operators)` instead.")


def get_active_residuals(losses: Iterable[Loss]) -> list[Residual]:
    """Return the residuals in `losses` that have a non-zero weight."""
    return [loss for loss in losses if isinstance(loss, Residual) and loss.weight]
