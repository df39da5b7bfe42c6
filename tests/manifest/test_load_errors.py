import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import Field, field_validator

from formrisk.core.errors import ErrorCollector, InputError
from formrisk.core.messages import Message
from formrisk.core.settings import Settings
from formrisk.manifest.masks import check_masks
from formrisk.manifest.strict_validation import build_settings
from formrisk.manifest.yaml_reader import parse_yaml
from tests.manifest.error_parts import get_location, suggest_name
from tests.support.messages import assert_message

DEFECT_TARGET = "targets: {defect: {type: annotations, frame: cad, radius_mm: 20}}\n"
FIELD_TARGET = "targets: {t: {type: field, column: thickness_mm, max_distance_mm: 5}}\n"
DEVIATION_TARGET = "targets: {t: scan_deviation}\ntask: inspection\n"
INTEGER = [Message("manifest.type_integer")]
BOOLEAN = [Message("manifest.type_boolean")]
MAPPING = [Message("manifest.type_object")]


def test_all_errors_are_reported_together_in_line_order(collect_manifest_errors):
    text = """\
grid: {nodes: 100}
grid: {nodes: 200}
targets: {defect: {type: anotations}}
preprocessing: {mesh: {type: graph, size: 500}}
channel_masks:
  plain: {drop: [procss, Vacuum]}
models:
  gnn:
    type: meshgraphnet
    input: mseh
    masks: [plian]
    widht: 32
metrcs: [ap]
"""
    expected = [
        (4, "manifest.duplicate_key", None),
        (5, "plugins.not_installed", "annotations"),
        (8, "manifest.unknown_channel", "process"),
        (12, "manifest.unknown_reference", "mesh"),
        (13, "manifest.unknown_reference", "plain"),
        (14, "manifest.unknown_parameter", "width"),
        (15, "manifest.unknown_section", "metrics"),
    ]
    for error, (line, code, suggested_name) in zip(collect_manifest_errors(text), expected, strict=True):
        assert get_location(error) == f"manifest.yaml:{line}"
        assert_message(error, code)
        if suggested_name:
            assert_message(error, "text.suggestion", name=suggested_name)


