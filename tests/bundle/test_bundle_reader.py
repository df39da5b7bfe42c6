import json
import shutil

import pytest

import formrisk
from tests.support.messages import expect_error


@pytest.mark.parametrize(
    ("change", "code", "parameters"),
    [
        ({"format_version": 99}, "bundle.unsupported_format", {"version": 99}),
        ({"seeds": "all"}, "bundle.schema_violation", {"json_path": "$.seeds"}),
        (None, "bundle.corrupt_file", {}),
    ],
)
def test_rejects_newer_format_or_corrupt_provenance(baseline_bundle, tmp_path, change, code, parameters):
    path = shutil.copytree(baseline_bundle.directory, tmp_path / "copy") / "provenance.json"
    path.write_text(json.dumps(baseline_bundle.provenance | change) if change else "{")
    with expect_error(code, **parameters):
        formrisk.open_bundle(path.parent)


def test_suggests_closest_name_for_unknown_experiment(baseline_bundle):
    with expect_error("text.suggestion", name="prior"):
        baseline_bundle.prediction("new_design", "prio", "a0")


def test_rejects_path_traversal_and_symbolic_links(tmp_path):
    (tmp_path / "private.csv").write_text("a\n1\n")
    (directory := tmp_path / "bundle").mkdir()
    (directory / "up").symlink_to(tmp_path)
    bundle = formrisk.Bundle(directory, {}, {})
    for name in ("../private.csv", str(tmp_path / "private.csv"), "..\\private.csv", "up/private.csv"):
        with expect_error("bundle.symbolic_link" if name.startswith("up/") else "bundle.path_outside_bundle"):
            bundle.table(name)
