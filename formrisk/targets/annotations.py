"""The `annotations` target: binary labels from defect points, ellipses, polygons or nodes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from formrisk.core.arrays import Bools, Floats, unit_vectors
from formrisk.core.errors import InputError, Unusable
from formrisk.core.evidence import Evidence, Registration
from formrisk.core.labels import Label, Labels, Marks, Output, OutputKind
from formrisk.core.messages import Message, Text
from formrisk.core.output_names import SEED_SUFFIX
from formrisk.core.plugin_contracts import Sweep, Target
from formrisk.core.records import digest, record
from formrisk.core.surface import Design
from formrisk.geometry.geodesic import nearest_covered
from formrisk.geometry.neighbourhoods import sample_region
from formrisk.geometry.sheet import compute_affected_area
from formrisk.geometry.skins import compute_part_size_mm, get_skin
from formrisk.geometry.topology import dots
from formrisk.geometry.transfer import node_of
from formrisk.intake.labels.defect_lists import Annotation, read_annotations
from formrisk.intake.tables.text_decoding import use_encoding
from formrisk.registration import build_convention_matrix
from formrisk.targets.camera_calibration import CameraCalibration, build_cameras, read_calibrations
from formrisk.targets.defect_marks import (
    DefectMark,
    build_marks_from_nodes,
    build_marks_from_pixels,
    build_marks_from_points,
)
from formrisk.targets.defect_regions import DefectRegion, compute_defect_region

DEFAULT_MAX_SNAP_FRACTION = 0.01  # of the part's size


@record
class DefectList:
    """A case's parsed defect files. The bundle stores them so that the labels can be rebuilt."""

    rows: Sequence[Annotation]  # including those that a reviewer rejected
    calibrations: Mapping[str, CameraCalibration]  # by sensor name; empty unless `frame` is "pixel"


