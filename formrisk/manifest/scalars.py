"""Resolves plain scalars by the YAML 1.2 core schema.

`no`, `16:00` and dates are strings. `1e-3` and `010` are decimal numbers.
"""

import re
from collections.abc import Callable

Scalar = bool | int | float | str | None

# Longer digit sequences match the float pattern, because Python limits the digits that `int` converts.
SCALAR_PATTERNS: tuple[tuple[str, re.Pattern[str], Callable[[str], Scalar]], ...] = (
    ("null", re.compile(r"(~|null|Null|NULL|)\Z"), lambda text: None),
    ("bool", re.compile(r"(true|True|TRUE|false|False|FALSE)\Z"), lambda text: text[0] in "tT"),
    ("int", re.compile(r"[-+]?[0-9]{1,100}\Z"), int),
    ("int", re.compile(r"(0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100})\Z"), lambda text: int(text, 0)),
    ("float", re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?\Z"), float),
    (
        "float",
        re.compile(r"([-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))\Z"),
        lambda text: float(text.replace(".", "")),
    ),
)


def read_scalar(text: str) -> Scalar:
    """Return the value of the unquoted scalar `text`."""
    return next((convert(text) for _, pattern, convert in SCALAR_PATTERNS if pattern.match(text)), text)
