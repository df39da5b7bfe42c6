"""Tests which changes alter a cache key, using small generated packages."""

import subprocess
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import pytest
from pydantic import BaseModel

from formrisk.execution.jobs import JobHasher
from formrisk.models.estimators.constant import Constant

FILES = {
    "acme/__init__.py": "",
    "acme/model.py": (
        "from formrisk.models.estimators.constant import Constant\n"
        "class Model(Constant):\n    def load(self):\n        import local_tools, solver, optional\n"
    ),
    "acme/unused.py": "",
    "acme/tables/gains.csv": "1",
    "acme.dist-info/entry_points.txt": "[formrisk.models]\nacme = acme.model:Model",
    "local_tools.py": "from local_math.linear import solve",
    "local_math/linear.py": "",  # a namespace package
    "other_plugin.dist-info/entry_points.txt": "[formrisk.models]\nother_plugin = other_plugin:Model",
    "derived.py": "from formrisk.models.estimators.constant import Constant\nclass Model(Constant): ...",
    "script.py": "",
}


@pytest.fixture
def causes_miss(site_packages):
    """Return a function that applies a change and returns whether the key of `model` changed."""
    for name in ("acme", "other_plugin", "solver", "undeclared"):
        site_packages.install(name, "1.0")
    site_packages.write(FILES)

    def apply_change(change, model=None):
        invalidate_caches()
        model = model or import_module("acme.model").Model()
        key = JobHasher().compute_key(model)
        site_packages.write(change) if isinstance(change, dict) else site_packages.install(*change)
        invalidate_caches()
        return JobHasher().compute_key(model) != key

    return apply_change


@pytest.mark.parametrize(
    ("path", "is_miss"),
    [
        ("acme/__init__.py", True),
        ("acme/unused.py", True),
        ("acme/added.py", True),
        ("acme/tables/gains.csv", True),
        ("local_tools.py", True),
        ("local_math/linear.py", True),
        ("optional.py", True),
        ("acme/.model.py.swp", False),
        ("other_plugin/__init__.py", False),
        ("script.py", False),
    ],
)
def test_key_covers_plugin_package_and_imported_local_code(causes_miss, path, is_miss):
    assert causes_miss({path: "GAIN = 2"}) == is_miss


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "source",
    [
        "import os.path as p, script.inner as s",
        "import os, \\\n    script",
        "from script.inner import (\n    gain,\n)",
        "try: import script\nexcept ImportError: pass",
        "x = 1; import script",
        "importlib.import_module('script')",
        '__import__(\n    "script.inner")',
        "\ufeffimport script\r\n",
        "from script . inner import*",
        "import\fscript",
        "import_module(name='script')",
        "import_module('.inner', package='script')",
        "import_module(f'script.{name}')",
        "pattern = '\\d'\nimport script",  # the parser warns about the escape sequence
    ],
)
def test_each_form_of_import_adds_the_imported_package(site_packages, causes_miss, source):
    (site_packages.directory / "acme/unused.py").write_bytes(source.encode())
    assert causes_miss({"script.py": "GAIN = 2"})


def test_key_covers_packages_of_base_classes(causes_miss):
    model_class = type("Model", (import_module("acme.model").Model,), {"__module__": "derived"})
    assert causes_miss({"acme/tables/gains.csv": "2"}, model_class())


def test_plugin_key_covers_every_library_but_no_other_plugin(causes_miss):
    for name in ("solver", "undeclared", "newly_installed"):
        assert causes_miss((name, "2.0")), name
    assert not causes_miss(("other_plugin", "2.0"))


def test_key_covers_file_hashes_of_library_installed_from_a_directory(site_packages, causes_miss):
    site_packages.write(
        {"solver.dist-info/direct_url.json": "{}", "solver.dist-info/RECORD": "solver/a.py,sha256=1,1"}
    )
    assert causes_miss({"solver.dist-info/RECORD": "solver/a.py,sha256=2,1"})


