"""Position channels."""

from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.inputs import Inputs
from formrisk.core.plugin_contracts import ChannelSet
from formrisk.core.surface import Design, Locations


class Position(ChannelSet):
    """Coordinates in the machine frame. All three share one scale, which preserves shapes and sizes."""

    def channels(self) -> tuple[Channel, ...]:
        return tuple(Channel(axis, "mm", "position", vector="position") for axis in "xyz")

    def evaluate(self, design: Design, inputs: Inputs, at: Locations) -> ChannelValues:
        return ChannelValues.of(self.channels(), design.surface.positions(at))
