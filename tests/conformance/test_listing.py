import json
from importlib.metadata import version

import pytest

from formrisk.conformance import list_plugins
from formrisk.core import registry
from formrisk.core.errors import build_suggestion
from formrisk.core.messages import Message
from formrisk.core.samples import SAMPLE_KINDS
from formrisk.manifest.load import load_plan
from tests.support.messages import assert_message, expect_error

VALID_SOURCE = '''
from typing import ClassVar
from formrisk.api import Representation

class Custom(Representation):
    """Test plugin."""
    kind: ClassVar = "raster3d"
    depth: int = 7

    def sample(self, design): ...
'''


def load_plan_with_preprocessing(directory, preprocessing):
    (path := directory / "manifest.yaml").write_text(
        f"version: 1\ndatasets: {{plant: {{type: demo}}}}\npreprocessing: {{a: {preprocessing}}}\n"
    )
    return load_plan(path)


def find_representations(name):
    return [plugin for plugin in list_plugins("representation") if plugin.name == name]


def test_third_party_plugin_is_listed_and_in_the_schema(install_plugin, run_cli, tmp_path):
    (install_plugin("acme", "representations", custom="acme_valid:Custom") / "acme_valid.py").write_text(
        VALID_SOURCE
    )
    status, output = run_cli("plugins", "list", "--json")
    listings = {(listing["kind"], listing["name"]): listing for listing in json.loads(output)}
    custom_listing = listings["representations", "custom"]
    assert (status, custom_listing["distribution"], custom_listing["version"], custom_listing["summary"]) == (
        0,
        "acme",
        "1.2",
        "Test plugin.",
    )
    assert (custom_listing["parameters"]["depth"]["default"], custom_listing["required"]) == (7, ["size"])
    assert "unet3d" in custom_listing["works_with"] and "unet2d" not in custom_listing["works_with"]
    assert "custom" in listings["models", "unet3d"]["works_with"]
    assert "mae" in listings["targets", "field"]["works_with"]

    row = next(line for line in run_cli("plugins", "list")[1].splitlines() if line.startswith("custom "))
    assert all(text in row for text in ("acme", "1.2", "size (required)", "depth=7", "raster3d", "unet3d"))
    assert "depth" in json.loads(run_cli("schema")[1])["$defs"]["representations.custom"]["properties"]
    assert (
        load_plan_with_preprocessing(tmp_path, "{type: custom, size: 3}").samplings[0].representation.depth
        == 7
    )


@pytest.mark.parametrize(
    ("source", "code", "parameters"),
    [
        ("import absent_library", "plugins.import_failed", {"reason": "No module named 'absent_library'"}),
        ("def Custom(:", "plugins.import_failed", {"error_type": "SyntaxError"}),
        ("raise SystemExit('needs a licence')", "plugins.import_failed", {"reason": "needs a licence"}),
        ("class Custom: ...", "plugins.wrong_base_class", {"base_class": "Representation"}),
        (VALID_SOURCE.replace("def sample", "def other"), "plugins.missing_methods", {"methods": ["sample"]}),
        (
            VALID_SOURCE.replace("kind: ClassVar", "other: ClassVar"),
            "plugins.missing_class_variables",
            {"variables": ["kind"]},
        ),
    ],
    ids=["import", "syntax", "exit", "class", "method", "variable"],
)
def test_broken_plugin_affects_only_manifests_that_use_it(
    install_plugin, run_cli, tmp_path, source, code, parameters
):
    module = f"acme_{tmp_path.name}"
    (install_plugin("acme", "representations", custom=f"{module}:Custom") / f"{module}.py").write_text(source)
    reason = assert_message(find_representations("custom")[0].error, code, distribution="acme", **parameters)
    assert not find_representations("graph")[0].error
    status, output = run_cli("plugins", "list")
    assert status == 0 and "BROKEN" in output and str(reason) in output and "voxel" in output
    assert "representations.graph" in json.loads(run_cli("schema")[1])["$defs"]
    assert load_plan_with_preprocessing(tmp_path, "{type: graph}").samplings
    with expect_error("manifest.invalid_value", reason=reason) as caught:
        load_plan_with_preprocessing(tmp_path, "{type: custom}")
    assert_message(caught.value, "text.prefixed", prefix="manifest.yaml:3")
    status, output = run_cli("plugins", "check", "custom")
    assert status == 1 and str(reason) in output


def test_reports_invalid_sample_kind(install_plugin):
    site_packages = install_plugin("acme", "representations", custom="acme_kind:Custom")
    (site_packages / "acme_kind.py").write_text(VALID_SOURCE.replace("raster3d", "voxels"))
    assert_message(
        find_representations("custom")[0].error, "plugins.invalid_kind", kind="'voxels'", choices=SAMPLE_KINDS
    )


def test_duplicate_name_error_lists_both_distributions(install_plugin, run_cli, tmp_path):
    install_plugin("acme", "representations", voxel="formrisk.representations.graph:Graph")
    assert {plugin.distribution for plugin in find_representations("voxel") if plugin.error} == {
        "acme",
        "formrisk",
    }
    distributions = ["acme 1.2", f"formrisk {version('formrisk')}"]
    conflict = Message(
        "plugins.name_conflict", name="voxel", kind="representations", distributions=distributions
    )
    assert str(conflict) in run_cli("plugins", "list")[1]
    with expect_error("manifest.invalid_value", reason=conflict):
        load_plan_with_preprocessing(tmp_path, "{type: voxel}")
    assert load_plan_with_preprocessing(tmp_path, "{type: graph}").samplings


@pytest.mark.parametrize("path", ["acme_sentinel:Custom", "acme_sentinel.Custom", "acme_sentinel"])
def test_rejects_import_path_as_plugin_type(install_plugin, tmp_path, path):
    site_packages = install_plugin("acme", "representations")
    (site_packages / "acme_sentinel.py").write_text(f"open(__file__ + '.ran', 'w').close()\n{VALID_SOURCE}")
    with expect_error("plugins.not_installed", name=path, kind="representations"):
        load_plan_with_preprocessing(tmp_path, f"{{type: '{path}', size: 3}}")
    assert not (site_packages / "acme_sentinel.py.ran").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["list", "--kind", "modle"],
            Message(
                "plugins.unknown_kind", kind="modle", suggestion=Message("text.suggestion", name="model")
            ),
        ),
        (
            ["check", "grpah"],
            Message(
                "plugins.unknown_plugin", name="grpah", suggestion=Message("text.suggestion", name="graph")
            ),
        ),
        (
            ["check", "graph", "--kind", "losses"],
            Message(
                "plugins.not_installed",
                name="graph",
                kind="losses",
                suggestion=build_suggestion("graph", registry.get_plugin_names("losses")),
            ),
        ),
    ],
)
def test_unknown_name_or_kind_exits_with_input_error(run_cli, arguments, message):
    status, output = run_cli("plugins", *arguments)
    assert status == 2 and str(message) in output
