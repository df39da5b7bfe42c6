"""The measured deviation as an input channel, available only in the inspection task."""

from typing import ClassVar

from formrisk.channels.point_fields import Column
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.inputs import Inputs
from formrisk.core.plugin_contracts import ChannelSet
from formrisk.core.surface import Design, Locations


class ScanDeviationChannel(ChannelSet):
    """The registered scan's signed distance from the CAD along the normal. Invalid without scan coverage."""

    per_case: ClassVar[bool] = True

    def channels(self) -> tuple[Channel, ...]:
        return (Channel("scan_deviation", "mm", "inspection", "post_process"),)

    def evaluate(self, design: Design, inputs: Inputs, at: Locations) -> ChannelValues:
        values = Column("scan_deviation_mm").values(design, inputs, at)
        return ChannelValues.of(self.channels(), values[:, None])