@pytest.mark.parametrize(
    ("text", "code", "parameters"),
    [
        (
            "models: {gnn: {type: meshgraphnet, widht: 3}}",
            "manifest.unknown_parameter",
            {"key": "models.gnn.widht", "owner": "meshgraphnet", "suggestion": suggest_name("width")},
        ),
        (
            "models: {a: {type: mlp, maks: [all]}}",
            "manifest.unknown_parameter",
            {"suggestion": suggest_name("masks")},
        ),
        (
            "splits: {k: {type: kfold, fold: 3}}",
            "manifest.unknown_parameter",
            {"suggestion": suggest_name("folds")},
        ),
        (
            "grid: {nodes: '500'}",
            "manifest.wrong_type",
            {"key": "grid.nodes", "expected": INTEGER, "found": Message("manifest.found_text", text="500")},
        ),
        (
            "grid: {nodes: 500.5}",
            "manifest.wrong_type",
            {"key": "grid.nodes", "expected": INTEGER, "found": "500.5"},
        ),
        ("grid: {nodes: 5}", "manifest.below_minimum", {"key": "grid.nodes", "limit": 50, "found": "5"}),
        (
            "grid: {nodes: 400000}",
            "manifest.above_maximum",
            {"key": "grid.nodes", "limit": 330_000, "found": "400000"},
        ),
        ("grid: 500", "manifest.wrong_type", {"key": "grid", "expected": MAPPING, "found": "500"}),
        ("grid: {every_face: 1}", "manifest.wrong_type", {"expected": BOOLEAN, "found": "1"}),
        (
            "grid: {every_face: yes}",
            "manifest.wrong_type",
            {"expected": BOOLEAN, "found": Message("manifest.found_text", text="yes")},
        ),
        ("name: ''", "manifest.text_too_short", {"key": "name", "limit": 1}),
        ("training: {steps: true}", "manifest.wrong_type", {"expected": INTEGER, "found": "true"}),
        ("training: {learning_rate: .nan}", "manifest.not_finite", {"key": "training.learning_rate"}),
        ("training: {learning_rate: 0}", "manifest.not_greater_than", {"limit": 0, "found": "0"}),
        ("training: {process_dropout: 1}", "manifest.not_less_than", {"limit": 1, "found": "1"}),
        ("training: {seeds: 3}", "manifest.wrong_type", {"expected": [Message("manifest.type_array")]}),
        (
            "training: {seeds: []}",
            "manifest.list_too_short",
            {"key": "training.seeds", "limit": 1, "count": 0},
        ),
        ("training: {seeds: [1, 01]}", "manifest.duplicate_seed", {"key": "training.seeds"}),
        ("training: {losses: bce}", "manifest.invalid_entry_list", {"kind": "losses"}),
        ("training: {losses: [bce, {type: bce, weight: 2}]}", "manifest.duplicate_entry", {"name": "bce"}),
        (
            "training: {augmentation: {mirror: true}}",
            "manifest.invalid_value",
            {"key": "training.augmentation", "reason": Message("settings.unconfirmed_mirror")},
        ),
        (
            "task: inspektion",
            "manifest.invalid_choice",
            {"value": "inspektion", "suggestion": suggest_name("inspection")},
        ),
        (
            "regions: {a: {min: [0, 0], max: [1, 1, 1]}}",
            "manifest.incomplete_list",
            {"key": "regions.a.min", "count": 2},
        ),
        (
            "regions: {a: {min: [0, 0, 0, 0], max: [1, 1, 1]}}",
            "manifest.list_too_long",
            {"key": "regions.a.min", "limit": 3, "count": 4},
        ),
        (
            "regions: {a: {min: [0, 2, 0], max: [1, 1, 1]}}",
            "manifest.invalid_value",
            {"key": "regions.a", "reason": Message("settings.inverted_region")},
        ),
        ("regions: {a: {min: [0, 0, 0]}}", "manifest.missing_key", {"key": "regions.a.max"}),
        ("robustness: {remesh: [9]}", "settings.invalid_remesh_factor", {"limit": 8}),
        (
            "robustness: {remesh: [0.0001]}",
            "settings.invalid_remesh_size",
            {"sampling": "mesh-1500", "size": 0},
        ),
        (
            "models: [mlp]",
            "manifest.wrong_type",
            {"key": "models", "expected": MAPPING, "found": Message("manifest.found_list")},
        ),
        ("models: {a: 3}", "manifest.invalid_entry", {"key": "models.a", "found": "3"}),
        (
            "models: {mlp: {width: 3}}",
            "manifest.invalid_plugin_type",
            {"key": "models.mlp.type", "kind": "models", "found": Message("manifest.found_null")},
        ),
        (
            "models: {a: {type: 'formrisk.models.networks.mlp:MLP'}}",
            "plugins.not_installed",
            {"kind": "models"},
        ),
        ("models: {a: {type: mlp, masks: []}}", "manifest.empty_masks", {"key": "models.a.masks"}),
        (
            "models: {a: {type: mlp, masks: [all, all]}}",
            "manifest.duplicate_reference",
            {"key": "models.a.masks"},
        ),
        (
            "models: {a: {type: meshgraphnet, input: []}}",
            "manifest.empty_input",
            {"model": "meshgraphnet", "kinds": ["graph"]},
        ),
        (
            "models: {a: {type: meshgraphnet, preset: papr}}",
            "manifest.unknown_preset",
            {"suggestion": suggest_name("paper")},
        ),
        (
            "preprocessing: {p: image}\nmodels: {a: meshgraphnet}",
            "manifest.no_compatible_input",
            {"key": "models.a"},
        ),
        ("preprocessing: {p: {type: graph, size: []}}", "manifest.invalid_sweep_length", {"count": 0}),
        (
            "preprocessing: {p: {type: graph, size: [500, 0500]}}",
            "manifest.duplicate_sweep_value",
            {"value": "0500"},
        ),
        (
            "preprocessing: {p: {type: graph, size: [500, big]}}",
            "manifest.wrong_type",
            {"key": "preprocessing.p.size.1", "expected": INTEGER},
        ),
        (
            f"preprocessing: {{p: {{type: graph, size: {list(range(100, 1101))}}}}}",
            "manifest.invalid_sweep_length",
            {"count": 1001, "limit": 1000},
        ),
        (
            "channel_masks: {a: {keep: [shape], drop: [heater]}}",
            "manifest.invalid_value",
            {"key": "channel_masks.a", "reason": Message("settings.keep_and_drop")},
        ),
        (
            "channel_masks: {all: {drop: [heater]}}",
            "manifest.reserved_mask_name",
            {"key": "channel_masks.all"},
        ),
        (
            "channel_masks: {b: {}}\nmodels: {a: {type: mlp, masks: b}, a-b: mlp}",
            "manifest.duplicate_name",
            {"name": "a-b"},
        ),
        ("channels: {again: position}", "manifest.duplicate_channel", {"other_key": "channels.position"}),
        (
            "channels: {d: {type: field, column: silhouette}}\npreprocessing: {p: image}",
            "manifest.duplicate_channel",
            {"channel": "silhouette"},
        ),
        ("metrics: [iou, iou]", "manifest.duplicate_nameable_entry", {"name": "iou"}),
        ("metrics: [{type: iou, name: []}]", "manifest.invalid_entry_name", {"key": "metrics.0.name"}),
        ("targets: {a.b: scan_deviation}", "manifest.reserved_target_name", {"key": "targets.a.b"}),
        ("targets: {a_mask: scan_deviation}", "manifest.reserved_target_name", {"key": "targets.a_mask"}),
        ("targets: {xyz: scan_deviation}", "manifest.reserved_target_name", {"key": "targets.xyz"}),
        (
            DEFECT_TARGET + "models: {m: mlp}\ntraining: {losses: [huber]}",
            "manifest.missing_loss",
            {"kind": "binary", "target": "defect"},
        ),
        (
            DEFECT_TARGET + "models: {m: mlp}\ntraining: {losses: [{type: bce, weight: 0}]}",
            "manifest.missing_loss",
            {"kind": "binary"},
        ),
        (
            DEFECT_TARGET + "training: {output_weights: {defcet.seed: 2}}",
            "manifest.unknown_weighted_output",
            {"suggestion": suggest_name("defect")},
        ),
        (
            "channels: {d: scan_deviation}",
            "manifest.post_process_input",
            {"key": "channels.d", "channels": ["scan_deviation"]},
        ),
        (
            "channels: {d: {type: field, column: sag, timing: post_process}}",
            "manifest.post_process_input",
            {"channels": ["sag"]},
        ),
        (DEVIATION_TARGET + "channels: {d: scan_deviation}", "manifest.target_leakage", {"target": "t"}),
        (
            DEVIATION_TARGET + "channels: {d: {type: field, column: Scan deviation (mm)}}",
            "manifest.target_leakage",
            {"target": "t"},
        ),
        (
            DEVIATION_TARGET + "channels: {thickness: {type: thickness, column: scan_deviation_mm}}",
            "manifest.target_leakage",
            {"target": "t"},
        ),
        (
            FIELD_TARGET + "task: inspection\nchannels: {d: {type: field, column: Thickness (mm)}}",
            "manifest.target_leakage",
            {"target": "t"},
        ),
    ],
    ids=lambda value: value[-36:] if isinstance(value, str) else "",
)
def test_one_invalid_value_produces_exactly_one_error(collect_manifest_errors, text, code, parameters):
    (error,) = collect_manifest_errors(text)
    assert_message(error, code, **parameters)


