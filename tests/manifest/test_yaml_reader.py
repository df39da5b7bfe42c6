import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from formrisk.core.errors import MAX_REPORTED_ERRORS, ErrorCollector
from formrisk.core.messages import Message
from formrisk.manifest.dump import dump_yaml
from formrisk.manifest.load import load_plan
from formrisk.manifest.yaml_reader import parse_yaml
from tests.manifest.error_parts import get_location, suggest_name
from tests.support.messages import assert_message, expect_error


def to_plain_data(node):
    if isinstance(node.value, dict):
        return {key: to_plain_data(child) for key, child in node.value.items()}
    return [to_plain_data(child) for child in node.value] if isinstance(node.value, list) else node.value


def parse_to_plain_data(text):
    errors = ErrorCollector()
    node = parse_yaml(text, str, errors)
    errors.raise_errors()
    return to_plain_data(node)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("no", "no"),
        ("On", "On"),
        ("16:00", "16:00"),
        ("[01, 07, 08, 010]", [1, 7, 8, 10]),
        ("2026-09-14", "2026-09-14"),
        ("0o17", 15),
        ("0x1F", 31),
        ("1_000", "1_000"),
        ("-.inf", float("-inf")),
        ("TRUE", True),
        ("~", None),
        ("'5'", "5"),
        ("!!str 5", "5"),
        ("{007: a, 1.10: b, null: c}", {"007": "a", "1.10": "b", "null": "c"}),
    ],
)
def test_scalars_follow_yaml_1_2(text, value):
    assert repr(parse_to_plain_data(f"key: {text}")["key"]) == repr(value)


def test_dump_yaml_does_not_modify_global_pyyaml_resolvers():
    dump_yaml({"a": "1e-3"})
    assert yaml.safe_load("[no, 010, 1e-3]") == [False, 8, "1e-3"]
    assert yaml.safe_dump(["1e-3"]) == "- 1e-3\n"


def test_names_that_resemble_numbers_or_dates_keep_their_source_text(load_manifest_plan):
    plan = load_manifest_plan(
        "name: 1.10\n"
        "training: {seeds: [01, 07, 08, 010], learning_rate: 1e-3, steps: 1e3, smoothness: 1}\n"
        "splits: {2026: {type: holdout, by: case, test: [2026-09-14, 007, 1e3, 16:00, no, true]}}"
    )
    assert plan.name == "1.10"
    assert plan.splits["2026"].test == ("2026-09-14", "007", "1e3", "16:00", "no", "true")
    expected = {"seeds": [1, 7, 8, 10], "learning_rate": 0.001, "steps": 1000, "smoothness": 1.0}
    assert expected.items() <= plan.resolved["training"].items()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp949"])
def test_loading_supports_windows_encodings_and_paths_from_any_working_directory(
    tmp_path, monkeypatch, encoding
):
    (tmp_path / "plant" / "tables").mkdir(parents=True)
    (tmp_path / "plant" / "tables" / "part.step").write_text("a part")
    (tmp_path / "plant" / "tables" / "cases.csv").write_text("case,cad\n2026-09-14,part.step\n")
    text = "version: 1\r\nname: 성형 라인\r\ndatasets:\r\n  a: {type: table, path: tables\\cases.csv}\r\n"
    (tmp_path / "plant" / "m.yaml").write_bytes(text.encode(encoding))
    monkeypatch.chdir(tmp_path)
    plan = load_plan("plant/m.yaml")
    monkeypatch.chdir(tmp_path / "plant" / "tables")
    (case,) = plan.datasets["a"].cases(plan.path.parent, tmp_path)
    assert (plan.name, case.name, case.cad.read_text()) == ("성형 라인", "2026-09-14", "a part")
    assert plan.get_source_location("datasets.a.path") == "m.yaml:4"


def test_no_break_spaces_and_decomposed_unicode_are_normalized(load_manifest_plan):
    assert (
        load_manifest_plan("name:\xa0cafe\u0301").name
        == load_manifest_plan("", "name=cafe\u0301").name
        == "caf\xe9"
    )


def test_aliases_and_merges_share_values():
    text = "a: &a {x: 1, y: 2}\nb: &b {x: 3, z: 4}\nc: {<<: [*a, *b], y: 5}\nd: *a"
    assert parse_to_plain_data(text) == yaml.safe_load(text)


EXPONENTIAL_ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(15)
)


