"""Scalers, which are fitted on a fold's training cases and clip outliers in any other case."""

from collections.abc import Mapping, Sequence

import numpy as np

from formrisk.core.arrays import Array, Floats
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.inputs import Reading
from formrisk.core.records import record

MAX_STANDARD_SCORE = 6.0  # standard deviations


@record
class Scaler:
    """Standardises columns. A column that was constant in training is set to zero.

    The names of the array fields are keys in weights files.
    """

    names: tuple[str, ...]
    mean: Floats  # (C,)
    gain: Floats  # (C,) 1 / std; 0 for a constant column
    known: Floats  # (C,) 1 where any training value was valid, else 0
    always: Floats  # (C,) 1 where every training case had a valid value, else 0
    low: Floats  # (C,) the minimum valid training value; infinite if there was none
    high: Floats  # (C,) the maximum, likewise

    @classmethod
    def fit(cls, cases: Sequence[ChannelValues]) -> "Scaler":
        """Fit in two passes over `cases`, which may be loaded lazily from disk."""
        channels = cases[0].channels
        counts, sums, minima, maxima = zip(*map(_compute_column_statistics, cases), strict=True)
        count = np.sum(counts, axis=0)
        divisor = np.maximum(count, 1)
        mean = np.sum(sums, axis=0) / divisor
        squared_deviations = [
            np.square(np.where(case.valid, case.values - mean, 0)).sum(axis=0) for case in cases
        ]
        variance = np.sum(squared_deviations, axis=0) / divisor
        for vector in {channel.vector for channel in channels} - {""}:
            is_component = [channel.vector == vector for channel in channels]
            variance[is_component] = variance[is_component].mean()
        std = np.sqrt(variance)
        # Variation below this threshold is float32 rounding error, which scaling would amplify.
        is_varying = std > np.maximum(1e-6 * np.abs(mean), 1e-12)
        return cls(
            cases[0].names,
            mean,
            gain=is_varying / np.where(is_varying, std, 1),
            known=(count > 0).astype(float),
            always=np.all(counts, axis=0).astype(float),
            low=np.min(minima, axis=0),
            high=np.max(maxima, axis=0),
        )

    def __call__(self, case: ChannelValues, flags: bool = True) -> Floats:
        """Return the scaled values (n, C), followed by their validity flags if `flags` is true."""
        centred = np.where(case.valid, case.values - self.mean, 0)
        scaled = np.clip(centred * self.gain, -MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
        return np.hstack([scaled, case.valid * self.known] if flags else [scaled]).astype(np.float32)


def _compute_column_statistics(case: ChannelValues) -> tuple[Array, Array, Array, Array]:
    """Return the count, sum, minimum and maximum of each column's valid values."""
    return (
        case.valid.sum(axis=0),
        np.where(case.valid, case.values, 0).sum(axis=0, dtype=float),
        case.values.min(axis=0, where=case.valid, initial=np.inf),
        case.values.max(axis=0, where=case.valid, initial=-np.inf),
    )


@record
class ProcessColumns:
    """The columns of the process vector: one per numeric channel, and one per category (one-hot)."""

    columns: tuple[tuple[str, str | None], ...]  # (channel, category)

    @classmethod
    def fit(cls, cases: Sequence[Mapping[str, Reading]]) -> "ProcessColumns":
        columns = {
            (name, reading.value if isinstance(reading.value, str) else None)
            for case in cases
            for name, reading in case.items()
            if reading.value is not None
        }
        return cls(tuple(sorted(columns, key=lambda column: (column[0], column[1] or ""))))

    @property
    def names(self) -> list[str]:
        return [name if category is None else f"{name}={category}" for name, category in self.columns]

    def __call__(self, case: Mapping[str, Reading]) -> ChannelValues:
        """Encode one row. A category that was absent from training is invalid, like a missing reading."""
        row = np.full((1, len(self.columns)), np.nan)
        for index, (name, category) in enumerate(self.columns):
            value = case[name].value if name in case else None
            if isinstance(value, str):
                if category is not None and (name, value) in self.columns:
                    row[0, index] = value == category
            elif value is not None and category is None:
                row[0, index] = value
        return ChannelValues.of([Channel(name, "", "process") for name in self.names], row)
