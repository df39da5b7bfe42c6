"""The output of a representation: surface samples, their connectivity, and a readout to the grid."""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Literal

import numpy as np

from formrisk.core.arrays import Array, Bools, Floats, Ints
from formrisk.core.channel_values import ChannelValues
from formrisk.core.records import record
from formrisk.core.surface import Locations

SampleKind = Literal["graph", "points", "raster2d", "raster3d", "patches"]
SAMPLE_KINDS: tuple[SampleKind, ...] = ("graph", "points", "raster2d", "raster3d", "patches")


@record
class Readout:
    """Sparse interpolation from n samples to the N grid nodes.

    A node that no sample observes has `covered` false. It uses the row of the geodesically nearest covered
    node, so every node receives a value.
    """

    index: Ints  # (N, K) sample indices
    weight: Floats  # (N, K) non-negative; each row sums to one
    covered: Bools  # (N,)

    def __call__(self, values: Array) -> Floats:
        """Interpolate `values` (n, ...) at the samples to (N, ...) at the grid nodes."""
        return np.einsum("nk,nk...->n...", self.weight, values[self.index])


@record
class Links:
    """Directed edges, stored in both directions.

    They connect samples if the sample kind is `graph`, and patches if it is `patches`.
    """

    edges: Ints  # (E, 2) sender, receiver
    channels: ChannelValues  # (E, Ce) always valid
    faces: Ints | None = None  # (F, 3) the triangles of a graph, if it has any


@record
class Raster:
    """The assignment of samples to the cells of a regular array. A cell without a sample is background."""

    shape: tuple[int, ...]  # (views, rows, columns), (1, x, y, z) or (patches, u, v)
    cells: Ints  # (n, len(shape)) each sample's cell; no two samples share one


@record
class Samples:
    """A flat list of n surface locations, plus the structure that the sample kind requires.

    `graph` has links; `raster2d` and `raster3d` have a raster; `patches` has both; `points` has neither.
    """

    locations: Locations  # (n,)
    xyz: Floats  # (n, 3) mm in the machine frame
    area: Floats  # (n,) the surface area that each sample represents, in mm2
    readout: Readout
    links: Links | None = None
    raster: Raster | None = None
    channels: ChannelValues | None = None  # (n, C) representation-specific channels, such as depth
    # Metadata for the quality table, such as the "achieved" size.
    facts: Mapping[str, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.locations)

    def drop_channels(self) -> "Samples":
        """Return a copy without channels. Models receive it, so they cannot bypass the channel mask."""
        links = replace(self.links, channels=self.links.channels.select(())) if self.links else None
        return replace(self, links=links, channels=None)

    def permute_samples(self, kind: SampleKind, order: Ints, link_order: Ints) -> "Samples":
        """Return a copy whose sample i is the original `order[i]`, and whose link j is `link_order[j]`."""
        inverse_order = np.argsort(order)
        links, raster = self.links, self.raster
        if links:
            edges = links.edges if kind == "patches" else inverse_order[links.edges]
            faces = None if links.faces is None else inverse_order[links.faces]
            links = Links(edges[link_order], links.channels.select_rows(link_order), faces)
        return replace(
            self,
            locations=self.locations[order],
            xyz=self.xyz[order],
            area=self.area[order],
            readout=replace(self.readout, index=inverse_order[self.readout.index]),
            links=links,
            raster=Raster(raster.shape, raster.cells[order]) if raster else None,
            channels=self.channels.select_rows(order) if self.channels else None,
        )

    @classmethod
    def build_featureless(cls, node_count: int) -> "Samples":
        """Return a single sample that represents the whole part and contains no geometric information."""
        readout = Readout(
            np.zeros((node_count, 1), np.int32),
            np.ones((node_count, 1), np.float32),
            np.ones(node_count, bool),
        )
        return cls(Locations(np.zeros(1, np.int32), np.eye(1, 3)), np.zeros((1, 3)), np.ones(1), readout)


@record
class TensorLayout:
    """Specifies the channels in a representation's input tensor."""

    channels: tuple[str, ...] | None = None  # None selects every channel that the manifest declares
    validity_flags: bool = True  # whether a flag per channel follows the values
