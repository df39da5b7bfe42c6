import pytest

from tests.audit.audit_settings import SETTINGS
from tests.audit.forgery import BundleCopy
from tests.support.bundles import run_and_verify
from tests.support.plant import Plant, write_table


@pytest.fixture(scope="session")
def audited_plant(tmp_path_factory):
    """Case a0 has a scan, and b2 is excluded: it is NG with no defect list."""
    plant = Plant(tmp_path_factory.mktemp("audited") / "plant")
    plant.write_scan("a0")
    plant.rows["b2"]["annotations"] = ""
    corners = [(90, 20), (120, 20), (120, 50)]
    write_table(
        plant.directory / "a1-defects.csv", [{"x": x, "y": y, "z": -40, "polygon": "p"} for x, y in corners]
    )
    write_table(plant.directory / "b1-defects.csv", [{"x_cm": 10, "y": 30, "z": -40, "w": 50, "h": 30}])
    plant.write_manifest(**SETTINGS)
    return plant


@pytest.fixture(scope="session")
def audited_bundle(audited_plant, private_cache):
    return run_and_verify(
        audited_plant.directory / "manifest.yaml", audited_plant.directory.with_name("bundle"), jobs=1
    )


@pytest.fixture
def bundle_copy(audited_bundle, tmp_path):
    return BundleCopy(audited_bundle, tmp_path / "copy")
