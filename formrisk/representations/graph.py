"""The graph representation: a surface mesh with a configurable node count."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.samples import Links, Readout, SampleKind, Samples, TensorLayout
from formrisk.core.surface import Design
from formrisk.geometry.grid import build_grid
from formrisk.geometry.transfer import readout_from
from formrisk.representations.layout import POSITION_AND_NORMAL, WithReferenceLayout


class Graph(WithReferenceLayout):
    """Nodes of near-equal area, joined only along the surface. An offset runs from sender to receiver."""

    kind: ClassVar[SampleKind] = "graph"
    reference_layout: ClassVar[TensorLayout] = TensorLayout(POSITION_AND_NORMAL)

    size: int = Field(1500, ge=8, le=200_000, description="Requested number of nodes.")

    def channels(self) -> tuple[Channel, ...]:
        names = ("edge_x", "edge_y", "edge_z", "edge_length")
        return tuple(Channel(name, "mm", "position", vector="edge") for name in names)

    def sample(self, design: Design) -> Samples:
        mesh, node_count = design.grid, len(design.grid)
        if self.size == node_count:
            readout = Readout(
                np.arange(node_count)[:, None], np.ones((node_count, 1)), np.ones(node_count, bool)
            )
        else:
            mesh = build_grid(design.surface, self.size)
            readout = readout_from(design, mesh.locations)
        edges = np.vstack([mesh.edges, mesh.edges[:, ::-1]])
        offset_mm = mesh.xyz[edges[:, 1]] - mesh.xyz[edges[:, 0]]
        edge_values = np.column_stack([offset_mm, np.tile(mesh.edge_length_mm, 2)])
        links = Links(edges, ChannelValues.of(self.channels(), edge_values), mesh.faces)
        return Samples(mesh.locations, mesh.xyz, mesh.area, readout, links, facts={"achieved": len(mesh)})