def test_an_error_in_the_shared_training_section_is_reported_once(collect_manifest_errors):
    (error,) = collect_manifest_errors("training: {step: 3}\nmodels: {a: mlp, b: mlp}")
    assert get_location(error) == "manifest.yaml:3"
    assert_message(error, "manifest.unknown_parameter", key="training.step")


def test_an_incompatible_input_names_both_sample_kinds(collect_manifest_errors):
    (error,) = collect_manifest_errors(
        "preprocessing: {p: image}\nmodels: {a: {type: meshgraphnet, input: p}}"
    )
    assert get_location(error) == "manifest.yaml:4"
    assert_message(
        error,
        "manifest.incompatible_input",
        key="models.a.input",
        model="meshgraphnet",
        kinds=["graph"],
        input="p",
        representation="image",
        kind="raster2d",
    )


def test_missing_required_keys_and_unknown_nested_keys_are_reported(collect_manifest_errors):
    version_error, datasets_error = collect_manifest_errors("name: a", header="")
    assert_message(version_error, "manifest.missing_key", key="version")
    assert_message(datasets_error, "manifest.no_datasets", key="datasets")
    assert_message(
        collect_manifest_errors("", "version=2")[0],
        "manifest.wrong_literal",
        key="version",
        expected="1",
        found="2",
    )
    assert_message(
        collect_manifest_errors("", "version=true")[0], "manifest.wrong_type", key="version", expected=INTEGER
    )
    (spelling_error,) = collect_manifest_errors("", "datasets.plant={type: table, pth: a.csv}")
    assert_message(spelling_error, "manifest.unknown_parameter", suggestion=suggest_name("path"))
    (nested_error,) = collect_manifest_errors("", "datasets.plant.scanners.a={source: manual, flipp: x}")
    assert_message(
        nested_error,
        "manifest.unknown_parameter",
        owner="datasets.plant.scanners.a",
        suggestion=suggest_name("flip"),
    )


class ThirdPartySettings(Settings):
    width: int = Field(4, multiple_of=4)
    tag: str = Field("a", pattern="^[a-z]+$")
    angle: float = 0

    @field_validator("angle")
    @classmethod
    def _check_angle(cls, angle):
        if angle > 90:
            raise ValueError("Input should be acute")
        return angle


@pytest.mark.parametrize(
    ("text", "code", "parameters"),
    [
        ("width: 6", "manifest.not_multiple", {"key": "width", "factor": 4, "found": "6"}),
        (
            "tag: A1",
            "manifest.constraint_violated",
            {"key": "tag", "found": Message("manifest.found_text", text="A1")},
        ),
        ("angle: 100", "manifest.invalid_value", {"key": "angle", "reason": "Input should be acute"}),
    ],
)
def test_third_party_constraints_and_plain_text_validators_are_reported(text, code, parameters):
    errors = ErrorCollector()
    assert (
        build_settings(ThirdPartySettings, parse_yaml(text, str, errors).assign_keys(), errors, "plugin")
        is None
    )
    (error,) = errors.build_error().messages
    assert_message(error, code, **parameters)


