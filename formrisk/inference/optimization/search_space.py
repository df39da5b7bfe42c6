"""Defines the search space: the intersection of the hard bounds and the training ranges."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formrisk.core.arrays import Bools, Floats
from formrisk.core.errors import ErrorCollector, InputError
from formrisk.core.messages import Message, join_sentences
from formrisk.inference.diagnostics.process_novelty import ProcessValues, TrainingRuns
from formrisk.intake.process.channel_bounds import ChannelBound
from formrisk.intake.process.value_limits import check_value_limits

_MIN_OFFSET_ZONE_COUNT = 3
_TYPICAL_ZONE_DISTANCE = 0.1  # in standard deviations


@dataclass(frozen=True)
class SearchSpace:
    """One entry per channel that has bounds and a value. For a fixed channel, `low` equals `high`."""

    names: tuple[str, ...]
    sheet_values: Floats
    low: Floats
    high: Floats
    step: Floats
    scale: Floats  # the standard deviation in training
    training_median: Floats  # the median in training
    notes: tuple[Message, ...]
    zone_names: frozenset[str] = frozenset()  # the channels that are heater zones

    def project_points(self, points: Floats) -> Floats:
        """Return the nearest feasible points. A value within half a step of the sheet's value snaps to it."""
        rounded = np.round(np.round(points / self.step) * self.step, 10)
        is_unchanged = (
            (np.abs(points - self.sheet_values) <= self.step / 2)
            & (self.low <= self.sheet_values)
            & (self.sheet_values <= self.high)
        )
        return np.clip(np.where(is_unchanged, self.sheet_values, rounded), self.low, self.high)

    @property
    def start(self) -> Floats:
        return self.project_points(self.sheet_values)

    @property
    def median(self) -> Floats:
        """The feasible point that is nearest to the median training recipe."""
        return self.project_points(self.training_median)

    @cached_property
    def is_free_zone(self) -> Bools:
        return np.array([name in self.zone_names for name in self.names]) & (self.low < self.high)

    @property
    def has_zone_offset(self) -> bool:
        """Whether enough zones are free for their common offset to be a direction of the search."""
        return bool(self.is_free_zone.sum() >= _MIN_OFFSET_ZONE_COUNT)

    @property
    def zone_scale(self) -> float:
        return float(np.median(self.scale[self.is_free_zone]))

    def shift_zones(self, points: Floats, offsets: Floats | float) -> Floats:
        """Return the nearest feasible points to `points` with one offset each added to all free zones."""
        return self.project_points(points + np.asarray(offsets)[..., None] * self.is_free_zone)

    def compute_untested_changes(self, points: Floats) -> Floats:
        """Return the distance (n, channels) from the nearer of the start and the median, in units of `scale`.

        An offset that most zones share is not counted.
        """
        anchors = [self.start, self.median]
        if self.has_zone_offset:
            anchors += [self._match_zone_offset(anchor, points) for anchor in anchors]
        return np.asarray(np.min([np.abs(points - anchor) for anchor in anchors], axis=0) / self.scale)

    def compute_zone_atypicality(self, points: Floats) -> Floats:
        """Return how far (n,) the zones are from the median recipe, as a sum in units of `zone_scale`.

        Neither an offset that most zones share nor a difference below `_TYPICAL_ZONE_DISTANCE` is counted.
        """
        if not self.has_zone_offset:
            return np.zeros(len(points))
        differences = (points - self._match_zone_offset(self.median, points))[:, self.is_free_zone]
        return np.maximum(np.abs(differences) / self.zone_scale - _TYPICAL_ZONE_DISTANCE, 0).sum(axis=1)

    def _match_zone_offset(self, anchor: Floats, points: Floats) -> Floats:
        """Return `anchor` with its zones shifted by their median difference from each of `points`."""
        return self.shift_zones(anchor, np.median((points - anchor)[:, self.is_free_zone], axis=1))


def build_space(
    bounds: Mapping[str, ChannelBound],
    sheet: ProcessValues,
    runs: TrainingRuns,
    categorical: Sequence[str],
    zone_names: Collection[str] = (),
) -> SearchSpace:
    errors = ErrorCollector()
    rows = []
    blank_names, constant_names, clamped_names, disjoint_names = [], [], [], []
    for name, bound in bounds.items():
        if name in categorical:
            errors.add(Message("optimize.categorical_channel", location=bound.source_location, channel=name))
        elif not isinstance(value := sheet.get(name), int | float):
            blank_names.append(name)
        else:
            low, high = runs.get_range(name) if name in runs.numeric_columns else (value, value)
            if is_constant := low == high:
                constant_names.append(name)
                low = high = value
            elif low > bound.high or high < bound.low:
                disjoint_names.append(name)
            step = bound.step or 10.0 ** math.floor(math.log10((high - low or 1) / 20))
            low, high = (min(max(limit, bound.low), bound.high) for limit in (low, high))
            if bound.step:
                low, high = _snap_range_to_steps(low, high, bound)
            for limit in (low, high):
                check_value_limits(limit, "", bound.source_location)
            if bound.low <= value <= bound.high and not low <= value <= high:
                clamped_names.append(name)
            scale, median = (
                (1.0, value) if is_constant else (runs.scales[name], np.nanmedian(runs.numeric_columns[name]))
            )
            rows.append((value, low, high, step, scale, median))
    errors.raise_errors()
    sheet_values, low, high, step, scale, median = np.array(rows, float).reshape(-1, 6).T
    notes = [Message("optimize.no_starting_value", channels=blank_names)] if blank_names else []
    if constant_names:
        notes.append(Message("optimize.constant_channels", channels=constant_names))
    if not (low < high).any():
        raise InputError(join_sentences([Message("optimize.empty_search_space"), *notes]))
    if disjoint_names:
        notes.append(Message("optimize.bounds_outside_range", channels=disjoint_names))
    if clamped_names:
        notes.append(Message("optimize.start_clamped", channels=clamped_names))
    names = tuple(name for name in bounds if name not in blank_names)
    return SearchSpace(
        names, sheet_values, low, high, step, scale, median, tuple(notes), frozenset(zone_names)
    )


def _snap_range_to_steps(low: float, high: float, bound: ChannelBound) -> tuple[float, float]:
    """Return the outermost multiples of `bound.step` in [low, high].

    If the range contains no multiple, return the nearest one within `bound`.
    """
    step = bound.step or 1.0
    min_multiple, max_multiple = math.ceil(bound.low / step - 1e-9), math.floor(bound.high / step + 1e-9)
    first_multiple = min(max(math.ceil(low / step - 1e-9), min_multiple), max_multiple)
    last_multiple = max(math.floor(high / step + 1e-9), first_multiple)
    limits = (
        min(max(round(multiple * step, 10), bound.low), bound.high)
        for multiple in (first_multiple, last_multiple)
    )
    return next(limits), next(limits)
