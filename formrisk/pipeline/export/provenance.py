"""Builds provenance.json: the inputs, code, platform, folds and fits of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from formrisk.bundle.bundle_writer import get_compression_versions
from formrisk.bundle.documents import FORMAT_VERSION, FitRecord, Provenance
from formrisk.core.messages import Message
from formrisk.execution.environment import get_library_versions, get_top_level_package
from formrisk.execution.runner import JobRunner
from formrisk.pipeline.stages.study import Study

TUNING_NOTE = Message("execution.no_tuning")


def build_portable_manifest(study: Study) -> dict[str, Any]:
    """Return the resolved manifest, with its absolute paths rewrite_value by `PathRewriter`."""

    def rewrite_value(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: rewrite_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [rewrite_value(item) for item in value]
        path = Path(value.replace("\\", "/")) if isinstance(value, str) else Path()
        return study.rewrite_paths.rewrite_path(path) if path.is_absolute() and len(path.parts) > 2 else value

    return dict(rewrite_value(study.plan.resolved))


def build_input_records(study: Study) -> list[dict[str, str]]:
    inputs = sorted(
        {(study.rewrite_paths.rewrite_path(path), sha256) for path, sha256 in study.files.items()}
    )
    return [{"path": path, "sha256": sha256} for path, sha256 in inputs]


def build_provenance(study: Study, fits: Sequence[FitRecord], runner: JobRunner) -> Provenance:
    plan = study.plan
    libraries = get_library_versions({"formrisk", *(origin.distribution for origin in plan.origins)})
    return Provenance.model_validate(
        {
            "format_version": FORMAT_VERSION,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "formrisk_version": libraries["formrisk"],
            "task": plan.task,
            "manifest": build_portable_manifest(study),
            "manifest_file": study.rewrite_paths.rewrite_path(plan.path),
            "inputs": build_input_records(study),
            "plugins": [
                {
                    "kind": origin.kind,
                    "name": origin.name,
                    "distribution": origin.distribution,
                    "version": origin.version,
                }
                | {
                    "source_sha256": runner.hasher.get_package(
                        get_top_level_package(origin.module)
                    ).source_sha256
                }
                for origin in plan.origins
            ],
            "libraries": libraries,
            "platform": runner.get_platform_metadata() | get_compression_versions(),
            "seeds": sorted({seed for experiment in plan.experiments for seed in experiment.training.seeds}),
            "tuning": TUNING_NOTE,
            "folds": [
                {"split": split, "fold": fold.name, "train": fold.train, "test": fold.test}
                for split, split_folds in study.folds.items()
                for fold in split_folds
            ],
            "fits": [fit for fit in fits if fit.split],
            "final_fits": [fit for fit in fits if not fit.split],
            "exclusions": [
                {
                    "case": case,
                    "status": study.entries[case].status,
                    "target": name,
                    "reason": study.rewrite_paths(reason),
                }
                for name, target in study.targets.items()
                for case, reason in target.exclusion_reasons.items()
            ],
            "timings": [asdict(timing) for timing in runner.timings],
        }
    )
