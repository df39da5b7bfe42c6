"""Reads datum points: point correspondences between a scan and the CAD model."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.errors import ErrorCollector, InputError
from formrisk.core.messages import Message
from formrisk.core.records import record
from formrisk.intake.tables.table_reader import read_table

SCAN_XYZ_COLUMNS, CAD_XYZ_COLUMNS = ("scan_x", "scan_y", "scan_z"), ("cad_x", "cad_y", "cad_z")


@record
class Datums:
    scan: Floats  # (k, 3) in the scanner's coordinate frame
    cad: Floats  # (k, 3) mm


def read_datums(path: Path, columns: Mapping[str, str] | None = None, unit: str = "mm") -> Datums:
    """Read at least three non-collinear point pairs.

    Scan coordinates that specify a unit are converted to `unit`, the scanner's length unit.
    """
    table = read_table(path, [SCAN_XYZ_COLUMNS + CAD_XYZ_COLUMNS], columns or {})
    errors = ErrorCollector()
    pairs = []
    for row in table.rows:
        with errors:
            pairs.append(
                [
                    table.parse_required_numbers(row, SCAN_XYZ_COLUMNS, unit),
                    table.parse_required_numbers(row, CAD_XYZ_COLUMNS, "mm"),
                ]
            )
    errors.raise_errors()
    if len(pairs) < 3:
        raise InputError(Message("labels.too_few_datums", location=path, point_count=len(pairs)))
    scan, cad = np.array(pairs).swapaxes(0, 1)
    for axis_columns, points in ((SCAN_XYZ_COLUMNS, scan), (CAD_XYZ_COLUMNS, cad)):
        singular_values = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
        if singular_values[1] <= 1e-3 * singular_values[0]:
            raise InputError(Message("labels.collinear_datums", location=path, columns=axis_columns))
    return Datums(scan, cad)
