"""Channels for the distance to the fixture and contact with it."""

from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveFloat

from formrisk.channels.point_fields import Column
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.inputs import Inputs
from formrisk.core.plugin_contracts import ChannelSet
from formrisk.core.surface import Design, Locations
from formrisk.geometry.queries import closest


class Fixture(ChannelSet):
    """Distance to the fixture and contact with it, from its geometry or else from an `inputs` column."""

    per_case: ClassVar[bool] = True

    column: str = Field("fixture_distance_mm", description="The inputs column for cases with no geometry.")
    contact_mm: PositiveFloat = Field(1.0, description="The maximum distance that counts as contact.")

    def channels(self) -> tuple[Channel, ...]:
        return Channel("fixture_distance", "mm", "fixture"), Channel("fixture_contact", "", "fixture")

    def evaluate(self, design: Design, inputs: Inputs, at: Locations) -> ChannelValues:
        if inputs.fixture is None:
            distance_mm = Column(self.column).values(design, inputs, at)
        else:
            distance_mm = closest(inputs.fixture, design.surface.positions(at)).distance_mm
        values = np.column_stack([distance_mm, distance_mm <= self.contact_mm])
        return ChannelValues.of(self.channels(), values, np.isfinite(distance_mm)[:, None])
