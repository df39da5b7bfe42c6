import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from formrisk.core.errors import FormriskError
from formrisk.execution.cache.store import Cache, CacheEntryMissingError, JobCache
from formrisk.execution.runner import JobRunner
from tests.execution.processes import (
    build_instrumented_environment,
    has_exited,
    read_count_log,
    wait_until,
)
from tests.execution.sample_jobs import (
    CountJob,
    DoubleJob,
    EnvironmentJob,
    LargeResultJob,
    ReadFileJob,
    ScriptedJob,
)
from tests.support.messages import expect_error

BLOCKING_RUN_SCRIPT = """
import signal, sys
from formrisk.execution.runner import JobRunner
from tests.execution.sample_jobs import CountJob, ScriptedJob
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with JobRunner(1) as runner:
        runner.run_jobs("x", {"quick": ScriptedJob("quick"), "long": CountJob(sys.argv[1], "block")})
except KeyboardInterrupt:
    sys.exit(130)
"""


def compute_result(runner, job):
    return runner.cache[runner.run_required_jobs("x", {0: job}, str)[0]]


def flip_bit(path, byte_index=-1):
    data = bytearray(path.read_bytes())
    data[byte_index] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("stop_method", ["ctrl-c", "kill -9"])
def test_interrupted_run_kills_worker_in_native_code_and_resumes_from_checkpoint(tmp_path, stop_method):
    log_path = tmp_path / "count.log"
    command = [sys.executable, "-c", BLOCKING_RUN_SCRIPT, log_path]
    with subprocess.Popen(
        command, env=build_instrumented_environment(), stderr=subprocess.PIPE, text=True, process_group=0
    ) as parent:
        try:
            wait_until(lambda: len(read_count_log(log_path)) == 2)
            os.killpg(parent.pid, signal.SIGINT) if stop_method == "ctrl-c" else parent.kill()
            assert "Traceback" not in parent.communicate(timeout=60)[1]
        finally:
            parent.kill()
    wait_until(lambda: has_exited(read_count_log(log_path)[0][0]))
    with JobRunner(1) as runner:
        outcomes = runner.run_jobs(
            "x", {"quick": ScriptedJob("quick"), "long": CountJob(str(log_path), "block")}
        )
    assert outcomes["quick"].cached
    assert [count for _, count in read_count_log(log_path)] == [1, 2, 3]


def test_no_worker_starts_after_an_interrupt(tmp_path):
    """The interrupt arrives while the worker threads are still starting their processes."""
    initial_children = set(psutil.Process().children())

    def raise_interrupt(name, outcome):
        raise KeyboardInterrupt

    with JobRunner(2) as runner:
        runner.run_jobs("x", {0: ScriptedJob("cached")})
        jobs = {name: CountJob(str(tmp_path / name), "block") for name in "abc"} | {"": ScriptedJob("cached")}
        for _ in range(10):
            with pytest.raises(KeyboardInterrupt):
                runner.run_jobs("x", jobs, raise_interrupt)
            assert set(psutil.Process().children()) <= initial_children


def test_crashed_job_resumes_from_checkpoint_in_a_new_process(tmp_path, cache_directory):
    with JobRunner(1) as runner:
        assert compute_result(runner, CountJob(str(tmp_path / "count.log"), "crash")) == 3
    pids, counts = zip(*read_count_log(tmp_path / "count.log"), strict=True)
    assert counts == (1, 2, 3)
    assert pids[1] != pids[2]
    assert not list(cache_directory.rglob("*.checkpoint"))


def test_death_of_idle_worker_does_not_consume_a_retry(tmp_path):
    with JobRunner(1) as runner:
        os.kill(pid := compute_result(runner, EnvironmentJob())["pid"], signal.SIGKILL)
        wait_until(lambda: has_exited(pid) and not psutil.Process(pid).threads()[1:])
        assert compute_result(runner, CountJob(str(tmp_path / "count.log"), "crash")) == 3


def test_full_disk_stops_the_run_without_partial_entries(cache_directory, monkeypatch):
    jobs = {"small": ScriptedJob("small"), "large": LargeResultJob()}
    monkeypatch.setenv("TEST_DISK_IS_FULL", "1")
    with (
        JobRunner(1) as runner,
        expect_error("execution.cache_write_failed", FormriskError, directory=cache_directory) as raised,
    ):
        runner.run_jobs("x", jobs)
    assert raised.value.exit_status == 1
    assert [path.suffix for path in cache_directory.rglob("*") if path.is_file()] == [".result"]
    monkeypatch.delenv("TEST_DISK_IS_FULL")
    with JobRunner(1) as runner:
        assert [(outcome.cached, outcome.error) for outcome in runner.run_jobs("x", jobs).values()] == [
            (True, ""),
            (False, ""),
        ]


