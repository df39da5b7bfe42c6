import subprocess
import sys

import pytest

from formrisk.core import registry
from formrisk.core.records import digest
from formrisk.manifest.dump import dump_yaml

SWEEPS = """\
targets:
  defect: {type: annotations, frame: cad, radius_mm: [2.5, 10]}
  warp: {type: scan_deviation}
preprocessing:
  mesh: {type: graph, size: [1500, 750]}
  cloud: {type: points, size: 750}
channel_masks:
  geometry: {drop: [process]}
models:
  prior: {type: constant}
  gnn: {type: meshgraphnet, masks: [all, geometry], training: {steps: 7, losses: [dice, huber]}}
  local: {type: mlp, input: [cloud, mesh]}
  sheet: {type: mlp, masks: geometry}
training: {steps: 9, seeds: [3, 4], losses: [{type: focal, weight: 2}, huber]}
splits: {three: {type: kfold, folds: 3}}
metrics: [ap, iou, {type: iou, name: strict, cutoff: 0.9}]
"""


def get_names(items):
    return [item.name for item in items]


def test_sweeps_expand_into_named_experiments(load_manifest_plan):
    plan = load_manifest_plan(SWEEPS)
    assert get_names(plan.targets) == ["defect-r2p5", "defect-r10", "warp"]
    assert get_names(plan.samplings) == ["mesh-1500", "mesh-750", "cloud-750"]
    stems = [
        *("prior", "gnn-1500-all", "gnn-1500-geometry", "gnn-750-all", "gnn-750-geometry"),
        *("local-cloud-750-all", "local-mesh-1500-all", "local-mesh-750-all", "sheet-geometry"),
    ]
    assert get_names(plan.experiments) == [stem + radius for stem in stems for radius in ("-r2p5", "-r10")]
    experiment = next(
        experiment for experiment in plan.experiments if experiment.name == "gnn-750-geometry-r10"
    )
    assert (experiment.sampling.representation.size, experiment.mask.drop) == (750, ("process",))
    assert (get_names(experiment.targets), experiment.targets[0].target.radius_mm) == (
        ["defect-r10", "warp"],
        10,
    )
    assert list(plan.metrics) == ["ap", "iou", "strict"]
    assert plan.metrics["strict"].cutoff == 0.9


def test_a_models_training_overrides_key_by_key(load_manifest_plan):
    actual = {
        experiment.model_key: (
            experiment.training.steps,
            experiment.training.seeds,
            [(type(loss).__name__, loss.weight) for loss in experiment.losses],
        )
        for experiment in load_manifest_plan(SWEEPS).experiments
    }
    assert actual["gnn"] == (7, (3, 4), [("DiceLoss", 1), ("HuberLoss", 1)])
    assert actual["local"] == (9, (3, 4), [("FocalLoss", 2), ("HuberLoss", 1)])


def test_a_minimal_manifest_has_a_default_graph_and_no_experiments(load_manifest_plan):
    plan = load_manifest_plan()
    assert (plan.targets, plan.experiments, plan.metrics, plan.task) == ((), (), {}, "prediction")
    assert (get_names(plan.samplings), list(plan.masks), len(plan.channels)) == (["mesh-1500"], ["all"], 10)
    assert [(type(split).__name__, split.by) for split in plan.splits.values()] == [("LeaveOneOut", "design")]
    assert load_manifest_plan("targets:\nmodels:\ngrid:\nsplits:\nmetrics:").resolved == plan.resolved


def test_a_target_enables_default_models_and_metrics(load_manifest_plan):
    text = "targets: {defect: {type: annotations, frame: cad}}\n"
    plan = load_manifest_plan(text)
    assert get_names(plan.targets) == ["defect-r5", "defect-r10", "defect-r20"]
    assert get_names(plan.experiments)[::3] == [
        *("constant-r5", "default-3000-all-r5", "geometry_only-3000-r5", "process_only-3000-r5")
    ]
    assert [experiment.mask_key for experiment in plan.experiments[::3]] == [
        "all",
        "all",
        "geometry_only",
        "process_only",
    ]
    assert (list(plan.metrics)[:3], plan.grid.every_face) == (["ap", "bce", "iou"], False)
    plan_without_models = load_manifest_plan(text + "models: {}")
    assert (plan_without_models.experiments, list(plan_without_models.masks)) == ((), ["all"])


