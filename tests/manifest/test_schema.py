import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from formrisk.manifest.load import load_plan
from formrisk.manifest.schema import build_manifest_schema
from tests.manifest.manifest_text import MANIFEST_HEADER

ROOT = Path(__file__).resolve().parents[2]
SHIPPED_MANIFESTS = [
    ROOT / "formrisk" / "demo" / "manifest.yaml",
    *sorted((ROOT / "manifests").glob("*.yaml")),
]


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(build_manifest_schema())


def load_and_validate(validator, path):
    validator.validate(yaml.safe_load(path.read_text(encoding="utf-8")))
    plan = load_plan(path)
    validator.validate(plan.resolved)
    return plan


def test_the_shipped_schema_is_current():
    shipped_schema = json.loads((ROOT / "schemas" / "manifest.schema.json").read_text(encoding="utf-8"))
    Draft202012Validator.check_schema(shipped_schema)
    assert shipped_schema == build_manifest_schema(distributions=("formrisk",)), (
        "Regenerate the file with `formrisk schema`."
    )


@pytest.mark.parametrize("path", SHIPPED_MANIFESTS, ids=lambda path: path.name)
def test_shipped_manifests_load_and_match_the_schema(validator, path):
    assert load_and_validate(validator, path).samplings


@pytest.mark.parametrize("page", ["manifest.md", "demo.md"])
def test_the_documented_example_loads(load_manifest_plan, page):
    example = (ROOT / "docs" / page).read_text(encoding="utf-8").split("```yaml")[1].split("```")[0]
    assert load_manifest_plan(example, header="").experiments


@pytest.mark.parametrize(("directory", "experiment_count"), [("plant", 5), ("deep-drawing", 2)])
def test_external_manifests_load_and_match_the_schema(validator, shared_data, directory, experiment_count):
    assert (
        len(load_and_validate(validator, shared_data / directory / "manifest.yaml").experiments)
        == experiment_count
    )


@pytest.mark.parametrize(
    ("valid_text", "invalid_text"),
    [
        ("models: {a: {type: mlp, width: 3}}", "models: {a: {type: mlp, widht: 3}}"),
        ("models: {a: mlp}", "models: {a: mpl}"),
        ("models: {a: {type: fno, preset: paper}}", "models: {a: {type: fno, preset: papr}}"),
        ("preprocessing: {a: {type: uv, size: [8]}}", "preprocessing: {a: {type: uv, size: ['8']}}"),
        ("training: {losses: [{type: focal, weight: 2}]}", "training: {losses: [{type: focal, wait: 2}]}"),
        ("splits: {a: {type: kfold, folds: 3}}", "splits: {a: {type: kfold, count: 3}}"),
        ("splits: {a: {type: holdout, test: [7]}}", "splits: {a: {test: [7]}}"),
        ("channel_masks: {a: {drop: [shape]}}", "channel_masks: {a: {dorp: [shape]}}"),
        ("metrics: [{type: iou, name: a}]", "metrcs: [iou]"),
        ("grid:", "grid: {nodes: 3}"),
    ],
)
def test_the_schema_and_the_loader_agree(
    validator, load_manifest_plan, collect_manifest_errors, valid_text, invalid_text
):
    assert validator.is_valid(yaml.safe_load(MANIFEST_HEADER + valid_text))
    assert load_manifest_plan(valid_text)
    assert not validator.is_valid(yaml.safe_load(MANIFEST_HEADER + invalid_text))
    assert collect_manifest_errors(invalid_text)


def test_schema_includes_valid_plugins_and_omits_invalid_ones(third_party_plugins):
    definitions = build_manifest_schema()["$defs"]
    assert "gated" in definitions["models.wide"]["properties"]
    assert not {"models.broken", "models.reserved_field", "models.unsupported_type"} & set(definitions)
    assert "models.wide" not in build_manifest_schema(distributions=("formrisk",))["$defs"]
