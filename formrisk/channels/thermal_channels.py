"""Channels for the measured or simulated sheet temperature."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from formrisk.channels.point_fields import Column, MaxDistanceMm
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.inputs import Inputs
from formrisk.core.plugin_contracts import ChannelSet
from formrisk.core.surface import Design, Locations


class Thermal(ChannelSet):
    """Peak temperature, its gradient and the cooling rate, from a case's `inputs` file."""

    per_case: ClassVar[bool] = True

    temperature_column: str = Field("temperature_max_c", description="The peak temperature in °C.")
    cooling_column: str = Field("cooling_rate_c_s", description="The cooling rate in °C/s.")
    max_distance_mm: MaxDistanceMm = None

    def channels(self) -> tuple[Channel, ...]:
        return (
            Channel("temperature_max", "°C", "thermal"),
            Channel("temperature_gradient", "°C/mm", "thermal"),
            Channel("cooling_rate", "°C/s", "thermal"),
        )

    def evaluate(self, design: Design, inputs: Inputs, at: Locations) -> ChannelValues:
        peak = Column(self.temperature_column, self.max_distance_mm)
        cooling = Column(self.cooling_column, self.max_distance_mm)
        values = [
            interpolate(design, inputs, at) for interpolate in (peak.values, peak.slope, cooling.values)
        ]
        return ChannelValues.of(self.channels(), np.column_stack(values))
