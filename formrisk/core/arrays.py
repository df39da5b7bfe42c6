"""Array type aliases and basic array operations. Shapes are documented next to each field."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Array = NDArray[Any]
Arrays = Mapping[str, Array]


def transform_points(pose: Floats, points: Floats) -> Floats:
    """Return `points` (..., 3) transformed by `pose`, a 4x4 matrix that acts on column vectors."""
    return points @ pose[:3, :3].T + pose[:3, 3]


def unit_vectors(vectors: Floats) -> Floats:
    """Return `vectors` normalised along the last axis. A zero vector remains zero."""
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(length > 0, length, 1)


def section(arrays: Arrays, prefix: str) -> dict[str, Array]:
    """Return the arrays whose names start with `prefix`, with `prefix` removed from the names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
