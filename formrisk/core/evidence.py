"""Measurements made after forming. Targets build labels from them, and models never receive them."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from formrisk.core.arrays import Bools, Floats
from formrisk.core.messages import Text
from formrisk.core.records import record
from formrisk.core.settings import Scanner

Status = Literal["OK", "NG"]
Grade = Literal["synthetic", "weak", "reviewed"]


@record
class Evidence:
    """The inspection results of one case, mostly as paths to files that targets read on demand."""

    grade: Grade = "weak"
    status: Status | None = None
    scan: Path | None = None  # the fused scan
    component_scans: Mapping[str, Path] = field(default_factory=dict)  # by sensor, in the fused scan's frame
    scanner: Scanner | None = None  # the declared convention of the scanner's coordinates
    scan_to_cad: Floats | None = None  # (4, 4) a user-supplied rigid pose, applied after `scanner`
    datums: Path | None = None  # a table of points with coordinates in both the scan and the CAD frame
    files: Mapping[str, Path] = field(default_factory=dict)  # "annotations", "field", "faces", ...
    columns: Mapping[str, str] = field(default_factory=dict)  # standard column name to the file's name for it
    face_classes: Mapping[str, str] = field(default_factory=dict)  # CAD face name to class
    encoding: str | None = None  # of the text files that are not UTF-8 or UTF-16; None to detect it


@record
class Registration:
    """The pose of a scan on its design, the validity of that pose, and the scan's coverage and deviation."""

    scan_to_cad: Floats  # (4, 4) rigid with determinant +1, applied after `convention`
    convention: Floats  # (4, 4) the declared unit and axis flip; the identity by default
    training_valid: bool
    reason: Text  # the cause and the remedy if `training_valid` is false; otherwise empty
    seen: Bools  # (N,) grid nodes that the scan observed
    deviation_mm: Floats  # (N,) from the CAD to the scan along the node's normal; 0 where not `seen`
    residuals: Mapping[str, Any]  # plain JSON values: overall, by region and by sensor
    details: Mapping[str, Any] = field(default_factory=dict)  # plain JSON values: counts, method, cause

    def get_observed_deviation_mm(self) -> Floats:
        """Return `deviation_mm` with NaN at the nodes that the scan did not observe."""
        return np.where(self.seen, self.deviation_mm, np.nan).astype(np.float32)
