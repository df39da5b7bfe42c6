"""Writes the data that `verify` needs to rebuild the labels, and `reproduce` to locate the raw files."""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from formrisk.bundle import file_names
from formrisk.bundle.annotation_table import ANNOTATION_COLUMNS, build_annotation_rows
from formrisk.bundle.bundle_writer import BundleWriter, encode_npz
from formrisk.bundle.documents import Index
from formrisk.bundle.surfaces import encode_surface
from formrisk.core.arrays import Array
from formrisk.core.evidence import Evidence
from formrisk.core.records import record
from formrisk.execution.cache.store import Cache, CacheKey
from formrisk.execution.runner import JobRunner
from formrisk.pipeline.export.plugin_sources import write_plugin_sources
from formrisk.pipeline.export.provenance import build_input_records
from formrisk.pipeline.portable_paths import get_input_locations_path
from formrisk.pipeline.stages.study import Study
from formrisk.targets.annotations import Annotations


@record
class SurfaceFileJob:
    """Encodes a design's surface file. It is cached because compression takes 10% of a repeated run."""

    design: CacheKey
    affinity: str

    def run(self, cache: Cache) -> Array:
        return np.frombuffer(encode_npz(encode_surface(cache[self.design].design)), np.uint8)


def write_audit_data(writer: BundleWriter, study: Study, index: Index, runner: JobRunner) -> None:
    targets = [variant.target for variant in study.plan.targets if isinstance(variant.target, Annotations)]
    rows: list[dict[str, Any]] = []
    evidence_metadata = {}
    annotated_designs = set()
    for case, entry in study.entries.items():
        evidence = entry.case.evidence
        case_rows = list(build_annotation_rows(evidence, targets))
        rows += [{"case": case} | row for row in case_rows]
        evidence_metadata[case] = _build_evidence_metadata(evidence, targets if case_rows else [])
        if case_rows and targets:
            annotated_designs.add(entry.design)
        if cached := study.registrations.get(case):
            observed = {"seen": cached.registration.seen, "deviation_mm": cached.registration.deviation_mm}
            writer.write_arrays(file_names.get_observed_file(index.cases[case]), observed)
    writer.write_table(file_names.ANNOTATIONS_TABLE, rows, ANNOTATION_COLUMNS)
    writer.write_json(file_names.EVIDENCE_FILE, study.rewrite_paths(evidence_metadata))
    jobs = {name: SurfaceFileJob(study.designs[name].key, name) for name in sorted(annotated_designs)}
    for name, key in runner.run_required_jobs("Packing surfaces", jobs, str).items():
        writer.write_bytes(file_names.get_surface_file(index.designs[name]), runner.cache[key].tobytes())
    write_plugin_sources(writer, study.plan.origins)
    _record_input_locations(study, runner.cache)


def _build_evidence_metadata(evidence: Evidence, targets: list[Annotations]) -> dict[str, Any]:
    cameras = next(
        (target.read_defects(evidence).calibrations for target in targets if target.frame == "pixel"), {}
    )
    return {
        "scanner": evidence.scanner.model_dump() if evidence.scanner else None,
        "scan_to_cad": None if evidence.scan_to_cad is None else evidence.scan_to_cad.tolist(),
        "calibrations": {sensor: camera.model_dump() for sensor, camera in cameras.items()},
    }


def _record_input_locations(study: Study, cache: Cache) -> None:
    """Record the absolute input paths in the cache for `reproduce`, because a bundle contains none."""
    path = get_input_locations_path(cache.directory, build_input_records(study))
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps([str(file.absolute()) for file in study.files]), encoding="utf-8")
