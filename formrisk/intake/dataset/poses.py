"""Parse rigid poses from a table cell or from the text of a file."""

import json
import re

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.errors import InputError
from formrisk.core.messages import Message, Text

_SCALE_TOLERANCE = 2e-3  # Rotations are often written with three decimals.


def is_inline_pose(cell: str) -> bool:
    """Return whether `cell` contains the numbers of a pose rather than a file name."""
    return bool(re.fullmatch(r"[-+\d.eE,; \[\]()]+", cell))


def parse_pose(text: str, key: str, source_location: Text) -> Floats:
    """Return a 4x4 pose that acts on column vectors.

    `text` holds all 16 or the first 12 matrix elements in row-major order, or a JSON object with them under
    `key`.
    """
    try:
        if text.lstrip().startswith("{"):
            numbers = np.array(json.loads(text)[key], float).ravel()
        else:
            numbers = np.array(re.findall(r"[^\s,;\[\]()]+", text), float)
    except (ValueError, KeyError, TypeError, RecursionError):
        numbers = np.empty(0)
    if len(numbers) not in (12, 16) or not np.isfinite(numbers).all():
        raise InputError(Message("dataset.invalid_pose", location=source_location, key=key, value=text[:60]))
    pose = np.eye(4)
    pose.flat[: len(numbers)] = numbers
    if not np.allclose(pose[3], [0, 0, 0, 1]):
        raise InputError(Message("dataset.invalid_pose_last_row", location=source_location, key=key))
    u, singular_values, vt = np.linalg.svd(pose[:3, :3])
    if np.abs(singular_values - 1).max() > _SCALE_TOLERANCE:
        raise InputError(
            Message(
                "dataset.scaled_pose",
                location=source_location,
                key=key,
                min_scale=singular_values.min(),
                max_scale=singular_values.max(),
            )
        )
    if np.linalg.det(pose[:3, :3]) < 0:
        raise InputError(Message("dataset.mirrored_pose", location=source_location, key=key))
    if np.abs(singular_values - 1).max() > 1e-12:
        pose[:3, :3] = u @ vt
    pose[3] = 0, 0, 0, 1
    return pose
