"""Tests with a real Dask scheduler and two workers, as separate processes on the loopback address."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

import formrisk
from formrisk.bundle.results_digest import compute_results_digest
from formrisk.core.errors import FormriskError
from formrisk.execution.runner import JobRunner
from tests.execution.processes import (
    build_instrumented_environment,
    has_exited,
    read_count_log,
    wait_until,
)
from tests.execution.sample_jobs import CountJob, EnvironmentJob, ReadFileJob, ScriptedJob
from tests.support.bundles import run_command
from tests.support.messages import assert_message, expect_error

distributed = pytest.importorskip("distributed")

BLOCKING_CLIENT_SCRIPT = """
import sys
from formrisk.execution.runner import JobRunner
from tests.execution.sample_jobs import CountJob
JobRunner(scheduler=sys.argv[1]).run_jobs("x", {0: CountJob(sys.argv[2], "block")})
"""
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory, self.workers = directory, []
        self.scheduler = self._start_process("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        scheduler_file = directory / "scheduler.json"
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        self.address = json.loads(scheduler_file.read_text())["address"]
        self.client = self.enter_context(distributed.Client(self.address, set_as_default=False))

    def add_workers(self, count, **variables):
        arguments = ("worker", self.address, "--no-nanny", "--nthreads", "1", "--local-directory", ".")
        workers = [self._start_process(*arguments, **variables) for _ in range(count)]
        self.workers += workers
        self.wait_for_workers()
        return workers

    def wait_for_workers(self):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        wait_until(lambda: len(self.client.nthreads()) == len(self.workers))

    def _start_process(self, *arguments, **variables):
        process = self.enter_context(
            subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *LOOPBACK_OPTIONS],
                cwd=self.directory,
                env=build_instrumented_environment(**variables),
                stderr=self.enter_context((self.directory / "stderr").open("a")),
            )
        )
        self.callback(process.kill)
        return process


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    with Cluster(directory) as dask_cluster:
        # These variables would change results if a job inherited them. The 20th checkpoint kills a worker.
        dask_cluster.add_workers(
            2,
            OMP_NUM_THREADS=4,
            JAX_ENABLE_X64=1,
            FAULT_INJECTION_LOG=directory / "log",
            FAULT_INJECTION_KILL_AT="checkpoint 20",
        )
        yield dask_cluster


def test_results_equal_a_local_run_when_a_worker_is_killed_during_a_fit(cluster, reference_run, tmp_path):
    arguments = ("run", reference_run.manifest, "--out", tmp_path / "out", "--scheduler", cluster.address)
    (cluster.directory / "log").write_text("")
    process = run_command(*arguments, timeout=600)
    assert process.returncode == 0, process.stderr
    assert compute_results_digest(formrisk.open_bundle(tmp_path / "out")) == reference_run.digest
    assert sorted(worker.poll() is None for worker in cluster.workers) == [False, True]
    assert (cluster.directory / "log").read_text().count("checkpoint") == reference_run.write_counts[
        "checkpoint"
    ] + 1


def test_worker_processes_use_client_settings_and_exit_with_the_run(cluster):
    with JobRunner(1, scheduler=cluster.address) as runner:
        environment = runner.cache[runner.run_required_jobs("x", {0: EnvironmentJob()}, str)[0]]
    assert environment["parent"] in [worker.pid for worker in cluster.workers]
    assert environment["OMP_NUM_THREADS"] == "1"
    assert "JAX_ENABLE_X64" not in environment
    assert has_exited(environment["pid"])


def test_killed_client_leaves_no_job_running(cluster, tmp_path):
    log_path = tmp_path / "count.log"
    with subprocess.Popen(
        [sys.executable, "-c", BLOCKING_CLIENT_SCRIPT, cluster.address, log_path],
        env=build_instrumented_environment(),
    ) as client:
        try:
            wait_until(lambda: len(read_count_log(log_path)) == 2)
        finally:
            client.kill()
    wait_until(lambda: has_exited(read_count_log(log_path)[0][0]), timeout_seconds=40)
    with JobRunner(scheduler=cluster.address) as runner:
        runner.run_required_jobs("x", {0: CountJob(str(log_path), "block")}, str)
    assert [count for _, count in read_count_log(log_path)] == [1, 2, 3]


def test_rejects_plugin_missing_on_workers(cluster, site_packages):
    site_packages.write(
        {"client_only.py": "from formrisk.api import record\n@record\nclass Job:\n    affinity: str\n"}
    )
    with (
        JobRunner(scheduler=cluster.address) as runner,
        expect_error("execution.packages_missing", packages=["client_only"]),
    ):
        runner.run_jobs("x", {0: __import__("client_only").Job("")})


def test_rejects_worker_with_different_library_version_even_if_it_joins_later(cluster, tmp_path):
    (tmp_path / "xlrd-0.1.dist-info").mkdir()
    (tmp_path / "xlrd-0.1.dist-info/METADATA").write_text("Name: xlrd\nVersion: 0.1\n")
    expect_rejection = partial(expect_error, "execution.version_differs", name="xlrd", worker_version="0.1")
    with JobRunner(scheduler=cluster.address) as runner:
        runner.run_required_jobs("x", {0: ScriptedJob("early")}, str)
        (mismatched_worker,) = cluster.add_workers(
            1, PYTHONPATH=os.pathsep.join([str(tmp_path), build_instrumented_environment()["PYTHONPATH"]])
        )
        with expect_rejection() as raised:
            runner.run_jobs("x", {index: ScriptedJob(str(index)) for index in range(20)})
    rejection = assert_message(raised.value, "execution.dask_worker_rejected")
    assert rejection.parameters["address"] in cluster.client.nthreads()
    with expect_rejection(), JobRunner(scheduler=cluster.address):
        pass
    mismatched_worker.kill()
    mismatched_worker.wait()
    cluster.wait_for_workers()


@pytest.mark.skipif(sys.platform != "linux", reason="requires a path that differs between processes")
def test_reports_cache_or_data_not_shared_with_workers(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    process_cwd = Path("/proc/self/cwd")
    with (
        expect_error("execution.cache_not_shared", directory=process_cwd),
        JobRunner(cache=process_cwd, scheduler=cluster.address),
    ):
        pass
    for name in ("absent.txt", "other.txt", "relative.txt"):
        Path(name).write_text("client")
    (cluster.directory / "other.txt").write_text("worker")
    with JobRunner(scheduler=cluster.address) as runner:
        assert (
            runner.cache[runner.run_required_jobs("x", {0: ReadFileJob(Path("relative.txt"))}, str)[0]]
            == "client"
        )
        with expect_error("execution.data_not_shared", path=process_cwd / "absent.txt"):
            runner.run_jobs("x", {0: ReadFileJob(process_cwd / "absent.txt")})
        with expect_error("execution.data_differs", path=process_cwd / "other.txt"):
            runner.run_jobs("x", {0: ReadFileJob(process_cwd / "other.txt")})


def test_reports_unreachable_scheduler(monkeypatch):
    monkeypatch.setenv("FORMRISK_CLUSTER_WAIT_SECONDS", "1")
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{unresponsive_socket.getsockname()[1]}", ""):
            with (
                expect_error("execution.scheduler_unreachable", address=address),
                JobRunner(scheduler=address),
            ):
                pass


def test_run_fails_without_workers_or_scheduler(tmp_path, monkeypatch):
    monkeypatch.setenv("FORMRISK_CLUSTER_WAIT_SECONDS", "1")
    with Cluster(tmp_path) as cluster:
        with (
            expect_error("execution.no_dask_workers", FormriskError, timeout_seconds=1),
            JobRunner(scheduler=cluster.address),
        ):
            pass
        cluster.add_workers(1)
        cluster.client.close()
        jobs = {"quick": ScriptedJob("quick"), "long": CountJob(str(tmp_path / "count.log"), "block")}
        with (
            JobRunner(scheduler=cluster.address) as runner,
            expect_error("execution.cluster_failed", FormriskError, address=cluster.address),
        ):
            runner.run_jobs("x", jobs, lambda name, outcome: cluster.scheduler.kill())
