import subprocess
import sys

import pytest

from formrisk.core.errors import FormriskError
from formrisk.intake.cad import kernel, read_cad
from tests.support.messages import expect_error
from tests.support.shapes import build_box, write_iges, write_step


@pytest.mark.parametrize(
    ("error_text", "code", "parameters"),
    [
        (
            "libGL.so.1: cannot open shared object file",
            "cad.missing_system_library",
            {"library": "libGL", "debian_packages": "libgl1 libx11-6"},
        ),
        (
            "libX11.so.6: cannot open shared object file",
            "cad.missing_system_library",
            {"library": "libX11", "debian_packages": "libgl1 libx11-6"},
        ),
        ("No module named 'OCP'", "cad.import_failed", {"reason": "No module named 'OCP'"}),
    ],
)
def test_import_error_names_required_packages_in_one_line(
    tmp_path, monkeypatch, error_text, code, parameters
):
    def raise_import_error(name):
        raise ImportError(error_text)

    monkeypatch.setattr(kernel, "import_module", raise_import_error)
    with expect_error(code, FormriskError, **parameters) as caught:
        read_cad(write_step(build_box(), tmp_path / "part.step"), vertices=100)
    assert "\n" not in str(caught.value)


def test_opencascade_is_imported_lazily_and_prints_nothing(tmp_path):
    script = (
        "import sys; from formrisk.intake.cad import read_cad; assert 'OCP' not in sys.modules\n"
        "for path in sys.argv[1:]: read_cad(path, vertices=100)"
    )
    paths = write_step(build_box(), tmp_path / "part.step"), write_iges(build_box(), tmp_path / "part.igs")
    result = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, check=True)
    assert result.stdout + result.stderr == b""
