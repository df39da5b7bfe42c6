import sys
from collections import Counter
from types import SimpleNamespace

import pytest

import formrisk
from formrisk.bundle.results_digest import compute_results_digest
from tests.execution.processes import SMALL_RUN_SETTINGS, build_instrumented_environment
from tests.support.bundles import run_command
from tests.support.plant import Plant


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FORMRISK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory):
    """Run a small manifest with an empty cache. Return its manifest, cache, digest and write counts."""
    directory = tmp_path_factory.mktemp("reference")
    plant = Plant(directory / "plant")
    plant.keep_cases("a0", "a3", "b0")
    plant.write_scan("a0")
    manifest = plant.write_manifest(**SMALL_RUN_SETTINGS)
    bundle_directory, log_path = directory / "out", directory / "log"
    environment = build_instrumented_environment(
        FORMRISK_CACHE=directory / "cache",
        FAULT_INJECTION_LOG=log_path,
        FAULT_INJECTION_BUNDLE=bundle_directory,
    )
    process = run_command(
        "run", manifest, "--out", bundle_directory, "--jobs", 1, env=environment, timeout=600
    )
    assert process.returncode == 0, process.stderr
    return SimpleNamespace(
        manifest=manifest,
        cache=directory / "cache",
        digest=compute_results_digest(formrisk.open_bundle(bundle_directory)),
        write_counts=Counter(log_path.read_text().split()),
    )


@pytest.fixture
def site_packages(tmp_path, monkeypatch):
    """Provide functions that write files and install distributions in a directory on `sys.path`."""
    directory = tmp_path / "site"
    directory.mkdir()
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setattr("sys.dont_write_bytecode", True)

    def write_files(files):
        for name, text in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)

    def install_distribution(name, version, *extra_fields):
        metadata = "\n".join(["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *extra_fields])
        write_files({f"{name}.dist-info/METADATA": metadata, f"{name}.dist-info/top_level.txt": name})
        write_files({f"{name}/__init__.py": ""})

    yield SimpleNamespace(directory=directory, write=write_files, install=install_distribution)
    # Otherwise `find_spec` would still find these modules in later tests.
    names = {path.stem for path in directory.iterdir()}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in names and str(getattr(module, "__file__", "")).startswith(
            str(directory)
        ):
            del sys.modules[name]