def test_default_models_use_the_declared_grid_preprocessing_and_masks(load_manifest_plan):
    text = "targets: {warp: scan_deviation}\n"
    assert get_names(load_manifest_plan(text + "grid: {nodes: 400}").samplings) == ["mesh-400"]
    assert get_names(
        load_manifest_plan(text + "preprocessing: {view: {type: image, size: 32}}").samplings
    ) == ["view-32"]
    plan = load_manifest_plan(text + "channel_masks: {geometry_only: {keep: [shape]}}")
    assert [experiment.mask.keep for experiment in plan.experiments] == [None, None, ("shape",), ("process",)]


def test_a_per_face_target_puts_a_node_on_every_face(load_manifest_plan):
    plan = load_manifest_plan("targets: {feature: faces, warp: scan_deviation}")
    assert plan.grid.every_face
    assert list(plan.metrics) == ["mae", "rmse", "p95_error", "hotspot_error", "face_accuracy"]


def test_every_built_in_model_has_a_compatible_default_input(load_manifest_plan):
    built_in_names = [
        name
        for name in registry.get_plugin_names("models")
        if registry.get_plugin_origins("models", name)[0].distribution == "formrisk"
        and name != "simulation"  # it needs a `forming` block
    ]
    plan = load_manifest_plan(dump_yaml({"models": {name: name for name in built_in_names}}))
    assert [experiment.model_key for experiment in plan.experiments] == built_in_names
    for experiment in plan.experiments:
        assert (
            experiment.sampling.representation.kind in experiment.model.kinds
            if experiment.model.needs_input
            else experiment.sampling is None
        )


def test_inspection_allows_measured_inputs_and_a_key_replaces_a_standard_set(load_manifest_plan):
    plan = load_manifest_plan(
        "task: inspection\nchannels: {seen: scan_deviation, thickness: {type: thickness, column: t}}"
    )
    assert (len(plan.channels), list(plan.channels)[-1]) == (11, "seen")
    assert plan.channels["thickness"].column == "t"


def test_a_third_party_model_supports_presets_sweeps_and_origins(third_party_plugins, load_manifest_plan):
    plan = load_manifest_plan(
        "preprocessing: {p: {type: points, size: 100}}\n"
        "models: {a: {type: wide, preset: large, width: [4, 6]}}"
    )
    actual = [
        (experiment.name, experiment.model.width, experiment.model.depth) for experiment in plan.experiments
    ]
    assert actual == [("a-w4-100-all", 4, 9), ("a-w6-100-all", 6, 9)]
    assert [
        (origin.name, origin.distribution, origin.version)
        for origin in plan.origins
        if origin.kind == "models"
    ] == [("wide", "acme", "2.0")]


@pytest.mark.parametrize(
    "text",
    [
        "",
        SWEEPS,
        "targets: {a: faces, b: {type: annotations, frame: cad}}\nname: '1e3'",
        "models: {a: {type: unet2d, preset: paper}}\nregions: {08: {min: [0, 0, 0], max: [1, 1, 1]}}",
    ],
    ids=["minimal", "sweeps", "defaults", "preset"],
)
def test_the_resolved_manifest_gives_the_same_plan(load_manifest_plan, tmp_path, text):
    def digest_plan_fields(plan):
        plan_fields = {
            key: value
            for key, value in vars(plan).items()
            if key not in ("path", "base_directory", "source_locations")
        }
        return {key: digest(value) for key, value in plan_fields.items()}

    plan = load_manifest_plan(text)
    dumped = dump_yaml(plan.resolved)
    assert digest_plan_fields(load_manifest_plan(dumped, header="")) == digest_plan_fields(plan)
    assert tmp_path.name not in dumped
    assert plan.resolved["datasets"]["plant"]["evidence"] == "weak"


def test_only_the_plugins_in_use_are_imported(load_manifest_plan):
    script = "import sys, formrisk.manifest.load as m; m.load_plan(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, str(load_manifest_plan().path)]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "formrisk.representations.graph" in imported
    assert not imported & {"jax", "OCP", "formrisk.representations.voxel", "formrisk.demo"}
