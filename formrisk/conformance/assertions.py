"""The result types of conformance checks, and the assertions that all checks share."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import numpy as np

from formrisk.core.errors import FormriskError
from formrisk.core.messages import Message, Text
from formrisk.core.records import digest, from_bytes, record, to_bytes
from formrisk.execution.jobs import encode_payload

T = TypeVar("T")

# A check passes by returning. It may return a note, such as which test part it skipped.
Check = Callable[[], Text | None]
Checks = Mapping[str, Check]

SEEDING_HINT = Message("conformance.seeding_hint")
TOLERANCE = 1e-3  # relative to the largest magnitude, because float32 sums depend on summation order
# For each element type: the NumPy dtype kinds that it accepts, and its name in messages.
_ELEMENT_TYPES = {
    "floats": ("f", Message("conformance.element_floats")),
    "integers": ("iu", Message("conformance.element_integers")),
    "booleans": ("b", Message("conformance.element_booleans")),
}


@record
class ConformanceResult:
    """The result of one check on one plugin."""

    kind: str
    plugin: str
    check: str
    state: Literal["passed", "failed", "not applicable", "not run"]
    detail: Text = ""  # what to fix, or why the check did not run


class ConformanceError(FormriskError):
    """The plugin violates its contract. The message says what to fix."""


class CheckNotApplicableError(FormriskError):
    """The check does not apply, given the plugin's declarations."""


def require_condition(condition: object, message: Message) -> None:
    if not condition:
        raise ConformanceError(message)


def require_array(array: Any, name: Text, shape: tuple[int | None, ...], element_type: str) -> None:
    """Require that `array` has `shape` and finite elements.

    `element_type` is "floats", "integers" or "booleans". `None` in `shape` matches any length.
    """
    dtype_kinds, elements = _ELEMENT_TYPES[element_type]
    expected_shape = [Message("conformance.any_length") if length is None else length for length in shape]
    actual = (
        Message("conformance.found_array", dtype=str(array.dtype), shape=array.shape)
        if isinstance(array, np.ndarray)
        else type(array).__name__
    )
    require_condition(
        isinstance(array, np.ndarray)
        and array.dtype.kind in dtype_kinds
        and array.ndim == len(shape)
        and all(
            length in (None, actual_length) for length, actual_length in zip(shape, array.shape, strict=True)
        ),
        Message(
            "conformance.invalid_array", name=name, elements=elements, shape=expected_shape, found=actual
        ),
    )
    require_condition(np.isfinite(array).all(), Message("conformance.non_finite_array", name=name))


def is_close(first: Any, second: Any) -> bool:
    """Return whether two arrays are equal within `TOLERANCE`. NaN is not equal to any value."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    if first.shape != second.shape or not np.isfinite(first).all():
        return False
    return bool((np.abs(first - second) <= TOLERANCE * np.abs(first).max(initial=0) + 1e-7).all())


def copy_by_serialization(value: T) -> T:
    """Return a copy of `value` made by a serialization round trip, as in the cache."""
    copy: T = from_bytes(to_bytes(value))
    return copy


def require_deterministic(call: Callable[[], Any], *methods: str) -> None:
    calls = [f"{method}()" for method in methods]
    require_condition(
        encode_payload(call()) == encode_payload(call()),
        Message("conformance.not_deterministic", calls=calls, hint=SEEDING_HINT),
    )


def require_serializable(value: Any, method: str) -> None:
    try:
        is_unchanged = digest(copy_by_serialization(value)) == digest(value)
    except Exception as error:
        raise ConformanceError(
            Message("conformance.not_serializable", method=method, reason=str(error))
        ) from None
    require_condition(is_unchanged, Message("conformance.changed_by_serialization", method=method))


def require_arguments_unmodified(call: Callable[..., object], method: str, *arguments: Any) -> None:
    original_payload = encode_payload(arguments)
    call(*arguments)
    require_condition(
        encode_payload(arguments) == original_payload,
        Message("conformance.arguments_modified", method=method),
    )
