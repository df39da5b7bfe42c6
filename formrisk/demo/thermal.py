"""Two small simulated datasets of physical fields, for testing the residuals."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from formrisk.demo.simulated_dataset import SimulatedFieldDataset


class Oven(SimulatedFieldDataset):
    """Simulated temperature histories of bent steel blanks between radiant heaters, with a cooled clamp."""

    table_settings: ClassVar[Mapping[str, Any]] = {
        "heaters": {"upper": "Upper {zone}", "lower": "Lower {zone}", "zones": 6, "footprints": "heaters.csv"}
    }

    def write_files(self, directory: Path) -> None:
        # Imported here so that validating a manifest does not import the solver.
        from formrisk.demo.thermal_files import write_oven

        write_oven(directory, self)


class Domes(SimulatedFieldDataset):
    """Simulated displacements of clamped plastic domes with a hot spot, inflated against a tool."""

    def write_files(self, directory: Path) -> None:
        from formrisk.demo.membrane_files import write_domes

        write_domes(directory, self)
