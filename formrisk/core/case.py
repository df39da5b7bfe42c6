"""The record of one production run, as returned by a dataset plugin."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.evidence import Evidence
from formrisk.core.inputs import Inputs
from formrisk.core.messages import Text
from formrisk.core.records import record


@record
class Case:
    """One production run: its CAD file, model inputs and evidence.

    Only the pipeline holds a complete case. To prevent target leakage, channel sets receive `inputs` but not
    `evidence`, which is used to build labels.
    """

    name: str
    cad: Path
    design: str | None = None  # None identifies the design by its geometry
    inputs: Inputs = field(default_factory=Inputs)  # its point fields are in the CAD frame
    evidence: Evidence = field(default_factory=Evidence)
    groups: Mapping[str, str] = field(default_factory=dict)  # columns to split by; dates in ISO 8601
    cad_to_machine: Floats = field(default_factory=lambda: np.eye(4))
    cad_unit: str | None = None  # for mesh files, which store no unit; None means mm
    fixture: Path | None = None  # CAD of the clamps and contacts, in the machine frame
    sources: tuple[Path, ...] = ()  # the files that this record was read from; provenance hashes them
    notes: tuple[Text, ...] = ()  # remarks for the user about how the source files were parsed
