"""Stores a small bundle of the current format in tests/bundle, once, when that format is released.

python -m tests.audit.store_format
"""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from formrisk.bundle.documents import FORMAT_VERSION
from formrisk.bundle.results_digest import compute_results_digest
from tests.audit.forgery import BundleCopy
from tests.support.bundles import run_and_verify
from tests.support.plant import MANIFEST, Plant, write_table

SETTINGS = {
    "datasets": {"line": MANIFEST["datasets"]["line"] | {"evidence": "synthetic"}},
    "grid": {"nodes": 100},
    "regions": {"end": {"min": [80, 0, -99], "max": [200, 99, 99]}},
    "preprocessing": {"mesh": {"type": "graph", "size": 50}},
    "models": {
        "prior": {"type": "constant"},
        "net": {"type": "mlp", "width": 4, "layers": 1},
        "default": {"type": "default", "members": 3, "width": 4, "steps": 20},
    },
    "training": {"steps": 20, "learning_rate": 0.02, "final_fit": True},
    "robustness": {"relabel": True},
}


def store_bundle(destination):
    with TemporaryDirectory() as temporary_directory:
        plant = Plant(Path(temporary_directory, "plant"))
        plant.keep_cases("a0", "a1", "a3", "b0", "c0")
        plant.write_scan("a3")
        plant.rows["a1"]["annotations"] = ""
        corners = [{"x": x, "y": y, "z": -40, "polygon": "p"} for x, y in [(80, 20), (130, 20), (130, 60)]]
        write_table(plant.directory / "b0-defects.csv", corners)
        bundle = run_and_verify(plant.write_manifest(**SETTINGS), Path(temporary_directory, "bundle"), jobs=1)
        shutil.rmtree(destination, ignore_errors=True)
        bundle_copy = BundleCopy(bundle, destination)
    # Remove the megabytes of JavaScript from the report, and keep its embedded JSON data.
    report_html = re.sub(
        r"(?s)(<script(?![^>]*application/json)[^>]*>).*?</script>",
        r"\1</script>",
        bundle_copy.bundle.read_text("report.html"),
    )
    bundle_copy.writer.write_text("report.html", report_html)
    bundle_copy.rewrite_checksums()
    destination.with_suffix(".digest").write_text(compute_results_digest(bundle_copy.bundle) + "\n")


if __name__ == "__main__":
    store_bundle(Path(__file__).parents[1] / "bundle" / f"format_{FORMAT_VERSION}")
