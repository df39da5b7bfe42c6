import re
import runpy
import tomllib
from pathlib import Path

import pytest

from formrisk.conformance import create_plugin_package
from formrisk.core import registry
from formrisk.core.messages import Message
from formrisk.manifest.load import load_plan
from tests.support.bundles import run_and_verify
from tests.support.messages import expect_error


@pytest.fixture
def scaffold_plugin(install_plugin, run_cli, monkeypatch, tmp_path):
    """Return a function that generates a package and registers the entry points in its pyproject.toml."""

    def scaffold(name, kind):
        directory = tmp_path / "new"
        assert run_cli("plugins", "new", name, "--kind", kind, "--out", directory)[0] == 0
        project = tomllib.loads((directory / "pyproject.toml").read_text())
        (package,) = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        monkeypatch.syspath_prepend((directory / package).parent)
        install_plugin("acme", kind, **project["project"]["entry-points"][f"formrisk.{kind}"])
        return directory

    return scaffold


@pytest.mark.parametrize("kind", registry.PLUGIN_KINDS)
def test_generated_package_passes_its_test_and_its_manifest_uses_it(scaffold_plugin, kind):
    directory = scaffold_plugin(name := f"my_{kind}", kind)
    (test_path,) = (directory / "tests").iterdir()
    runpy.run_path(test_path)["test_passes_conformance_checks"]()
    assert (kind, name) in {
        (origin.kind, origin.name) for origin in load_plan(directory / "manifest.yaml").origins
    }


@pytest.mark.parametrize("kind", registry.PLUGIN_KINDS)
def test_plugin_generated_by_the_first_release_passes_the_checks(install_plugin, run_cli, monkeypatch, kind):
    """The packages in released_scaffolds/ are that release's output, and must never be edited."""
    package_directory = Path(__file__).with_name("released_scaffolds") / f"formrisk_old_{kind}"
    source = (package_directory / "__init__.py").read_text("utf-8")
    class_name = re.search(r"^class (Old\w+)", source, re.MULTILINE)[1]
    monkeypatch.syspath_prepend(package_directory.parent)
    install_plugin("acme", kind, released=f"{package_directory.name}:{class_name}")
    exit_status, output = run_cli("plugins", "check", "released")
    assert exit_status == 0, output


def test_generated_dataset_can_be_scored(scaffold_plugin):
    directory = scaffold_plugin("run-directories", "datasets")
    bundle = run_and_verify(
        directory / "manifest.yaml", directory / "out", overrides=["models.local.training.steps=2"], jobs=1
    )
    assert {row["case"] for row in bundle.table("scores.csv") if row["value"]} == {"run-1", "run-2"}


def test_defaults_to_a_representation_in_a_directory_named_after_the_plugin(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_cli("plugins", "new", "blank")[0] == 0
    assert '"formrisk.representations"' in (tmp_path / "blank/pyproject.toml").read_text()


def test_does_not_overwrite_existing_files(tmp_path):
    (existing_file := tmp_path / "README.md").write_text("existing")
    for output_path in (tmp_path, existing_file):
        with expect_error("plugins.output_exists", path=output_path):
            create_plugin_package("blank", out=output_path)
    with expect_error("plugins.output_not_writable", path=existing_file / "below"):
        create_plugin_package("blank", out=existing_file / "below")
    assert list(tmp_path.iterdir()) == [existing_file] and existing_file.read_text() == "existing"


@pytest.mark.parametrize("name", ["", "3d", "My Map", "../up", "map_", "höhe", "a" * 61, "graph"])
def test_rejects_invalid_or_registered_name(run_cli, tmp_path, name):
    status, output = run_cli("plugins", "new", name, "--out", tmp_path / "new")
    expected = (
        Message("plugins.name_in_use", name=name, kind="representations", distribution="formrisk")
        if name == "graph"
        else Message("plugins.invalid_name", name=name)
    )
    assert status == 2 and str(expected) in output
    assert not (tmp_path / "new").exists()
