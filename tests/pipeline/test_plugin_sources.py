import pytest

from formrisk.bundle.bundle_writer import BundleWriter, list_relative_files
from formrisk.core import registry
from formrisk.pipeline.export.plugin_sources import write_plugin_sources


@pytest.mark.parametrize(
    ("record", "expected_files"),
    [
        ("acme.pth,,\n", ["source/acme_module.json", "source/acme_module/acme_module.py.txt"]),
        ("acme_module.py,,\n", []),
    ],
    ids=["editable", "installed"],
)
def test_copies_source_only_for_editable_install(install_plugin, tmp_path, record, expected_files):
    site_directory = install_plugin("acme", "metrics", module="acme_module:ModuleMetric")
    (site_directory / "acme_module.py").write_text("raise SystemExit")
    (site_directory / "acme-1.2.dist-info" / "RECORD").write_text(record)
    write_plugin_sources(
        BundleWriter(tmp_path / "out"),
        registry.get_plugin_origins("metrics", "module") + registry.get_plugin_origins("metrics", "ap"),
    )
    assert list_relative_files(tmp_path / "out") == expected_files
