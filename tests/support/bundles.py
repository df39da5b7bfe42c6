"""Functions that build a bundle in a test, in-process or in a subprocess, and verify it."""

import subprocess
import sys
from pathlib import Path

import formrisk
from formrisk.bundle.bundle_writer import CHECKSUMS_FILE


def assert_verifies(bundle):
    assert formrisk.verify(bundle).faults == []


def run_and_verify(manifest, out=None, **options):
    """Call `formrisk.run`, assert that the bundle verifies, and return it."""
    bundle = formrisk.run(manifest, out, **options)
    assert_verifies(bundle)
    return bundle


def run_command(*arguments, **options):
    """Run formrisk in a subprocess. A bundle that `run --out` completes is verified."""
    arguments = list(map(str, arguments))
    result = subprocess.run(
        [sys.executable, "-m", "formrisk", *arguments], capture_output=True, text=True, check=False, **options
    )
    if arguments[0] == "run" and "--out" in arguments and result.returncode in (0, 1):
        output_directory = Path(options.get("cwd", ""), arguments[arguments.index("--out") + 1])
        if (output_directory / CHECKSUMS_FILE).exists():
            assert_verifies(output_directory)
    return result