class Annotations(Target):
    """Binary labels from a defect list, or all negative for an OK status, on scanned or marked nodes."""

    kind: ClassVar[OutputKind] = "binary"
    uses_scan: ClassVar[bool] = True
    sweep: ClassVar[Sweep | None] = Sweep("radius_mm", "r", (5, 10, 20))

    frame: Literal["scan", "cad", "pixel"] = Field(
        "scan", description="The coordinate frame of the defect list."
    )
    radius_mm: PositiveFloat = Field(
        10, description="The geodesic radius that is labelled around a point with no measured size."
    )
    max_snap_mm: PositiveFloat | None = Field(
        None, description="The maximum distance of a point from the surface. Default: 1% of the part's size."
    )
    invalid: Literal["exclude", "skip"] = Field(
        "exclude",
        description="How to handle a point beyond `max_snap_mm`: exclude its case, or skip the point.",
    )
    min_nodes: NonNegativeFloat = Field(
        0.25, description="The minimum defect area, as a multiple of the mean node area."
    )
    seed: bool = Field(True, description="Add the output `seed`: one node at the centre of each defect.")
    by_type: bool = Field(True, description="Add an output for each defect type.")

    def build(self, design: Design, evidence: Evidence, registration: Registration | None) -> Labels:
        return self.build_labels(design, evidence, registration, self.read_defects(evidence))

    def get_length_unit(self, evidence: Evidence) -> str:
        """Return the length unit of the case's defect list."""
        return evidence.scanner.unit if evidence.scanner and self.frame == "scan" else "mm"

    def read_defects(self, evidence: Evidence) -> DefectList:
        path = evidence.files.get("annotations")
        calibration_path, unit = evidence.files.get("calibration"), self.get_length_unit(evidence)
        with use_encoding(evidence.encoding):
            rows = read_annotations(path, evidence.columns, unit, include_rejected=True) if path else ()
            if calibration_path and rows and self.frame == "pixel":
                return DefectList(rows, read_calibrations(calibration_path))
        return DefectList(rows, {})

    def build_labels(
        self,
        design: Design,
        evidence: Evidence,
        registration: Registration | None,
        defects: DefectList,
        *,
        format_1: bool = False,
    ) -> Labels:
        """Build the labels from already parsed `defects`, without reading any file.

        `format_1` is for verifying a bundle of that format, whose labels omit the marked nodes in scan gaps.
        """
        rejected_locations = [row.place for row in defects.rows if row.rejected]
        rows = [row for row in defects.rows if not row.rejected]
        _check_status(evidence, rows, rejected_locations)
        defects = replace(defects, rows=rows)
        scan_mask = registration.seen if registration else np.ones(len(design.grid), bool)
        scanner_to_cad = _compute_scanner_to_cad(evidence, registration)
        marks = self._build_marks(design, evidence, registration, defects, scanner_to_cad) if rows else []
        measurement_axes = (
            unit_vectors(scanner_to_cad[:3, :3].T)
            if scanner_to_cad is not None and self.frame == "scan"
            else np.eye(3)
        )

        warpage_mm = np.abs(registration.deviation_mm) if registration else np.zeros(len(design.grid))
        if marks and registration and scan_mask.any() and not format_1:
            warpage_mm = warpage_mm[nearest_covered(design.grid, scan_mask)]  # A gap has no measurement.
        errors = [self._validate_mark(design, warpage_mm, mark) for mark in marks]
        if any(errors) and (self.invalid == "exclude" or all(errors)):
            raise Unusable(
                Message(
                    "targets.invalid_annotations",
                    invalid_count=sum(map(bool, errors)),
                    annotation_count=len(marks),
                    first_error=next(filter(None, errors)),
                    frame=self.frame,
                )
            )
        scanned_side = _find_scanned_side(design, registration if marks else None)
        regions = {
            mark: compute_defect_region(design, mark, self.radius_mm, measurement_axes, scanned_side)
            for mark, error in zip(marks, errors, strict=True)
            if not error
        }
        self._check_resolution(design, regions)

        # A tear or a fold leaves a gap in the scan, so a mark is evidence without the scan.
        mask = scan_mask.copy()
        if not format_1:
            for region in regions.values():
                mask[region.nodes] = True
        values = {suffix: np.zeros(len(mask), bool) for suffix in ["", SEED_SUFFIX][: 1 + self.seed]}
        for mark, region in regions.items():
            scored_nodes = region.nodes[mask[region.nodes]]
            values[""][scored_nodes] = True
            if self.seed:
                values[SEED_SUFFIX][scored_nodes[:1]] = True
            if self.by_type and mark.type:
                values.setdefault(build_type_suffix(mark.type), np.zeros(len(mask), bool))[scored_nodes] = (
                    True
                )
        if format_1 and marks and not values[""].any():
            raise Unusable(Message("targets.annotations_not_scanned"))

        # A defect without a type could be of any type, so the per-type outputs of its case are masked.
        all_have_types = all(mark.type for mark in marks)
        has_dilated_points = any(mark.shape == "point" for mark in regions)
        by_suffix = {
            suffix: _build_binary_label(positive_mask, mask & (all_have_types or suffix in ("", SEED_SUFFIX)))
            for suffix, positive_mask in values.items()
        }
        by_suffix[""] = replace(
            by_suffix[""],
            marks=self._list_mark_points(design, regions),
            deviation_mm=registration.get_observed_deviation_mm() if registration else None,
        )
        return Labels(
            by_suffix,
            source=self._describe_source(list(regions)),
            grade="weak" if has_dilated_points and evidence.grade == "reviewed" else evidence.grade,
            details={
                "mask": Message("targets.mask_scanned_or_marked")
                if registration
                else Message("targets.mask_whole_part"),
                "dilated": has_dilated_points,
                "typed": all_have_types,
                "area_mm2": round(float(compute_affected_area(design.grid, values[""]).sum()), 1),
                "unscanned_nodes": int((mask & ~scan_mask).sum()),
                "notes": (Message("targets.rejected_annotations", locations=rejected_locations),)
                if rejected_locations
                else (),
                "annotations": tuple(
                    _build_annotation_entry(design, mark, error, regions.get(mark), scan_mask)
                    for mark, error in zip(marks, errors, strict=True)
                ),
            },
        )

    def align(self, cases: Sequence[Labels]) -> Sequence[Labels]:
        """Add the per-type outputs that each case lacks, as negative labels.

        The added labels are fully masked for a case that has a defect without a type.
        """
        suffixes = sorted({suffix for case in cases for suffix in case.by_suffix})
        has_dilated_points = any(case.details["dilated"] for case in cases)
        aligned_cases = []
        for case in cases:
            mask = case.by_suffix[""].mask
            negative_label = _build_binary_label(np.zeros_like(mask), mask & case.details["typed"])
            grade = "weak" if has_dilated_points and case.grade == "reviewed" else case.grade
            aligned_cases.append(
                replace(
                    case,
                    by_suffix={suffix: case.by_suffix.get(suffix, negative_label) for suffix in suffixes},
                    grade=grade,
                )
            )
        return aligned_cases

    def _build_marks(
        self,
        design: Design,
        evidence: Evidence,
        registration: Registration | None,
        defects: DefectList,
        scanner_to_cad: Floats | None,
    ) -> list[DefectMark]:
        path, rows = evidence.files["annotations"], defects.rows
        marks = build_marks_from_nodes(
            [row for row in rows if row.xyz is None and row.pixel is None], path, design
        )
        rows = [row for row in rows if row.xyz is not None or row.pixel is not None]
        if not rows:
            return marks
        if self.frame == "pixel":
            if "calibration" not in evidence.files:
                raise InputError(Message("targets.missing_calibration", path=path))
            cameras = build_cameras(defects.calibrations, evidence.files["calibration"], scanner_to_cad)
            return marks + build_marks_from_pixels(rows, path, design, cameras)
        pose = scanner_to_cad if self.frame == "scan" else np.eye(4)
        if pose is None:
            raise Unusable(Message("targets.scan_frame_without_scan"))
        skin = get_skin(design, registration.details.get("skin", "") if registration else "")
        return marks + build_marks_from_points(rows, path, design.surface, skin, pose)

    def _list_mark_points(self, design: Design, regions: Mapping[DefectMark, DefectRegion]) -> Marks:
        nodes: list[int] = []
        suffixes: list[str] = []
        for mark, region in regions.items():
            points = region.nodes[:1] if mark.shape == "point" else sample_region(design.grid, region.nodes)
            nodes += points.tolist()
            suffixes += [build_type_suffix(mark.type) if mark.type and self.by_type else ""] * len(points)
        is_dilated = any(mark.shape == "point" for mark in regions)
        return Marks(np.array(nodes, int), tuple(suffixes), self.radius_mm if is_dilated else 0.0)

    def _validate_mark(self, design: Design, warpage_mm: Floats, mark: DefectMark) -> Text:
        """Return why `mark` is invalid, or an empty string. `warpage_mm` (N,) is the scan's deviation."""
        if np.isinf(mark.snap_distance_mm).any():
            return Message("targets.pixel_outside_part", location=mark.source_location)
        limit_mm = self.max_snap_mm or DEFAULT_MAX_SNAP_FRACTION * compute_part_size_mm(design.grid)
        # A valid point on a warped region is far from the CAD, so subtract the measured deviation.
        nodes, sheet = node_of(design, mark.locations), design.grid.sheet
        allowance_mm = warpage_mm[nodes]
        if sheet:  # The point can be on the other skin.
            offset = design.grid.xyz[nodes] - design.grid.xyz[sheet.opposite_nodes[nodes, 0]]
            allowance_mm = allowance_mm + np.abs(dots(offset, design.grid.normal[nodes])) * mark.is_inside
        if (mark.snap_distance_mm - allowance_mm > limit_mm).any():
            return Message(
                "targets.point_too_far",
                location=mark.source_location,
                distance_mm=mark.snap_distance_mm.max(),
                limit_mm=limit_mm,
            )
        return ""

    def _check_resolution(self, design: Design, regions: dict[DefectMark, DefectRegion]) -> None:
        geometric_marks = [mark for mark in regions if mark.nodes is None]
        if not geometric_marks:
            return
        grid = design.grid
        mark = min(geometric_marks, key=lambda mark: regions[mark].area_mm2)
        area_mm2 = max(regions[mark].area_mm2, 1e-3)
        if area_mm2 < self.min_nodes * grid.area.mean():
            required_node_count = 100 * math.ceil(self.min_nodes * grid.area.sum() / area_mm2 / 100)
            remedy = (
                Message("targets.increase_nodes_or_radius", node_count=required_node_count)
                if mark.shape == "point"
                else Message("targets.increase_nodes", node_count=required_node_count)
            )
            raise InputError(
                Message(
                    "targets.defect_too_small",
                    location=mark.source_location,
                    area_mm2=area_mm2,
                    node_area_mm2=grid.area.mean(),
                    remedy=remedy,
                )
            )

    def _describe_source(self, marks: Sequence[DefectMark]) -> Message:
        sources_by_shape = {
            "point": Message("targets.source_points", radius_mm=self.radius_mm),
            "measured": Message("targets.source_ellipses"),
            "polygon": Message("targets.source_polygons"),
            "nodes": Message("targets.source_nodes"),
        }
        shapes = {mark.shape for mark in marks}
        sources = [source for shape, source in sources_by_shape.items() if shape in shapes]
        if len(sources) > 1:
            return Message("targets.source_combined", sources=sources)
        return sources[0] if sources else Message("targets.source_ok_status")


