"""Run commands in subprocesses, and measure their time and memory."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import IO, Any

import psutil

from formrisk.execution.environment import build_worker_environment, get_arithmetic_settings

CORES = sorted(os.sched_getaffinity(0))
_TUNING_VARIABLE_PREFIXES = ("OMP_", "OPENBLAS_", "MKL_", "XLA_", "JAX_", "GLIBC_", "MALLOC_", "FORMRISK_")


@dataclass
class Measurement:
    seconds: float = 0.0
    peak_mb: float = 0.0
    output: str = ""

    @property
    def json_results(self) -> list[dict[str, Any]]:
        """Return the JSON objects that the processes printed, one per line."""
        return [json.loads(line) for line in self.output.splitlines() if line.startswith("{")]


@contextmanager
def _measure_descendants() -> Iterator[Measurement]:
    """Measure wall time, and the peak total RSS of all descendant processes, sampled every 0.2 s."""
    measurement, stop_event = Measurement(), Event()

    def sample_memory() -> None:
        while not stop_event.wait(0.2):
            with suppress(psutil.Error):
                resident_bytes = sum(
                    child.memory_info().rss for child in psutil.Process().children(recursive=True)
                )
                measurement.peak_mb = max(measurement.peak_mb, resident_bytes / 1e6)

    Thread(target=sample_memory, daemon=True).start()
    start_time = time.perf_counter()
    try:
        yield measurement
    finally:
        measurement.seconds = time.perf_counter() - start_time
        stop_event.set()


def run_python(cache_directory: Path, *arguments: object) -> Measurement:
    """Run Python with `arguments`, with no tuning variable set except FORMRISK_CACHE."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_TUNING_VARIABLE_PREFIXES)
    }
    command = [sys.executable, *map(str, arguments)]
    with _measure_descendants() as measurement:
        completed = subprocess.run(
            command,
            env=environment | {"FORMRISK_CACHE": str(cache_directory)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    if completed.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{completed.stdout[-2000:]}")
    measurement.output = completed.stdout
    return measurement


def run_pinned_processes(arguments: Sequence[object], core_sets: Sequence[Sequence[int]]) -> Measurement:
    """Run one process pinned to each of `core_sets`, with the environment of formrisk's workers.

    Each process must call `wait_at_barrier`, so that none is timed while another is still compiling.
    """
    environment = build_worker_environment(get_arithmetic_settings(jax=False)) | {"PYTHONPATH": os.curdir}
    command = list(map(str, arguments))
    processes = []
    with _measure_descendants() as measurement:
        try:
            for process_cores in core_sets:
                thread_variables = dict.fromkeys(
                    ("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(len(process_cores))
                )
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
                pinned_command = ["taskset", "-c", ",".join(map(str, process_cores)), *command]
                processes.append(
                    subprocess.Popen(pinned_command, env=environment | thread_variables, text=True, **pipes)
                )
            for process in processes:
                measurement.output += "".join(_read_lines_until(process.stdout, "ready\n"))
            for process in processes:
                process.stdin.close()
            measurement.output += "".join(process.stdout.read() for process in processes)
            if any(process.wait() for process in processes):
                raise RuntimeError(f"{' '.join(command)} failed:\n{measurement.output[-2000:]}")
        finally:
            for process in processes:
                process.kill()
    return measurement


def _read_lines_until(stream: IO[str], sentinel: str) -> Iterator[str]:
    while (line := stream.readline()) not in (sentinel, ""):
        yield line
