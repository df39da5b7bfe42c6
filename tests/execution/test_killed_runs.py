import random
import signal
from collections import Counter

import pytest

import formrisk
from formrisk.bundle.results_digest import compute_results_digest
from tests.execution.processes import build_instrumented_environment
from tests.support.bundles import run_command


@pytest.mark.parametrize("kind", ["result", "checkpoint", "bundle"])
def test_run_killed_at_a_random_write_resumes_to_the_same_digest(reference_run, tmp_path, kind):
    kill_count = random.Random(kind).randint(
        reference_run.write_counts[kind] // 3, reference_run.write_counts[kind] - 1
    )
    bundle_directory, log_path = tmp_path / "out", tmp_path / "log"
    arguments = ("run", reference_run.manifest, "--out", bundle_directory, "--jobs", 1)
    environment = build_instrumented_environment(
        FAULT_INJECTION_LOG=log_path,
        FAULT_INJECTION_BUNDLE=bundle_directory,
        FAULT_INJECTION_KILL_AT=f"{kind} {kill_count}",
    )

    # Workers inherit the pipes, so this returns only after all of them have exited.
    assert run_command(*arguments, env=environment, timeout=300).returncode == -signal.SIGKILL
    assert not (bundle_directory / "SHA256SUMS").exists()
    resumed = run_command(*arguments, env=environment, timeout=600)
    assert resumed.returncode == 0, resumed.stderr
    assert compute_results_digest(formrisk.open_bundle(bundle_directory)) == reference_run.digest

    # Only the interrupted write is repeated: no finished job, and no step before a checkpoint.
    write_counts = Counter(log_path.read_text().split())
    assert reference_run.write_counts["checkpoint"] > 10
    for entry_kind in ("result", "checkpoint"):
        assert write_counts[entry_kind] == reference_run.write_counts[entry_kind] + (entry_kind == kind)
    assert not list((tmp_path / "cache").rglob("*.checkpoint"))