@pytest.mark.parametrize(
    ("text", "line", "code", "parameters"),
    [
        (
            "name: a\nname: b",
            4,
            "manifest.duplicate_key",
            {"key": "name", "first_location": "manifest.yaml:3"},
        ),
        (EXPONENTIAL_ALIASES, 8, "manifest.too_many_values", {"limit": 50_000}),
        ("grid: &g [*g]", 3, "manifest.undefined_anchor", {"anchor": "g"}),
        ("grid: " + "[" * 5000, 3, "manifest.nesting_too_deep", {"limit": 20}),
        (
            f"a: &a {'[' * 15}{']' * 15}\nb: {'[' * 15}*a{']' * 15}",
            4,
            "manifest.nesting_too_deep",
            {"limit": 20},
        ),
        (
            "name: !!python/name:os.getcwd x",
            3,
            "manifest.unsupported_tag",
            {"tag": "!!python/name:os.getcwd"},
        ),
        ("```", 3, "manifest.hint_code_fence", {}),
        ("grid:\n\tnodes: 100", 4, "manifest.hint_tab", {}),
        ("grid: {nodes: 100\nname: a", 4, "manifest.invalid_yaml_in_context", {"line": 3}),
        ("name: a: b", 3, "manifest.invalid_yaml", {"hint": Message("manifest.hint_colon")}),
        ('name: "C:\\Users\\plant"', 3, "manifest.hint_backslash", {}),
        (
            'name: "data\\tables\\new.csv"',
            3,
            "manifest.control_character",
            {"hint": Message("manifest.hint_backslash")},
        ),
        ("name: a\x00", 3, "manifest.invalid_character", {"code_point": 0}),
        ("---\nname: a", 4, "manifest.multiple_documents", {}),
        ("grid: {[a]: 1}", 3, "manifest.invalid_key", {"found": Message("manifest.found_list")}),
        ("grid: {<<: 3}", 3, "manifest.invalid_merge", {"found": "3"}),
        (
            "grid: {nodes: " + "9" * 5000 + "}",
            3,
            "manifest.wrong_type",
            {"key": "grid.nodes", "expected": [Message("manifest.type_integer")]},
        ),
    ],
    ids=lambda value: value[:24].encode("unicode_escape").decode() if isinstance(value, str) else "",
)
def test_invalid_or_oversized_yaml_is_rejected(collect_manifest_errors, text, line, code, parameters):
    (error,) = collect_manifest_errors(text)
    assert get_location(error) == f"manifest.yaml:{line}"
    assert_message(error, code, **parameters)


def test_the_file_size_is_limited(collect_manifest_errors):
    assert_message(collect_manifest_errors("#" * 1_000_001), "manifest.file_too_large", limit=1_000_000)


def test_only_the_first_errors_of_the_file_are_reported(collect_manifest_errors):
    *errors, summary = collect_manifest_errors("".join(f"key{index}: 1\n" for index in range(500)))
    assert list(map(get_location, errors)) == [
        f"manifest.yaml:{3 + index}" for index in range(MAX_REPORTED_ERRORS)
    ]
    assert summary == Message("text.omitted_errors", count=500 - MAX_REPORTED_ERRORS)


def test_a_path_that_is_not_a_manifest_is_rejected(tmp_path, collect_manifest_errors):
    assert_message(
        collect_manifest_errors("# later", header=""),
        "manifest.not_a_mapping",
        found=Message("manifest.found_null"),
    )
    assert_message(
        collect_manifest_errors("case,cad", header=""),
        "manifest.not_a_mapping",
        found=Message("manifest.found_text", text="case,cad"),
    )
    with expect_error("manifest.path_is_directory", path=tmp_path):
        load_plan(tmp_path)
    with expect_error("manifest.unreadable_file", path=tmp_path / "absent.yaml"):
        load_plan(tmp_path / "absent.yaml")


def test_overrides_set_add_and_remove(load_manifest_plan):
    text = "models:\n  a: &a {type: mlp, width: 8}\n  b: *a\n  c: constant\nmetrics: [ap, iou]"
    overrides = ("models.a.width=16", "models.c=null", "training.seeds=[1, 2]", "metrics.1=bce", "name=a=b")
    plan = load_manifest_plan(text, *overrides)
    assert [
        (experiment.name, experiment.model.width, experiment.training.seeds)
        for experiment in plan.experiments
    ] == [
        ("a", 16, (1, 2)),
        ("b", 8, (1, 2)),
    ]
    assert (list(plan.metrics), plan.name) == (["ap", "bce"], "a=b")


@pytest.mark.parametrize(
    ("override", "code", "parameters"),
    [
        (
            "training.step=3",
            "manifest.unknown_parameter",
            {"key": "training.step", "owner": "training", "suggestion": suggest_name("steps")},
        ),
        (
            "grid.nodes=many",
            "manifest.wrong_type",
            {"key": "grid.nodes", "expected": [Message("manifest.type_integer")]},
        ),
        ("grid.nodes", "manifest.invalid_override", {"override": "grid.nodes"}),
        ("grid..nodes=1", "manifest.invalid_override", {"override": "grid..nodes=1"}),
        (
            "version.minor=1",
            "manifest.override_inside_scalar",
            {"key": "version.minor", "parent": "version", "found": "1"},
        ),
        (
            "datasets.plnt=null",
            "manifest.unknown_override_key",
            {"key": "datasets.plnt", "suggestion": suggest_name("plant")},
        ),
        ("training.seeds=[1", "manifest.invalid_override_value", {"key": "training.seeds"}),
        ("training.seeds=[1", "manifest.invalid_yaml_in_context", {"hint": Message("manifest.hint_syntax")}),
    ],
)
def test_an_invalid_override_is_reported_at_the_set_option(
    collect_manifest_errors, override, code, parameters
):
    (error,) = collect_manifest_errors("", override)
    assert get_location(error) == "--set"
    assert_message(error, code, **parameters)


AMBIGUOUS_STRINGS = st.sampled_from(
    ["1e3", "08", "no", "null", "16:00", "2026-09-14", "0o7", "<<", "a\x85b", "{zone}"]
)
TEXT = st.text(st.characters(exclude_characters="."), max_size=12) | AMBIGUOUS_STRINGS
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT.filter(str.strip), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=200)
@given(DATA)
def test_dump_round_trips_in_yaml_1_1_and_1_2(value):
    text = dump_yaml({"key": value})
    assert repr(parse_to_plain_data(text)) == repr(yaml.safe_load(text)) == repr({"key": value})