def build_type_suffix(defect_type: str) -> str:
    """Return the output suffix for `defect_type`. An unsafe or reserved name gets a hash appended."""
    sanitized_name = re.sub(r"\W+", "_", defect_type)[:40].strip("_")
    if (
        sanitized_name == defect_type
        and defect_type not in (SEED_SUFFIX, "mask")
        and not defect_type.endswith("_mask")
    ):
        return defect_type
    return f"{sanitized_name or 'type'}-{digest(defect_type)[:6]}"


def _check_status(evidence: Evidence, rows: Sequence[Annotation], rejected_locations: Sequence[str]) -> None:
    if evidence.status == "OK" and rows:
        raise Unusable(Message("targets.ok_with_defect", location=rows[0].place))
    if evidence.status == "NG" and not rows and rejected_locations:
        raise Unusable(Message("targets.ng_with_rejected_annotations", location=rejected_locations[0]))
    if evidence.status == "NG" and not rows:
        raise Unusable(Message("targets.ng_without_annotations"))
    if evidence.status is None and not rows:
        raise Unusable(Message("targets.missing_status"))


def _find_scanned_side(design: Design, registration: Registration | None) -> Bools:
    """Return the mask (N,) of the scanned skin including its gaps, or else of the scanned nodes."""
    if registration is None:
        return np.zeros(len(design.grid), bool)
    skin_name = registration.details.get("skin", "")
    return get_skin(design, skin_name).node_mask if skin_name else registration.seen


