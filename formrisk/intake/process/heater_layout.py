"""Generates heater footprints from rows, columns, pitch and numbering order.

Left, right, top and bottom refer to the plan view of the machine frame: X to the right and Y to the top.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from formrisk.core.arrays import Floats
from formrisk.core.messages import Message
from formrisk.core.settings import Settings

MAX_ZONES = 500

ZoneCount = Annotated[int, Field(ge=1, le=MAX_ZONES)]
ZoneCounts = ZoneCount | Annotated[tuple[ZoneCount, ...], Field(min_length=1)]
Pitch = PositiveFloat | tuple[PositiveFloat, ...]
Side = Literal["left", "right", "top", "bottom"]


class HeaterLayout(Settings):
    """A rectangular bank of adjacent zones. Lists run from left to right, or from top to bottom."""

    rows: ZoneCounts | None = Field(None, description="Number of rows, or the number of zones in each row.")
    columns: ZoneCounts | None = Field(
        None, description="Number of columns, or the number of zones in each column."
    )
    pitch_mm: tuple[Pitch, Pitch] | None = Field(
        None, description="Width of a column (X) and of a row (Y). Each is one number, or a list of widths."
    )
    size_mm: tuple[PositiveFloat, PositiveFloat] | None = Field(
        None, description="Size of the grid along X and Y, without strips, instead of pitch_mm."
    )
    centre_mm: tuple[float, float] = Field((0, 0), description="The grid's centre in the machine frame.")
    start: Literal["top_left", "top_right", "bottom_left", "bottom_right"] = Field(
        "top_left", description="The corner of the grid's first zone, seen from above with X to the right."
    )
    order: Literal["rows", "columns"] | None = Field(
        None, description="Number the zones row by row (the default) or column by column. A list implies it."
    )
    serpentine: bool = Field(False, description="Reverse the direction after each row or column.")
    strips_before: tuple[Side, ...] = Field(
        (), description="Sides of the grid with one long zone each, in order, numbered before the grid."
    )
    strips_after: tuple[Side, ...] = Field((), description="Like strips_before, numbered after the grid.")
    strip_width_mm: PositiveFloat | None = Field(
        None, description="Width of each strip. By default, that of the adjacent row or column."
    )

    @model_validator(mode="after")
    def _check_dimensions(self) -> "HeaterLayout":
        counts = {"rows": self.rows, "columns": self.columns}
        lists = [key for key, value in counts.items() if isinstance(value, tuple)]
        if sum(value is not None for value in counts.values()) != (1 if lists else 2):
            raise ValueError(Message("heaters.invalid_layout_counts"))
        if lists and self.order not in (None, lists[0]):
            raise ValueError(Message("heaters.conflicting_layout_order", key=lists[0], order=self.order))
        if (self.pitch_mm is None) == (self.size_mm is None):
            raise ValueError(Message("heaters.invalid_layout_size"))
        for axis, pitch, count in zip("XY", self.pitch_mm or (), self._get_grid_shape(), strict=False):
            if isinstance(pitch, tuple) and len(pitch) != count:
                raise ValueError(
                    Message("heaters.wrong_pitch_count", axis=axis, pitch_count=len(pitch), expected=count)
                )
        return self

    @model_validator(mode="after")
    def _check_strips(self) -> "HeaterLayout":
        sides = self.strips_before + self.strips_after
        if repeated_sides := sorted({side for side in sides if sides.count(side) > 1}):
            raise ValueError(Message("heaters.repeated_strip", sides=repeated_sides))
        if self.strip_width_mm and not sides:
            raise ValueError(Message("heaters.unused_strip_width"))
        return self

    @property
    def zone_count(self) -> int:
        return sum(self._get_line_counts()) + len(self.strips_before + self.strips_after)

    def build_footprints(self) -> Floats:
        """Return x_min, x_max, y_min and y_max (zone_count, 4) in mm, zone 1 first.

        A line (a row or a column) with fewer zones than the longest divides its length equally.
        """
        edges = [self._compute_edges(axis) for axis in (0, 1)]
        steps = (-1 if self.start.endswith("right") else 1, -1 if self.start.startswith("bottom") else 1)
        across, along = (0, 1) if self._is_by_columns else (1, 0)
        footprints, step = [], steps[along]
        for line, count in list(enumerate(self._get_line_counts()))[:: steps[across]]:
            is_full = count == len(edges[along]) - 1
            zone_edges = (
                edges[along] if is_full else np.linspace(edges[along][0], edges[along][-1], count + 1)
            )
            for zone in range(count)[::step]:
                ranges = {across: edges[across][line : line + 2], along: zone_edges[zone : zone + 2]}
                footprints.append(np.sort([ranges[0], ranges[1]]).ravel())
            if self.serpentine and count > 1:  # a line of one zone has no direction
                step = -step
        before, after = (
            [self._build_strip(side, edges) for side in sides]
            for sides in (self.strips_before, self.strips_after)
        )
        return np.array([*before, *footprints, *after]).round(6) + 0.0

    def _build_strip(self, side: Side, edges: Sequence[Floats]) -> Floats:
        """Return the footprint that adjoins the grid along the whole of `side`."""
        axis = int(side in ("top", "bottom"))
        outer, inner = edges[axis][:2] if side in ("left", "top") else edges[axis][:-3:-1]
        width_mm = self.strip_width_mm or abs(outer - inner)
        ranges = np.array([axis_edges[[0, -1]] for axis_edges in edges])
        ranges[axis] = outer, outer + np.sign(outer - inner) * width_mm
        return np.sort(ranges).ravel()

    @property
    def _is_by_columns(self) -> bool:
        return isinstance(self.columns, tuple) or self.order == "columns"

    def _get_line_counts(self) -> tuple[int, ...]:
        """Return the number of zones in each row, or in each column if the zones are numbered by columns."""
        lines, zones = (self.columns, self.rows) if self._is_by_columns else (self.rows, self.columns)
        if isinstance(lines, tuple):
            return lines
        assert lines is not None and isinstance(zones, int)
        return (zones,) * lines

    def _get_grid_shape(self) -> tuple[int, int]:
        """Return the number of columns and of rows, counting the zones of the longest line."""
        counts = self._get_line_counts()
        return (len(counts), max(counts)) if self._is_by_columns else (max(counts), len(counts))

    def _compute_edges(self, axis: int) -> Floats:
        """Return the edges of the columns from the left (`axis` 0), or of the rows from the top (1)."""
        count = self._get_grid_shape()[axis]
        pitch = self.size_mm[axis] / count if self.size_mm else self.pitch_mm and self.pitch_mm[axis]
        offsets = np.concatenate([[0], np.cumsum(np.broadcast_to(np.array(pitch, float), count))])
        return self.centre_mm[axis] + (offsets - offsets[-1] / 2) * (-1 if axis else 1)
