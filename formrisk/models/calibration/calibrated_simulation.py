"""The posterior of one calibration, and its predictions for any run."""

import json

import numpy as np

from formrisk.core.arrays import Array, Arrays, Bools, Floats
from formrisk.core.forming_response import CONSTANT_ROLES, MECHANISMS, FormingResponse
from formrisk.core.records import record
from formrisk.models.calibration.defect_link import (
    compute_class_fractions,
    compute_defect_probabilities,
    compute_limit_margins,
    restore_temperature,
)
from formrisk.models.calibration.emulator import (
    SheetState,
    build_emulator,
    compute_log_gauge_ratio,
    compute_sheet_state,
)
from formrisk.models.calibration.likelihood import compute_mark_density
from formrisk.models.calibration.parameters import Parameters, unpack_parameters
from formrisk.models.layout_ranking.layout_posterior import (
    LayoutPosterior,
    apply_layouts,
    decode_layouts,
    encode_layouts,
)
from formrisk.simulation.margins import to_quantity

_BLOCK_NODE_COUNT = 4096


@record
class CalibratedFields:
    """Posterior means on the N grid nodes. They are zero where the sheet does not reach."""

    defect: Floats  # (N,) the probability of a defect from any mechanism
    by_mechanism: Floats  # (mechanisms, N)
    by_class: Floats  # (classes, N)
    quantities: Floats  # (mechanisms, N) thickness in mm, gap in mm, temperature in °C and webbing


@record
class Calibration:
    samples: Floats  # (S, P) see `unpack_parameters`
    setup_ids: tuple[int, ...]
    classes: tuple[str, ...]  # see `list_classes`
    mark_radius_mm: float  # by which the labels dilate a point
    # (mechanisms, classes + 1) of the training marks of each class, then of all, by their likely cause
    mechanism_fractions: Floats
    reference_limit_mm: float  # see `find_reference_limit_mm`
    layouts: tuple[LayoutPosterior, ...] = ()  # of each heater bank without footprints

    def to_arrays(self) -> dict[str, Array]:
        return {
            "samples": self.samples,
            "setup_ids": np.array(self.setup_ids, np.int64),
            "classes": np.frombuffer(json.dumps(self.classes).encode(), np.uint8),
            "mark_radius_mm": np.array(self.mark_radius_mm),
            "mechanism_fractions": self.mechanism_fractions,
            "reference_limit_mm": np.array(self.reference_limit_mm),
            **encode_layouts(self.layouts),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Calibration":
        return cls(
            arrays["samples"],
            tuple(arrays["setup_ids"].tolist()),
            tuple(json.loads(arrays["classes"].tobytes())),
            float(arrays["mark_radius_mm"]),
            arrays["mechanism_fractions"],
            float(arrays["reference_limit_mm"]),
            decode_layouts(arrays),
        )

    @property
    def unexplained_fractions(self) -> Floats:
        """The fraction (classes + 1,) of the marks that no mechanism explains; 0 if there are no marks."""
        explained = self.mechanism_fractions.sum(axis=0)
        return np.where(explained > 0, np.maximum(1 - explained, 0), 0)

    @property
    def parameters(self) -> Parameters:
        """The posterior samples, along the first axis of each array."""
        return unpack_parameters(self.samples.astype(float), len(self.setup_ids), len(self.classes))

    @property
    def mark_density(self) -> float:
        """The marks per area of defect, relative to `compute_area_per_mark_mm2`."""
        return float(compute_mark_density(np, self.parameters).mean())

    @property
    def mean_coordinates(self) -> dict[int, Floats]:
        """The posterior mean (roles,) of the constants by setup ID, for `simulate_point_response`."""
        return dict(zip(self.setup_ids, self.parameters.constants.mean(axis=0), strict=True))

    def get_constant_coordinates(self, setup_id: int) -> Floats:
        """Return samples (S, roles) of the constants. A material that no training run had keeps its prior."""
        if setup_id in self.setup_ids:
            return np.asarray(self.parameters.constants[:, self.setup_ids.index(setup_id)])
        return np.random.default_rng(0).normal(size=(len(self.samples), len(CONSTANT_ROLES)))

    def compute_limits(self, response: FormingResponse) -> Floats:
        """Return samples (S, mechanisms) of the limits that apply to the simulated quantities of this run."""
        return self.shift_limits(response.limits, response.is_limit_set)

    def shift_limits(self, limits: Floats, is_limit_set: Bools) -> Floats:
        """Return samples (S, mechanisms) of the calibrated limits, given a run's assumed `limits`."""
        log_gauge_ratio = compute_log_gauge_ratio(limits, is_limit_set, self.reference_limit_mm)
        return _to_quantities(
            compute_limit_margins(np, self.parameters, is_limit_set, log_gauge_ratio).T, limits
        ).T

    def predict_fields(self, response: FormingResponse) -> CalibratedFields:
        response, parameters = apply_layouts(self.layouts, response), self.parameters
        emulator = build_emulator(response, reference_limit_mm=self.reference_limit_mm)
        state = compute_sheet_state(np, emulator, self.get_constant_coordinates(response.setup_id))
        class_fractions = compute_class_fractions(np, parameters)

        def predict_block(nodes: slice) -> list[Floats]:
            margins = _interpolate_margins(response.margins[..., nodes], state)
            probabilities = compute_defect_probabilities(np, parameters, margins, emulator, state)
            mean_margins = restore_temperature(np, margins, emulator, state)[:, 0].mean(axis=0)
            return [
                -np.expm1(np.log1p(-probabilities).sum(axis=1)).mean(axis=0),
                probabilities.mean(axis=0),
                np.minimum(class_fractions.mT @ probabilities, 1).mean(axis=0),
                np.maximum(_to_quantities(mean_margins, response.limits), 0),
            ]

        starts = range(0, len(response.grid), _BLOCK_NODE_COUNT)
        blocks = [predict_block(slice(start, start + _BLOCK_NODE_COUNT)) for start in starts]
        return CalibratedFields(
            *(np.concatenate(parts, axis=-1) * response.is_reached for parts in zip(*blocks, strict=True))
        )


def _interpolate_margins(margins: Array, state: SheetState) -> Floats:
    return np.tensordot(state.weights, margins.astype(float), 1)


def _to_quantities(margins: Floats, limits: Floats) -> Floats:
    return np.array(
        [to_quantity(np, index, margins[index], limits[index]) for index in range(len(MECHANISMS))]
    )
