"""These tests need no GPU: a JAX stub reports devices, and jobs return their worker's environment."""

import os
import subprocess
import sys

import pytest

from formrisk.core.errors import FormriskError
from formrisk.execution.environment import build_worker_environment, get_arithmetic_settings
from formrisk.execution.jobs import JobHasher
from formrisk.execution.runner import JobRunner
from formrisk.execution.workers import devices
from formrisk.execution.workers.devices import CPU, Backend, find_backend
from formrisk.models.estimators.constant import Constant
from tests.support.bundles import assert_verifies
from tests.support.messages import expect_error

GPUS = Backend("cuda", "Big", ("4", "7"))
JAX_STUB_SOURCE = """
from types import SimpleNamespace
client = object()
def local_devices():
    kinds = ["Big", "Small", "Big"]
    return [SimpleNamespace(client=client, local_hardware_id=i, device_kind=k) for i, k in enumerate(kinds)]
"""
JOBS_SOURCE = """
import os, time
from formrisk.api import Network, record

class Net(Network):
    def module(self): ...

@record
class Fit:
    model: object
    affinity: str = ""

    def run(self, cache):
        time.sleep(0.05)
        return dict(os.environ, pid=os.getpid())

@record
class Prepare(Fit):
    cpu_only = True
"""


@pytest.fixture(autouse=True)
def unset_device_variables(monkeypatch):
    for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


def test_finds_gpus_of_the_first_model_by_their_cuda_visible_devices_names(site_packages, monkeypatch):
    site_packages.write(
        {
            "jax/__init__.py": JAX_STUB_SOURCE,
            "jax/extend/backend.py": "import jax\nbackends = {'cpu': None, 'cuda': jax.client}.copy",
            "jax_plugins/stub.py": "",
        }
    )
    assert find_backend() == Backend("cuda", "Big", ("0", "2"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    assert find_backend() == GPUS
    site_packages.write({"jax/__init__.py": "raise RuntimeError('no driver')"})
    with expect_error("execution.accelerator_failed", FormriskError):
        find_backend()
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert find_backend() == CPU


def test_real_jax_runs_the_probe_script_and_accepts_the_gpu_flags():
    environment = GPUS.build_environment(build_worker_environment(get_arithmetic_settings()), "0") | {
        "JAX_PLATFORMS": "cpu"
    }
    script = f"{devices._DEVICE_PROBE_SCRIPT}\njax.numpy.ones(2).sum().block_until_ready()"
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True)
    assert process.stdout.strip() == b'["cpu", [[0, "cpu"]]]'


def test_each_gpu_has_one_worker_and_only_network_fits_use_it_or_include_it_in_their_key(
    site_packages, monkeypatch
):
    site_packages.write({"device_jobs.py": JOBS_SOURCE})
    from device_jobs import Fit, Net, Prepare

    monkeypatch.setattr("formrisk.execution.workers.local_pool.find_backend", lambda: GPUS)
    fits = {index: Fit(Net(), str(index)) for index in range(6)}
    cpu_jobs = {"operators": Prepare(Net()), "estimator": Fit(Constant())}
    with JobRunner(3) as runner:
        runner.run_required_jobs("x", cpu_jobs, str)
        assert runner.get_platform_metadata()["backend"] == "cpu"
        keys = runner.run_required_jobs("x", fits | cpu_jobs, str)
        environments = {name: runner.cache[key] for name, key in keys.items()}
        assert runner.get_platform_metadata()["backend"] == "cuda (Big)"

    assert {environments[name]["JAX_PLATFORMS"] for name in cpu_jobs} == {"cpu"}
    assert {environments[name]["JAX_PLATFORMS"] for name in fits} == {"cuda,cpu"}
    assert {environments[name]["XLA_PYTHON_CLIENT_PREALLOCATE"] for name in fits} == {"false"}
    workers = {(environments[name]["CUDA_VISIBLE_DEVICES"], environments[name]["pid"]) for name in fits}
    assert sorted(device for device, _ in workers) == ["4", "7"]
    cpu_hasher = JobHasher(lambda: CPU)
    assert {
        name for name, job in (fits | cpu_jobs).items() if cpu_hasher.compute_key(job) != keys[name]
    } == set(fits)


def test_main_process_never_initializes_a_jax_backend(reference_run, tmp_path):
    """A GPU backend in the main process would allocate most of the memory that workers need."""
    script = "import sys, formrisk; formrisk.run(*sys.argv[1:], jobs=1)\n"
    script += "from jax._src.xla_bridge import backends_are_initialized as started; sys.exit(int(started()))"
    command = [sys.executable, "-c", script, reference_run.manifest, tmp_path / "out"]
    subprocess.run(command, env=os.environ | {"FORMRISK_CACHE": str(reference_run.cache)}, check=True)
    assert_verifies(tmp_path / "out")
