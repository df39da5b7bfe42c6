"""The old_channels channels."""

from typing import ClassVar

from formrisk.api import Channel, ChannelSet, ChannelValues, Design, Inputs, Locations


class OldChannelsChannel(ChannelSet):
    """How far the sheet still has to travel, from a location to the part's deepest point."""

    per_case: ClassVar[bool] = False  # set it to True before reading `inputs`

    def channels(self) -> tuple[Channel, ...]:
        return (Channel("old_channels_travel", unit="mm", group="shape"),)

    def evaluate(self, design: Design, inputs: Inputs, at: Locations) -> ChannelValues:
        deepest_mm = (design.surface.vertices @ design.draw_direction).max()
        travel_mm = deepest_mm - design.surface.positions(at) @ design.draw_direction
        return ChannelValues.of(self.channels(), travel_mm[:, None])  # NaN would mark a value as unknown
