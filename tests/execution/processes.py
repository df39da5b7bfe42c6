"""Subprocess support for the fault injection tests, and the settings of the run that they interrupt."""

import os
import time
from pathlib import Path

import psutil

REPOSITORY_ROOT = Path(__file__).parents[2]
SMALL_RUN_SETTINGS = {
    "grid": {"nodes": 200},
    "preprocessing": {"mesh": {"type": "graph", "size": 60}},
    "models": {"net": {"type": "mlp", "input": "mesh", "width": 8, "layers": 1}},
    "training": {"steps": 40, "learning_rate": 0.02},
    "splits": {"new": {"type": "holdout", "by": "design", "test": ["b"]}},
}


def build_instrumented_environment(**variables):
    """Return an environment that loads the fault injection hook and checkpoints at every opportunity."""
    path = os.pathsep.join(map(str, (Path(__file__).with_name("fault_injection"), REPOSITORY_ROOT)))
    settings = {"PYTHONPATH": path, "FORMRISK_CHECKPOINT_SECONDS": 0} | variables
    return os.environ | {name: str(value) for name, value in settings.items()}


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def read_count_log(log_path):
    """Return the (pid, count) of each step that a `CountJob` has logged."""
    return (
        [tuple(map(int, line.split())) for line in log_path.read_text().splitlines()]
        if log_path.exists()
        else []
    )