def _compute_scanner_to_cad(evidence: Evidence, registration: Registration | None) -> Floats | None:
    if registration:
        return registration.scan_to_cad @ registration.convention
    if evidence.scan_to_cad is None:
        return None
    return evidence.scan_to_cad @ build_convention_matrix(evidence.scanner)


def _build_binary_label(positive_mask: Bools, mask: Bools) -> Label:
    return Label(Output("binary"), (positive_mask & mask).astype(np.float32), mask)


def _build_annotation_entry(
    design: Design, mark: DefectMark, error: Text, region: DefectRegion | None, scan_mask: Bools
) -> dict[str, Any]:
    snap_distance_mm = float(mark.snap_distance_mm.max())
    return {
        "place": mark.source_location,
        "type": mark.type,
        "shape": mark.shape,
        "valid": not error,
        "reason": error,
        "snap_mm": round(snap_distance_mm, 3) if math.isfinite(snap_distance_mm) else None,
        "node": int(region.nodes[0]) if region else None,
        "xyz_mm": design.surface.positions(mark.locations).mean(axis=0, dtype=float).round(2).tolist()
        if region
        else None,
        "nodes": len(region.nodes) if region else 0,
        "scanned_nodes": int(scan_mask[region.nodes].sum()) if region else 0,
    }
