"""Encodes a case's channels, in physical units, as the scaled example that a model receives."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from formrisk.core.arrays import Arrays, section
from formrisk.core.channel_values import ChannelMask, ChannelValues
from formrisk.core.examples import Example
from formrisk.core.forming_response import FormingResponse
from formrisk.core.inputs import Reading
from formrisk.core.lazy import LazySequence
from formrisk.core.records import record
from formrisk.core.samples import Samples, TensorLayout
from formrisk.training.scaling import ProcessColumns, Scaler


@record
class MaskedView:
    """One case in one representation, with only the channels that the channel mask allows."""

    samples: Samples  # structure only
    operators: Arrays
    channels: ChannelValues
    edge_channels: ChannelValues
    process: Mapping[str, Reading]
    forming: FormingResponse | None = None


def build_masked_view(
    samples: Samples,
    operators: Arrays,
    channel_sets: Sequence[ChannelValues],
    process: Mapping[str, Reading],
    mask: ChannelMask,
    layout: TensorLayout,
    forming: FormingResponse | None = None,
) -> MaskedView:
    """Remove the channels that `mask` excludes, also from `samples`, so that no model can read them."""

    def select_allowed(values: ChannelValues, requested: Sequence[str] | None = None) -> ChannelValues:
        allowed = [
            channel.name for channel in values.channels if mask.allows_channel(channel.name, channel.group)
        ]
        return values.select(
            allowed if requested is None else [name for name in requested if name in allowed]
        )

    no_channels = ChannelValues.unknown((), len(samples))
    channels = select_allowed(
        ChannelValues.concatenate_channels(
            [*channel_sets, no_channels if samples.channels is None else samples.channels]
        ),
        layout.channels,
    )
    links = samples.links
    edge_channels = select_allowed(links.channels) if links else ChannelValues.unknown((), 0)
    return MaskedView(samples.drop_channels(), operators, channels, edge_channels, process, forming)


@record
class InputEncoder:
    """The scalers and process columns that are fitted on the inputs of a fold's training cases."""

    samples: Scaler
    edges: Scaler
    process: Scaler
    process_columns: ProcessColumns
    validity_flags: bool

    @classmethod
    def fit(cls, training: Sequence[MaskedView], layout: TensorLayout) -> "InputEncoder":
        """Fit the scalers on the `training` cases.

        A channel with no valid training value is dropped, unless `layout` fixes the columns.
        """
        per_case = ((view.channels.valid.any(axis=0), view.process) for view in training)
        has_valid_value, readings = zip(*per_case, strict=True)
        is_selected = np.any(has_valid_value, axis=0) | (layout.channels is not None)
        names = list(compress(training[0].channels.names, is_selected))
        columns = ProcessColumns.fit(readings)
        return cls(
            Scaler.fit(LazySequence(lambda view: view.channels.select(names), training)),
            Scaler.fit(LazySequence(lambda view: view.edge_channels, training)),
            Scaler.fit([columns(process) for process in readings]),
            columns,
            layout.validity_flags,
        )

    @classmethod
    def restore(cls, columns: Mapping[str, Any], arrays: Arrays) -> "InputEncoder":
        """Rebuild an encoder from the results of `describe_columns` and `to_arrays`."""
        process = ProcessColumns(tuple((name, category) for name, category in columns["process"]))
        names = {"samples": columns["samples"], "edges": columns["edges"], "process": process.names}
        samples, edges, process_scaler = (
            Scaler(tuple(column_names), **section(arrays, f"scaler/{scaler_name}/"))
            for scaler_name, column_names in names.items()
        )
        return cls(samples, edges, process_scaler, process, columns["validity_flags"])

    def __call__(self, view: MaskedView) -> Example:
        channels = view.channels.select(self.samples.names)
        zone_names = {name for name, reading in view.process.items() if reading.is_zone}
        return Example(
            view.samples,
            view.operators,
            self.samples(channels, self.validity_flags),
            self.edges(view.edge_channels, flags=False),
            self.process(self.process_columns(view.process))[0],
            channels=channels.channels,
            process_groups=tuple(
                "heater" if name in zone_names else "process" for name, _ in self.process_columns.columns
            ),
            forming=view.forming,
        )

    def describe_columns(self) -> dict[str, Any]:
        """Return the names of an example's columns, for the description in a weights file."""
        return {
            "samples": self.samples.names,
            "edges": self.edges.names,
            "process": self.process_columns.columns,
            "validity_flags": self.validity_flags,
        }

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the scalers' arrays, by their keys in a weights file."""
        scalers = {"samples": self.samples, "edges": self.edges, "process": self.process}
        return {
            f"scaler/{scaler_name}/{name}": getattr(scaler, name)
            for scaler_name, scaler in scalers.items()
            for name in ("mean", "gain", "known", "always", "low", "high")
        }
