"""The fitted state of one model, as arrays and JSON data."""

from collections.abc import Mapping
from typing import Any

from formrisk.core.arrays import Arrays
from formrisk.core.records import record


@record
class Weights:
    """The content of a bundle's weights file."""

    arrays: Arrays  # "model/..." and "scaler/..."
    description: Mapping[str, Any]  # "inputs" describes the input columns, and "outputs" the predictions