@pytest.mark.parametrize(
    "files",
    [
        {"solver.dist-info/RECORD": "_solver.pth,sha256=1,1"},  # an editable install
        {"solver.dist-info/entry_points.txt": "[formrisk.losses]\nsolver = solver:Loss"},
        {"solver.dist-info/top_level.txt": "", "tool.egg-info/PKG-INFO": "Name: tool\nVersion: 1"}
        | {"tool.egg-info/top_level.txt": "solver"},  # a setuptools working copy
    ],
)
def test_key_covers_source_of_imported_distribution_if_editable_or_a_plugin(
    site_packages, causes_miss, files
):
    assert not causes_miss({"solver/__init__.py": "GAIN = 2"})
    site_packages.write(files)
    assert causes_miss({"solver/__init__.py": "GAIN = 3"})


@pytest.mark.parametrize(
    "files",
    [
        {"acme/unused.py": "import_module(name)"},
        {"acme/unused.py": "registry.load('models', name)"},
        {"acme/unused.py": "from importlib import import_module as load"},
        {"acme/unused.py": "from formrisk.core.registry import load"},
        {"acme/unused.py": "import runpy as runner"},
        {"acme/unused.py": "getattr(importlib, 'import_module')(name)"},
        {"acme/unused.py": "run = exec"},
        {"acme/unused.py": "builtins.eval(source)"},
        {"acme/unused.py": "def invalid_syntax("},
        {"acme/unused.py": "\0"},
        {"acme/kernel.so": ""},
    ],
)
def test_plugin_with_dynamic_imports_depends_on_every_plugin(site_packages, causes_miss, files):
    site_packages.write(files)
    assert causes_miss({"other_plugin/__init__.py": "GAIN = 2"})


@pytest.mark.parametrize(
    "source",
    [
        "# import script; import_module(name)",
        '"""Look in the registry.\nimport script\n"""',
        "from .script import gain",
        "model.eval()",
    ],
)
def test_comments_docstrings_relative_imports_and_eval_methods_add_no_package(
    site_packages, causes_miss, source
):
    site_packages.write({"acme/unused.py": source})
    assert not causes_miss({"script.py": "GAIN = 2", "other_plugin/__init__.py": "GAIN = 2"})


def test_plugin_and_its_libraries_do_not_affect_builtin_keys(causes_miss):
    for change in ({"acme/unused.py": "GAIN = 2"}, ("acme", "2.0"), ("solver", "2.0"), ("torch", "1.0")):
        assert not causes_miss(change, Constant()), change


def test_optional_dependency_of_formrisk_library_changes_builtin_keys(causes_miss):
    assert causes_miss(("bottleneck", "99.0"), Constant())  # pandas uses it if it is installed


class Tables(BaseModel):
    files: dict[str, tuple[Path, ...]]
    names: frozenset[str] = frozenset("abcdefgh")


def test_key_covers_content_of_files_and_directories_in_nested_parameters(tmp_path):
    def compute_key(directory, table_text="1", nested_text="1"):
        (tmp_path / directory / "more").mkdir(parents=True)
        (tmp_path / directory / "table.csv").write_text(table_text)
        (tmp_path / directory / "more/inside.csv").write_text(nested_text)
        return hasher.compute_key(
            Tables(files={"all": (tmp_path / directory / "table.csv", tmp_path / directory / "more")})
        )

    hasher = JobHasher()
    assert compute_key("original") == compute_key("moved")
    assert (
        len(
            {
                compute_key("same"),
                compute_key("table", table_text="2"),
                compute_key("inside", nested_text="2"),
            }
        )
        == 3
    )


def test_keys_are_equal_across_processes():
    script = (
        "from formrisk.execution.jobs import JobHasher\n"
        "from formrisk.models.estimators.constant import Constant\n"
        "print(JobHasher().compute_key(Constant()))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert process.stdout.strip() == JobHasher().compute_key(Constant())
