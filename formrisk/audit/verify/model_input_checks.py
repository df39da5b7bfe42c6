"""Checks the input channels of each weights file, and that its scaler was fitted on the training cases."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from formrisk.audit.bundle_metadata import BundleMetadata, build_fit_name
from formrisk.audit.verify.findings import AuditFinding, CoverageFinding, ErrorFinding, NoteFinding
from formrisk.bundle import file_names
from formrisk.channels.deviation_channel import ScanDeviationChannel
from formrisk.channels.simulation_channels import SIMULATED_CHANNEL_NAMES
from formrisk.core.arrays import Floats, section
from formrisk.core.channel_values import SIMULATION_GROUP, ChannelMask
from formrisk.core.messages import Message
from formrisk.intake.tables.name_normalization import fold
from formrisk.models.estimators.hybrid_state import read_state_calibrations
from formrisk.pipeline.stages.simulation_selection import drops_any_reading

_FLOAT32_RELATIVE_TOLERANCE = 1e-6


def check_model_inputs(metadata: BundleMetadata) -> Iterator[AuditFinding]:
    bundle = metadata.bundle
    process_values = _ProcessValues(metadata)
    surface_channels = [
        channel for channel in bundle.index["channels"] if channel["group"] not in ("process", "inputs")
    ]
    group_by_channel = {channel["name"]: channel["group"] for channel in surface_channels}
    post_process_channels = {
        channel["name"] for channel in surface_channels if channel["timing"] == "post_process"
    }
    # Scan deviation is always post-process, regardless of the timing in the index.
    post_process_channels |= {channel.name for channel in ScanDeviationChannel().channels()}
    if is_inspection := metadata.manifest["task"] == "inspection":
        yield NoteFinding(Message("verify.inspection_task"))
    finished_fits = [fit for fit in bundle.fits if fit["state"] == "done"]
    for fit in finished_fits:
        arrays, description = bundle.read_weights(fit["weights"] or "(no weights)")
        inputs, fit_name = description["inputs"], build_fit_name(fit)
        process_inputs = {name for name, _ in inputs["process"]}
        surface_inputs = {*inputs["samples"], *inputs["edges"]}
        if not is_inspection and (
            leaked_channels := (process_inputs & process_values.post_process_channels)
            | (surface_inputs & post_process_channels)
        ):
            yield ErrorFinding(Message("verify.post_process_leakage", fit=fit_name, channels=leaked_channels))
        if unknown_channels := (process_inputs - process_values.names) | (
            surface_inputs - group_by_channel.keys()
        ):
            yield ErrorFinding(Message("verify.unknown_channels", fit=fit_name, channels=unknown_channels))
        for part in ("samples", "edges", "process"):
            if len(arrays[f"scaler/{part}/mean"]) != len(inputs[part]):
                yield ErrorFinding(Message("verify.unnamed_inputs", fit=fit_name, part=part))
                return
        if (cases := metadata.get_fit_cases(fit)) is None:
            continue
        mask_key = metadata.experiments[fit["experiment"]].mask
        mask = ChannelMask(**metadata.manifest["channel_masks"][mask_key])
        # The bundle does not identify heater zones, so any process channel may match "heater" in `keep`.
        extra_groups = () if mask.keep is None else ("heater",)
        masked_channels = {
            name for name in process_inputs if not mask.allows_channel(name, "process", *extra_groups)
        }
        masked_channels |= {
            name for name in surface_inputs if not mask.allows_channel(name, group_by_channel.get(name, ""))
        }
        if surface_inputs & SIMULATED_CHANNEL_NAMES and _removes_simulation(metadata, mask, cases.train):
            known_inputs = compress(inputs["samples"], arrays["scaler/samples/known"])
            masked_channels |= SIMULATED_CHANNEL_NAMES.intersection(known_inputs)
        if read_state_calibrations(section(arrays, "model/")):
            # A calibrated simulation reveals every simulated channel.
            is_removed = _removes_simulation(metadata, mask, cases.train)
            masked_channels |= {
                name
                for name in SIMULATED_CHANNEL_NAMES
                if is_removed or not mask.allows_channel(name, SIMULATION_GROUP)
            }
        if masked_channels:
            yield ErrorFinding(
                Message("verify.masked_channels", fit=fit_name, mask=mask_key, channels=masked_channels)
            )
        mismatched_channels = process_values.find_scaler_mismatches(
            cases.train, inputs["process"], arrays["scaler/process/mean"]
        )
        if mismatched_channels:
            yield ErrorFinding(Message("verify.scaler_mismatch", fit=fit_name, channels=mismatched_channels))
    yield CoverageFinding(Message("audit.covered_weights", count=len(finished_fits)))


def _removes_simulation(metadata: BundleMetadata, mask: ChannelMask, cases: Sequence[str]) -> bool:
    """Return whether `mask` drops an input of every simulation of `cases`."""
    datasets = {metadata.cases[case]["dataset"] for case in cases}
    readings = [names for dataset, names in metadata.simulation_readings.items() if dataset in datasets]
    return bool(readings) and all(drops_any_reading(mask, names) for names in readings)


class _ProcessValues:
    def __init__(self, metadata: BundleMetadata) -> None:
        rows = metadata.bundle.table(file_names.PROCESS_TABLE)
        self.names = {row["channel"] for row in rows}
        declared_post_process = {
            fold(name)
            for dataset in metadata.manifest["datasets"].values()
            if dataset["type"] == "table"
            for name in dataset["post_process"] or ()
        }
        # A channel is post-process if the manifest, the process table or the index marks it so.
        self.post_process_channels = {name for name in self.names if fold(name) in declared_post_process}
        self.post_process_channels |= {row["channel"] for row in rows if row["timing"] == "post_process"}
        self.post_process_channels |= {
            channel["name"]
            for channel in metadata.bundle.index["channels"]
            if (channel["group"], channel["timing"]) == ("process", "post_process")
        }
        # A channel mask can remove a value that was imputed from a masked channel, which changes the mean.
        self._imputed_channels = {row["channel"] for row in rows if row["imputed"] == "true"}
        self._values: dict[str, dict[str, str]] = defaultdict(dict)
        for row in rows:
            if row["value"]:
                self._values[row["channel"]][row["case"]] = row["value"]

    def find_scaler_mismatches(
        self, cases: Sequence[str], columns: Sequence[Sequence[Any]], means: Floats
    ) -> list[str]:
        """Return the numeric channels whose entry in `means` differs from their mean over `cases`."""
        skipped_channels = self._imputed_channels | {
            name for name, category in columns if category is not None
        }
        return [
            name
            for (name, _), mean in zip(columns, means, strict=True)
            if name not in skipped_channels and not _is_matching_mean(mean, self._values.get(name, {}), cases)
        ]


def _is_matching_mean(mean: float, values: Mapping[str, str], cases: Sequence[str]) -> bool:
    training_values = np.array([float(values[case]) for case in cases if case in values])
    return bool(
        len(training_values)
        and abs(training_values.mean() - mean) <= _FLOAT32_RELATIVE_TOLERANCE * np.abs(training_values).max()
    )