def test_detects_bit_flip_truncation_and_swap_of_an_entry(cache_directory):
    cache, rng = Cache.from_directory(cache_directory), random.Random(0)
    cache["aa"], cache["ab"] = {"value": 1.5}, {"value": 2.5}
    valid_data = cache.get_path("aa").read_bytes()
    flipped = [bytearray(valid_data) for _ in valid_data]
    for byte_index, data in enumerate(flipped):
        data[byte_index] ^= 1 << rng.randrange(8)
    for data in (
        *flipped,
        *(valid_data[:end] for end in range(len(valid_data))),
        cache.get_path("ab").read_bytes(),
    ):
        cache.get_path("aa").write_bytes(data)
        assert not cache.touch_if_valid("aa")
        with pytest.raises(CacheEntryMissingError):
            cache["aa"]


def test_ignores_corrupt_checkpoint(cache_directory):
    cache = JobCache(cache_directory, "aa", {})
    cache.open_checkpoint().save(7)
    assert cache.open_checkpoint().load() == 7
    flip_bit(cache.get_path("aa", "checkpoint"))
    assert cache.open_checkpoint().load() is None


def test_missing_entry_is_recomputed_in_the_same_run_for_any_reader():
    with JobRunner(1) as runner:
        value_key = runner.store_value("ab")
        job_key = runner.run_required_jobs("x", {0: DoubleJob(value_key)}, str)[0]

        flip_bit(runner.cache.get_path(job_key))
        assert not runner.run_jobs("x", {0: DoubleJob(value_key)})[0].cached

        flip_bit(runner.cache.get_path(job_key))
        assert runner.cache[job_key] == "abab"

        flip_bit(runner.cache.get_path(job_key))
        runner.cache.get_path(value_key).unlink(missing_ok=True)
        assert compute_result(runner, DoubleJob(job_key)) == 4 * "ab"

        results = {}

        def delete_and_read(name, outcome):
            runner.cache.get_path(outcome.key).unlink(missing_ok=True)
            results[name] = runner.cache[outcome.key]

        runner.run_jobs("x", {name: ScriptedJob(name) for name in "xyz"}, delete_and_read)
        assert results == {name: name for name in "xyz"}

        with expect_error("execution.cache_entry_missing", CacheEntryMissingError, key="0" * 64):
            runner.run_jobs("x", {0: DoubleJob("0" * 64)})


def test_file_modified_during_its_job_caches_nothing_stale_and_keeps_finished_results(
    tmp_path, cache_directory
):
    (tmp_path / "in.txt").write_text("one")
    outcomes = {}
    with JobRunner(1) as runner, expect_error("execution.file_modified", path=tmp_path / "in.txt"):
        runner.run_jobs(
            "x",
            {"other": ScriptedJob("other"), "read": ReadFileJob(tmp_path / "in.txt", "two")},
            outcomes.__setitem__,
        )
    assert list(outcomes) == ["other"]
    assert [path.stem for path in cache_directory.rglob("*") if path.is_file()] == [outcomes["other"].key]


def test_file_rewritten_with_equal_content_does_not_stop_the_run(tmp_path):
    (tmp_path / "in.txt").write_text("one")
    with JobRunner(1) as runner:
        assert compute_result(runner, ReadFileJob(tmp_path / "in.txt", "one")) == "one"


@pytest.mark.parametrize(
    ("package", "edited"), [("first", "first/__init__.py"), ("second", "tool.dist-info/RECORD")]
)
def test_source_edit_or_library_reinstall_stops_the_run(site_packages, cache_directory, package, edited):
    site_packages.install("tool", "1.0")
    source = "from formrisk.api import record\n@record\nclass Job:\n    affinity: str\n"
    site_packages.write(
        {f"{package}/__init__.py": source + "    def run(self, cache):\n        import tool\n"}
    )
    job_class = __import__(package).Job
    with JobRunner(1) as runner:
        runner.run_required_jobs("x", {0: job_class("before")}, str)
        site_packages.write({edited: source})
        with expect_error("execution.file_modified"):
            runner.run_jobs("x", {0: job_class("after")})
    assert len(list(cache_directory.rglob("*.result"))) == 1


def test_concurrent_runs_share_cached_results():
    jobs = {index: ScriptedJob(str(index)) for index in range(100)}

    def run_in_order(order):
        with JobRunner(1) as runner:
            outcomes = runner.run_jobs("x", {index: jobs[index] for index in order})
            results = {index: runner.cache[outcome.key] for index, outcome in outcomes.items()}
            return results, runner.timings[0]

    with ThreadPoolExecutor(2) as threads:
        (forward_results, forward_timing), (reverse_results, reverse_timing) = threads.map(
            run_in_order, (list(jobs), list(jobs)[::-1])
        )
    assert forward_results == reverse_results == {index: str(index) for index in jobs}
    assert forward_timing.cached + reverse_timing.cached > 0
