from dataclasses import replace
from pathlib import Path

from formrisk.manifest.path_resolution import resolve_plugin_paths
from formrisk.representations.graph import Graph


class GraphWithTables(Graph):
    tables: tuple[Path, ...]


def test_plugin_paths_resolve_against_the_manifest_directory_and_are_listed_in_files(
    load_manifest_plan, tmp_path
):
    (tmp_path / "a.csv").touch()
    plan = load_manifest_plan("targets: {defect: annotations}\nmodels: {m: meshgraphnet}")
    sampling = replace(plan.samplings[0], representation=GraphWithTables(size=100, tables=("a.csv",)))
    experiments = tuple(replace(experiment, sampling=sampling) for experiment in plan.experiments)
    resolved_plan = resolve_plugin_paths(replace(plan, samplings=(sampling,), experiments=experiments))
    assert resolved_plan.samplings[0].representation.tables == resolved_plan.files == (tmp_path / "a.csv",)
    assert all(experiment.sampling is resolved_plan.samplings[0] for experiment in resolved_plan.experiments)
    assert resolved_plan.targets is plan.targets
