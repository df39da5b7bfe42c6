"""Surface normal channels."""

import numpy as np

from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.inputs import Inputs
from formrisk.core.plugin_contracts import ChannelSet
from formrisk.core.surface import Design, Locations


class Normal(ChannelSet):
    """The unit normal, and its alignment with the draw: 1 facing the oncoming sheet, -1 facing away."""

    def channels(self) -> tuple[Channel, ...]:
        components = (Channel(f"normal_{axis}", "", "normal", vector="normal") for axis in "xyz")
        return (*components, Channel("draw_alignment", "", "normal"))

    def evaluate(self, design: Design, inputs: Inputs, at: Locations) -> ChannelValues:
        normal = design.surface.normals(at)
        values = np.column_stack([normal, -normal @ design.draw_direction])
        return ChannelValues.of(self.channels(), values, np.linalg.norm(normal, axis=1, keepdims=True) > 0)
