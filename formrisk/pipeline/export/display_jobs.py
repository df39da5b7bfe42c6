"""Subsamples and quantizes input tensors and coarse surfaces, to store them in a bundle for the report."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha1
from math import ceil

import numpy as np

from formrisk.core.arrays import Array, Arrays, Bools, Floats, Ints
from formrisk.core.channel_values import Channel, ChannelMask
from formrisk.core.plugin_contracts import Representation
from formrisk.core.records import record
from formrisk.core.samples import Samples
from formrisk.execution.cache.store import Cache, CacheKey
from formrisk.pipeline.stages.design_loading import DesignPlacement
from formrisk.representations.quality_metrics import build_coarse_surface, compute_distance_to_mesh_mm
from formrisk.training.encoding import build_masked_view

MAX_DISPLAYED_SAMPLES = 50_000
MISSING_LEVEL = 0xFFFF  # the quantization levels below it span a column's range


@record
class MaskedCases:
    mask: ChannelMask
    channels: tuple[tuple[CacheKey, ...], ...]  # each case's channel sets


@record
class PackedTensor:
    channels: tuple[Channel, ...]
    edge_channels: tuple[str, ...]
    columns: Ints  # (cases, channels) rows of `levels`; -1 if the case has no valid value for the channel


@record
class PackedSamples:
    arrays: Arrays  # the displayed samples: xyz, levels (K, n), ranges (K, 2), and cells, faces or edges
    metadata: Mapping[str, object]  # describes the samples before subsampling
    tensors: Mapping[str, PackedTensor]  # by mask


@record
class PackSamplesJob:
    """Packs one set of samples with the channels of every case. Equal columns are stored once."""

    samples: CacheKey
    representation: Representation
    masks: Mapping[str, MaskedCases]
    affinity: str

    def run(self, cache: Cache) -> PackedSamples:
        samples: Samples = cache[self.samples].samples
        displayed_indices, stride = _select_displayed_samples(samples)
        columns = _QuantizedColumns()
        layout = self.representation.tensor_layout()
        load_entry = lru_cache(maxsize=32)(cache.__getitem__)
        tensors = {}
        for name, masked_cases in self.masks.items():
            rows = []
            for keys in masked_cases.channels:
                view = build_masked_view(
                    samples, {}, [load_entry(key) for key in keys], {}, masked_cases.mask, layout
                )
                values, valid = (
                    view.channels.values[displayed_indices].T,
                    view.channels.valid[displayed_indices].T,
                )
                rows.append([columns.add_column(*column) for column in zip(values, valid, strict=True)])
            tensors[name] = PackedTensor(
                view.channels.channels, view.edge_channels.names, np.array(rows, np.int32)
            )
        arrays: dict[str, Array] = {
            **_build_geometry_arrays(samples, displayed_indices, stride),
            "levels": np.array(columns.levels, np.uint16).reshape(-1, len(displayed_indices)),
            "ranges": np.array(columns.ranges, np.float32).reshape(-1, 2),
        }
        metadata = {
            "samples": len(samples),
            "shown": len(displayed_indices),
            "stride": stride,
            "shape": samples.raster.shape if samples.raster else None,
            "edges": len(samples.links.edges) if samples.links else None,
        }
        return PackedSamples(arrays, metadata, tensors)


@record
class CoarseSurfaceJob:
    """Builds the surface that a representation preserves, and each grid node's distance to it."""

    placement: DesignPlacement
    samples: CacheKey
    representation: Representation

    @property
    def affinity(self) -> str:
        return self.placement.design

    def run(self, cache: Cache) -> Arrays:
        design, samples = self.placement.load_design(cache), cache[self.samples].samples
        vertices, triangles = build_coarse_surface(design, self.representation, samples)
        distance_mm = compute_distance_to_mesh_mm(design.grid.xyz, vertices, triangles)
        arrays = {
            "xyz": vertices.astype(np.float32),
            "distance_mm": distance_mm.astype(np.float16),
            "covered": samples.readout.covered,
        }
        return arrays if triangles is design.grid.faces else arrays | {"faces": triangles.astype(np.int32)}


class _QuantizedColumns:
    """Deduplicated columns, each quantized to 16 bits over its range."""

    def __init__(self) -> None:
        self.levels: list[Array] = []
        self.ranges: list[tuple[float, float]] = []
        self._indices_by_hash: dict[bytes, int] = {}

    def add_column(self, values: Floats, valid: Bools) -> int:
        """Add a column and return its index, or -1 if it has no valid value."""
        if not valid.any():
            return -1
        content_hash = sha1(values.tobytes() + valid.tobytes(), usedforsecurity=False).digest()
        if content_hash not in self._indices_by_hash:
            self._indices_by_hash[content_hash] = len(self.levels)
            low, high = float(values[valid].min()), float(values[valid].max())
            fraction = (values.astype(float) - low) / ((high - low) or 1)
            self.levels.append(
                np.where(valid, np.rint(fraction * (MISSING_LEVEL - 1)), MISSING_LEVEL).astype(np.uint16)
            )
            self.ranges.append((low, high))
        return self._indices_by_hash[content_hash]


def _select_displayed_samples(samples: Samples) -> tuple[Ints, int]:
    """Return the indices of the displayed samples, and the stride: per axis for a raster, else by index."""
    sample_count, raster = len(samples), samples.raster
    if sample_count <= MAX_DISPLAYED_SAMPLES:
        return np.arange(sample_count), 1
    if raster is None:
        stride = ceil(sample_count / MAX_DISPLAYED_SAMPLES)
        return np.arange(0, sample_count, stride), stride
    stride = ceil((sample_count / MAX_DISPLAYED_SAMPLES) ** 0.5)
    blocks = np.ravel_multi_index(tuple(_compute_block_cells(raster.cells, stride).T), raster.shape)
    return np.unique(blocks, return_index=True)[1], stride


def _compute_block_cells(cells: Ints, stride: int) -> Ints:
    return np.column_stack([cells[:, 0], cells[:, 1:] // stride])


def _build_geometry_arrays(samples: Samples, displayed_indices: Ints, stride: int) -> dict[str, Array]:
    arrays: dict[str, Array] = {"xyz": samples.xyz[displayed_indices].astype(np.float32)}
    if samples.raster:
        arrays["cells"] = _compute_block_cells(samples.raster.cells[displayed_indices], stride).astype(
            np.int32
        )
    elif (links := samples.links) and stride == 1:
        if links.faces is None:
            arrays["edges"] = links.edges[links.edges[:, 0] < links.edges[:, 1]].astype(np.int32)
        else:
            arrays["faces"] = links.faces.astype(np.int32)
    return arrays
