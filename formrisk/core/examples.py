"""The data that models and metrics receive, and the cross-validation fold record."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from formrisk.core.arrays import Arrays, Floats
from formrisk.core.channel_values import Channel
from formrisk.core.forming_response import FormingResponse
from formrisk.core.records import record, value_record
from formrisk.core.samples import Samples
from formrisk.core.surface import Sheet


@record
class PreparedResidual:
    """The precomputed data that training needs to evaluate one residual on one case."""

    operators: Arrays
    conversions: Mapping[str, tuple[float, float]]  # by parameter: gain and offset to the residual's unit
    cad_to_machine_rotation: Floats  # (3, 3) from the CAD frame to the machine frame


@record
class Example:
    """The input of an estimator: one case's features, after channel masking and per-fold scaling.

    A missing value is zero, and so is its validity flag. n is the sample count and E the link count.
    """

    samples: Samples  # structure only: the channel values are in `features` and `edge_features`
    operators: Arrays  # the result of the model's `prepare` for these samples
    features: Floats  # (n, F) values, then their validity flags; F may be 0
    edge_features: Floats  # (E, Fe); (0, 0) without links
    process: Floats  # (P,) values, then their validity flags; P may be 0
    # Group IDs for an inner split. Within a fit, examples of one design have the same `design`, and augmented
    # copies of one case have the same `case`.
    design: int = 0
    case: int = 0
    physics: tuple[PreparedResidual, ...] = ()  # one per active residual; never included in `Tensors`
    # These describe the value columns of `features` and `process`, and are empty if unavailable. The group of
    # a heater zone is `heater`.
    channels: tuple[Channel, ...] = ()
    process_groups: tuple[str, ...] = ()
    # Whether the fit will be applied to a case for which `is_heat_projected` is false.
    expects_unprojected_cases: bool = False
    # For a model that sets `takes_forming_response`, if the case has one and the channel mask allows it.
    forming: FormingResponse | None = None

    @property
    def is_heat_projected(self) -> bool:
        """Whether a channel with the role `surface_heat` is valid on at least half of the area."""
        is_heat = [channel.role == "surface_heat" for channel in self.channels]
        if not any(is_heat):
            return False
        # The last columns are the validity flags, or in a layout without flags the values, 0 if invalid.
        is_valid = self.features[:, -len(is_heat) :][:, is_heat].any(axis=1)
        return bool(np.average(is_valid, weights=self.samples.area) >= 0.5)


class Tensors(NamedTuple):
    """The input of a network: an `Example` as JAX arrays, each zero-padded along its first axis.

    Padding rows must not affect the output for real rows. A padded index is 0, which is also a valid row, so
    pair every index table in `operators` with a mask or a weight. Padding sets those to zero.
    """

    features: Any  # (n, F)
    mask: Any  # (n,) bool, true for real samples
    area: Any  # (n,) each sample's fraction of the surface area; sums to one
    process: Any  # (P,) never padded
    edges: Any  # (E, 2) sender, receiver, sorted by receiver
    edge_features: Any  # (E, Fe)
    edge_mask: Any  # (E,) bool
    occupied: Any  # Raster.shape, bool: cells that contain a sample; (0,) without a raster
    cells: Any  # (n, len(Raster.shape)); (n, 0) without a raster
    operators: Mapping[str, Any]


@record
class Scored:
    """The input of a metric: the m grid nodes of one case that are inside the label mask."""

    truth: Any  # (m,); `truth` and `prediction` are (m, T) for a time series if the metric `takes_times`
    prediction: Floats  # (m,) a probability or a value; (m, classes) probabilities when categorical
    xyz: Floats  # (m, 3) mm
    area: Floats  # (m,) mm2
    cad_face: Any  # (m,)
    # Geodesic paths can cross nodes outside the mask, so the edges are those of the complete grid.
    node: Any = None  # (m,) grid node indices
    edges: Any = None  # (E, 2) each pair of neighbouring grid nodes once
    edge_length_mm: Any = None  # (E,) along the surface
    sheet: Sheet | None = None  # of the complete grid; None unless the design has a thin wall


@value_record
class Fold:
    """The case names of one cross-validation fold. All fitted state depends only on the `train` cases."""

    name: str
    train: tuple[str, ...]
    test: tuple[str, ...]
