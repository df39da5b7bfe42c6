"""Any column of the `inputs` files as a channel."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from formrisk.channels.point_fields import Column, MaxDistanceMm
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.errors import InputError, build_suggestion
from formrisk.core.inputs import Inputs, Timing
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import ChannelSet
from formrisk.core.surface import Design, Locations


class FieldChannel(ChannelSet):
    """One column of each case's `inputs` file, under a name, unit, group and timing of your choice."""

    per_case: ClassVar[bool] = True
    example: ClassVar[Mapping[str, Any]] = {"column": "thickness_mm", "required": False}

    column: str = Field(min_length=1, description="The inputs column.")
    name: str | None = Field(None, min_length=1, description="The channel's name. By default the column's.")
    unit: str = Field("", description="The unit of its values.")
    group: str = Field("field", min_length=1, description="The channel group, for use in masks.")
    timing: Timing = Field("pre_process", description="post_process if it is known only after forming.")
    max_distance_mm: MaxDistanceMm = None
    both_skins: bool = Field(False, description="Whether a point's value applies to both skins of a wall.")
    required: bool = Field(True, description="If false, a missing column makes the channel invalid.")

    def channels(self) -> tuple[Channel, ...]:
        return (Channel(self.name or self.column, self.unit, self.group, self.timing),)

    def evaluate(self, design: Design, inputs: Inputs, at: Locations) -> ChannelValues:
        column = Column(self.column, self.max_distance_mm, self.both_skins)
        if self.required and column.find_field(inputs) is None:
            suggestion = build_suggestion(self.column, inputs.fields)
            raise InputError(Message("channels.missing_column", column=self.column, suggestion=suggestion))
        return ChannelValues.of(self.channels(), column.values(design, inputs, at)[:, None])
