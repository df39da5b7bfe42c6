"""Measures the simulation's estimate of a blank heater zone, by hiding each recorded zone in turn.

python -m benchmarks.blank_zones MANIFEST...
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from formrisk.core.inputs import HeaterLayer, Inputs
from formrisk.intake.process.heaters import interpolate_missing_zones
from formrisk.manifest.load import load_plan
from formrisk.pipeline.stages.case_loading import read_case_entries
from formrisk.simulation.heater_banks import resolve_heater_banks


def iter_errors(inputs: Inputs) -> Iterator[tuple[float, float]]:
    """Yield the error of each hidden zone with its own layer only, and with both layers."""
    for layer_index, (name, layer) in enumerate(inputs.heaters.items()):
        for zone, channel in enumerate(layer.zone_channels):
            if channel not in inputs.process or not inputs.process[channel].observed:
                continue
            process = {
                key: replace(reading, value=None, imputed=False)
                if key in layer.zone_channels and (key == channel or reading.imputed)
                else reading
                for key, reading in inputs.process.items()
            }
            process |= interpolate_missing_zones(process, layer.zone_channels, "")
            own = resolve_heater_banks(Inputs(process, {name: layer}), None).banks[0]
            both = resolve_heater_banks(Inputs(process, inputs.heaters), None).banks[layer_index]
            expected = float(inputs.process[channel].value or 0)
            yield own.settings[zone] - expected, both.settings[zone] - expected


def remove_footprints(inputs: Inputs) -> Inputs:
    heaters = {name: HeaterLayer(layer.zone_channels) for name, layer in inputs.heaters.items()}
    return replace(inputs, heaters=heaters)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifests", type=Path, nargs="+")
    print("| Manifest | Footprints | Zones | RMSE, own layer | RMSE, both layers |\n|---|---|---|---|---|")
    for manifest in parser.parse_args().manifests:
        with tempfile.TemporaryDirectory() as directory:
            runs = [entry.case.inputs for entry in read_case_entries(load_plan(manifest), Path(directory))]
        for label, variant in (("yes", runs), ("no", list(map(remove_footprints, runs)))):
            errors = np.array([pair for inputs in variant for pair in iter_errors(inputs)])
            own, both = np.sqrt(np.mean(errors**2, axis=0))
            print(f"| {manifest} | {label} | {len(errors)} | {own:.1f} | {both:.1f} |")


if __name__ == "__main__":
    main()
