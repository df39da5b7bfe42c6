import os
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# NumPy reads its thread count on import, so fixtures import formrisk only after `pytest_configure`.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_configure(config):
    # Tests run in parallel, and BLAS threads busy-wait when the cores are oversubscribed.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # Many tests compile the same small networks in separate processes, so they share a compilation cache.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache_directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(cache_directory.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache_directory.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["FORMRISK_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the external test data directory ../shared/data does not exist")
    return SHARED_DATA


@pytest.fixture(scope="session")
def extract_archive(shared_data, tmp_path_factory):
    """Return a function that extracts an external data archive once and returns its directory."""
    directory = tmp_path_factory.mktemp("archives")

    def extract(name):
        if not (directory / name).exists():
            with tarfile.open(shared_data / f"{name}.tar.xz") as archive:
                archive.extractall(directory, filter="data")
        return directory / name

    return extract


@pytest.fixture
def plant(tmp_path):
    from tests.support.plant import Plant

    return Plant(tmp_path / "plant")


@pytest.fixture(scope="session")
def baseline_bundle(tmp_path_factory, private_cache):
    """Return the verified bundle of an unmodified `Plant`."""
    from tests.support.bundles import run_and_verify
    from tests.support.plant import Plant

    directory = tmp_path_factory.mktemp("baseline")
    return run_and_verify(Plant(directory / "plant").write_manifest(), directory / "bundle", jobs=2)


@pytest.fixture(scope="session")
def calibrated_plant(tmp_path_factory, private_cache):
    """Return the `CalibratedPlant` of `calibrated_bundle`. Do not modify it or its files."""
    from tests.support.calibrated_plant import CalibratedPlant

    plant = CalibratedPlant(tmp_path_factory.mktemp("calibrated") / "plant")
    plant.write_manifest()
    return plant


@pytest.fixture(scope="session")
def calibrated_bundle(calibrated_plant):
    """Return the verified bundle in which `default` is calibrated on `calibrated_plant`."""
    from tests.support.bundles import run_and_verify

    return run_and_verify(
        calibrated_plant.manifest_path, calibrated_plant.directory.parent / "bundle", jobs=1
    )


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Return a function that registers a plugin distribution: install("acme", "metrics", name="m:Class")."""
    from formrisk.core import registry

    site_directory = tmp_path / "site"
    site_directory.mkdir()
    monkeypatch.syspath_prepend(site_directory)

    def install_distribution(distribution, kind, **entry_points):
        dist_info = site_directory / f"{distribution}-1.2.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.2\n")
        lines = [f"[formrisk.{kind}]", *(f"{name} = {target}" for name, target in entry_points.items())]
        (dist_info / "entry_points.txt").write_text("\n".join(lines))
        monkeypatch.syspath_prepend(site_directory)  # clears the import system's caches
        registry.refresh_entry_points()
        return site_directory

    yield install_distribution
    registry.refresh_entry_points()


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Return a function that runs `formrisk ...` and returns its exit status and its stdout plus stderr."""
    from formrisk.cli.app import main

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["formrisk", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code, "".join(capsys.readouterr())

    return run_main
