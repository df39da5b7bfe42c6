"""Builds the sections for auditing: registration residuals, channel timing, hashes and versions."""

from collections.abc import Iterator, Mapping
from typing import Any

from formrisk.bundle.bundle_reader import Bundle
from formrisk.evaluation.grouping import group_rows
from formrisk.report.sections.readiness_sections import Readiness
from formrisk.report.sections.section import Section, format_number


def build_channel_section(bundle: Bundle) -> Section:
    rows = [
        [
            channel["name"],
            channel["unit"],
            channel["group"],
            channel["timing"],
            "yes" if channel["reaches_models"] else "never",
        ]
        for channel in bundle.index["channels"]
    ]
    return Section("Channels", ("channel", "unit", "group", "timing", "allowed as model input"), rows)


def build_provenance_sections(bundle: Bundle) -> Iterator[Section]:
    provenance = bundle.read_provenance()
    properties = {
        "created": provenance["created"],
        "formrisk": provenance["formrisk_version"],
        "bundle format": str(provenance["format_version"]),
        "task": provenance["task"],
        "seeds": ", ".join(map(str, provenance["seeds"])),
    }
    yield Section("This run", ("property", "value"), list((properties | provenance["platform"]).items()))
    yield Section(
        "Stages",
        ("stage", "jobs", "cached", "seconds"),
        [
            [timing["stage"], *(format_number(timing[key]) for key in ("jobs", "cached", "seconds"))]
            for timing in provenance["timings"]
        ],
    )
    packages = group_rows(provenance["plugins"], "distribution", "version", "source_sha256")
    yield Section("Code", ("package", "version", "SHA-256 of source code"), list(packages))
    rows = [
        [kind, ", ".join(plugin["name"] for plugin in plugins), package]
        for (kind, package), plugins in group_rows(provenance["plugins"], "kind", "distribution").items()
    ]
    yield Section("Plugins", ("kind", "names", "package"), rows)
    rows = [[file["path"], file["sha256"]] for file in provenance["inputs"]]
    yield Section("Input files", ("file", "SHA-256"), rows)
    yield Section("Libraries", ("library", "version"), list(provenance["libraries"].items()))


def build_residual_section(readiness: Readiness) -> Section:
    residual_groups = [
        (case["case"], part, statistics)
        for case in readiness["cases"]
        if case["registration"]
        for part, statistics in _iter_statistic_groups(case["registration"]["residuals"], "")
    ]
    keys = list(dict.fromkeys(key for _, _, statistics in residual_groups for key in statistics))
    rows = [
        [case, part or "whole scan", *(format_number(statistics.get(key)) for key in keys)]
        for case, part, statistics in residual_groups
    ]
    return Section("Registration residuals", ("case", "part", *(key.replace("_", " ") for key in keys)), rows)


def _iter_statistic_groups(residuals: Mapping[str, Any], name: str) -> Iterator[tuple[str, dict[str, float]]]:
    if statistics := {key: value for key, value in residuals.items() if isinstance(value, int | float)}:
        yield name, statistics
    for key, value in residuals.items():
        if isinstance(value, Mapping):
            yield from _iter_statistic_groups(value, f"{name} {key}".strip())
