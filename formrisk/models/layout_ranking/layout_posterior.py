"""The posterior over the layouts of one heater bank, and its effect on a run's simulation."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from formrisk.core.arrays import Array, Arrays, Floats, section
from formrisk.core.forming_response import FormingResponse
from formrisk.core.records import record
from formrisk.models.layout_ranking.anomalies import AnomalyLattice

_PREFIX = "layout."
_BLOCK_NODE_COUNT = 8192


@record
class LayoutPosterior:
    """K posterior samples of the layout of Z zones. K is 0 unless the runs show an effect of the zones."""

    footprints_mm: Floats  # (K, Z, 4)
    distances_mm: Floats  # (K,) from the heaters to the sheet
    weights: Floats  # (K,) the rest of the probability leaves the sheet uniform
    summary: Mapping[str, Any]  # JSON data for `heater_layouts.csv`

    @property
    def zone_count(self) -> int:
        return self.footprints_mm.shape[1]

    @property
    def is_used(self) -> bool:
        return bool(len(self.weights))


def apply_layouts(posteriors: Sequence[LayoutPosterior], response: FormingResponse) -> FormingResponse:
    """Return `response` with the posterior mean anomaly, if it has a uniform sheet and its bank is ranked."""
    if not (heating := response.zone_heating):
        return response
    posterior = next((entry for entry in posteriors if entry.zone_count == len(heating.zone_anomalies)), None)
    if not (posterior and posterior.is_used):
        return response
    lattice = AnomalyLattice(heating.sheet_bounds_mm, posterior.footprints_mm, posterior.distances_mm)
    node_count = len(response.grid)
    blocks = np.array_split(np.arange(node_count), -(-node_count // _BLOCK_NODE_COUNT))
    shifts = np.hstack(
        [lattice.compute_margin_shifts(heating, nodes) @ posterior.weights for nodes in blocks]
    )
    # The anomaly is smooth, so it shifts a neighbourhood's margin as much as the node's.
    margins = np.add(response.margins, shifts, dtype=np.float32).astype(np.float16)
    return replace(response, margins=margins, zone_heating=None)


def encode_layouts(posteriors: Sequence[LayoutPosterior]) -> dict[str, Array]:
    arrays = {}
    for posterior in posteriors:
        summary = np.frombuffer(json.dumps(posterior.summary).encode(), np.uint8)
        for name, array in (vars(posterior) | {"summary": summary}).items():
            arrays[f"{_PREFIX}{posterior.zone_count}.{name}"] = array
    return arrays


def decode_layouts(arrays: Arrays) -> tuple[LayoutPosterior, ...]:
    """Invert `encode_layouts`. Other names in `arrays` are ignored."""
    zone_counts = sorted({int(name.partition(".")[0]) for name in section(arrays, _PREFIX)})
    banks = (section(arrays, f"{_PREFIX}{zone_count}.") for zone_count in zone_counts)
    return tuple(
        LayoutPosterior(
            bank["footprints_mm"],
            bank["distances_mm"],
            bank["weights"],
            json.loads(bank["summary"].tobytes()),
        )
        for bank in banks
    )