def test_a_post_process_column_used_as_input_and_target_is_leakage(
    load_manifest_plan, collect_manifest_errors
):
    text = FIELD_TARGET + "task: inspection\nmodels: {}"
    assert load_manifest_plan(text).targets
    (error,) = collect_manifest_errors(text, "datasets.plant.post_process=[Thickness (mm)]")
    assert_message(error, "manifest.target_leakage", key="channels.thickness", target="t")


def test_a_sweep_that_exceeds_max_fits_is_rejected(collect_manifest_errors):
    sweep_values = list(range(100, 200))
    (error,) = collect_manifest_errors(
        f"targets: {{d: {{type: annotations, frame: cad, radius_mm: {sweep_values}}}}}\n"
        f"preprocessing: {{mesh: {{type: graph, size: {sweep_values}}}}}\n"
        f"models: {{gnn: meshgraphnet}}\ntraining: {{seeds: {sweep_values}}}"
    )
    assert_message(error, "manifest.too_many_fits", count=1_000_000, limit=100_000)


@pytest.mark.parametrize(
    ("name", "code", "parameters"),
    [
        ("broken", "plugins.import_failed", {"distribution": "acme"}),
        ("reserved_field", "plugins.reserved_field", {"field": "masks"}),
        ("unsupported_type", "plugins.unsupported_field_type", {}),
    ],
)
def test_a_broken_plugin_affects_only_manifests_that_name_it(
    third_party_plugins, load_manifest_plan, collect_manifest_errors, name, code, parameters
):
    assert load_manifest_plan("models: {a: wide}").experiments
    (error,) = collect_manifest_errors(f"models: {{a: {name}}}")
    assert_message(error, code, name=name, **parameters)


def test_masks_are_validated_against_process_channel_names(load_manifest_plan):
    text = """\
preprocessing: {p: image}
channel_masks:
  a: {drop: [heater, silhouette, wall_thickness, Vacuum, Weight]}
  b:
    keep:
      - Vacum
      - Weight
"""
    with pytest.raises(InputError) as caught:
        check_masks(load_manifest_plan(text), ["Vacuum"], post_process=["Weight"])
    spelling_error, post_process_error = caught.value.args
    assert (get_location(spelling_error), get_location(post_process_error)) == (
        "manifest.yaml:8",
        "manifest.yaml:9",
    )
    key = "channel_masks.b.keep"
    assert_message(
        spelling_error, "manifest.unknown_channel", key=key, name="Vacum", suggestion=suggest_name("Vacuum")
    )
    assert_message(post_process_error, "manifest.post_process_channel_kept", key=key, name="Weight")
    check_masks(
        load_manifest_plan(text, "task=inspection", "channel_masks.b.keep.0=Vacuum"), ["Vacuum"], ["Weight"]
    )


FULL_MANIFEST = """\
version: 1
name: n
task: prediction
datasets: {a: {type: table, path: c.csv, draw_direction: [0, 0, 1], scanners: {s: {source: x, unit: m}}}}
grid: {nodes: 100}
regions: {r: {min: [0, 0, 0], max: [1, 1, 1]}}
channels: {f: {type: field, column: sag}}
targets: {d: {type: annotations, frame: cad, radius_mm: [5, 10]}}
preprocessing: {mesh: {type: graph, size: [100, 200]}}
channel_masks: {m: {drop: [heater]}}
models: {g: {type: meshgraphnet, input: mesh, masks: [m], preset: paper, training: {steps: 1}}}
training: {seeds: [1], output_weights: {d: 1}, losses: [{type: bce, weight: 1}]}
splits: {s: {type: kfold, folds: 2}}
metrics: [ap, {type: iou, name: overlap}]
"""
KEYS = [
    node.key
    for node in parse_yaml(FULL_MANIFEST, str, ErrorCollector()).assign_keys().iter_nodes()
    if node.key
]
VALUES = ["null", "0", "-1.5", "true", "x", "''", "[]", "{}", "[[x]]", "[null]", "{type: []}", "{x: {y: 1}}"]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(KEYS), st.sampled_from(VALUES))
def test_any_override_produces_a_plan_or_errors_with_source_locations(load_manifest_plan, key, value):
    try:
        plan = load_manifest_plan(FULL_MANIFEST, f"{key}={value}", header="")
    except InputError as error:
        assert error.args
        assert all(get_location(message).startswith(("--set", "manifest.yaml:")) for message in error.args)
        assert str(error)
    else:
        assert plan.datasets
