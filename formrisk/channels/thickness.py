"""Channels for the sheet thickness supplied with a case."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from formrisk.channels.point_fields import Column, MaxDistanceMm
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.inputs import Inputs
from formrisk.core.plugin_contracts import ChannelSet
from formrisk.core.surface import Design, Locations


class Thickness(ChannelSet):
    """Thickness from a case's `inputs` file. It is never estimated from the CAD solid."""

    per_case: ClassVar[bool] = True

    column: str = Field("thickness_mm", description="The inputs column with the thickness in mm.")
    max_distance_mm: MaxDistanceMm = None

    def channels(self) -> tuple[Channel, ...]:
        return Channel("wall_thickness", "mm", "thickness"), Channel("thickness_gradient", "", "thickness")

    def evaluate(self, design: Design, inputs: Inputs, at: Locations) -> ChannelValues:
        column = Column(self.column, self.max_distance_mm, both_skins=True)
        values = [column.values(design, inputs, at), column.slope(design, inputs, at)]
        return ChannelValues.of(self.channels(), np.column_stack(values))
