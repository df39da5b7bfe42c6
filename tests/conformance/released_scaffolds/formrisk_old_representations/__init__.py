"""The old_representations representation."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from formrisk.api import Design, Locations, Representation, SampleKind, Samples
from formrisk.api.geometry import readout_from, sample_areas


class OldRepresentationsRepresentation(Representation):
    """Points that crowd onto steep walls, where a sheet stretches most."""

    kind: ClassVar[SampleKind] = "points"  # this decides which models can take it

    size: int = Field(1024, ge=8, le=200_000, description="Points on each design.")
    emphasis: float = Field(2.0, ge=0, description="The extra density on a wall that lies along the draw.")

    def sample(self, design: Design) -> Samples:
        surface, random = design.surface, np.random.default_rng(0)
        steepness = 1 - np.abs(surface.corner_normal[:, 0] @ design.draw_direction)
        chance = surface.triangle_areas() * (1 + self.emphasis * steepness)
        triangle = random.choice(len(chance), self.size, p=chance / chance.sum())
        at = Locations(triangle, random.dirichlet(np.ones(3), self.size))
        # Only the places are chosen here. formrisk evaluates curvature, heaters and the rest at them.
        xyz, area = surface.positions(at), sample_areas(design, at)
        return Samples(at, xyz, area, readout_from(design, at), facts={"achieved": len(at)})
