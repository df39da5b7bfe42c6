"""The point cloud representation."""

from typing import ClassVar

from pydantic import Field

from formrisk.core.samples import SampleKind, Samples, TensorLayout
from formrisk.core.surface import Design
from formrisk.geometry.transfer import readout_from, sample_areas, spread_points
from formrisk.representations.layout import POSITION_AND_NORMAL, WithReferenceLayout


class Points(WithReferenceLayout):
    """An unordered point cloud, distributed uniformly by area."""

    kind: ClassVar[SampleKind] = "points"
    reference_layout: ClassVar[TensorLayout] = TensorLayout(POSITION_AND_NORMAL)

    size: int = Field(2048, ge=8, le=200_000, description="Number of points.")

    def sample(self, design: Design) -> Samples:
        locations = spread_points(design, self.size)
        xyz, area = design.surface.positions(locations), sample_areas(design, locations)
        return Samples(
            locations, xyz, area, readout_from(design, locations), facts={"achieved": len(locations)}
        )
