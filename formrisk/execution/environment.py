"""The inputs of a result other than its code: libraries, the platform and floating-point settings."""

import os
import platform
import sys
from collections.abc import Iterable, Mapping

from formrisk.core.errors import InputError
from formrisk.core.messages import Message
from formrisk.execution.cache.distributions import DistributionIndex

# Single-threaded workers are faster than sharing cores, and make results independent of the core count.
_SINGLE_THREAD_SETTINGS = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "IGL_NUM_THREADS", "PJRT_NPROC"), "1"
)
# 512-bit vectors, and YNNPACK for individual dot products only, speed up a GNN step by about 1/6.
# XLA aborts on an unknown flag, so run the tests before raising the upper version bound of jax.
_XLA_FLAGS = (
    "--xla_cpu_multi_thread_eigen=false --xla_cpu_prefer_vector_width=512 "
    "--xla_cpu_experimental_ynn_fusion_type=individual_dot --xla_cpu_parallel_codegen_split_count=1"
)
# XLA frees its temporary buffers after every step. Retaining them on the heap avoids page faults.
_MALLOC_TUNABLES = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=2147483648"

_JAX_PREFIXES = ("JAX_", "XLA_FLAGS")
_NUMPY_PREFIXES = ("NPY_", "OPENBLAS_CORETYPE", "MKL_CBWR")
# These select the backend, which is a separate component of a cache key.
_BACKEND_PREFIXES = ("JAX_PLATFORM", "JAX_CUDA_VISIBLE_DEVICES")
# These configure the compilation cache, which does not affect numerical results.
_COMPILATION_CACHE_PREFIXES = ("JAX_COMPILATION_CACHE_", "JAX_PERSISTENT_CACHE_")


def get_library_versions(distributions: Iterable[str]) -> dict[str, str]:
    """Return the versions of `distributions`, their transitive requirements and JAX's accelerator plugins."""
    libraries = DistributionIndex().resolve_requirements(distributions)
    return {name: library.version for name, library in libraries.items()}


def get_platform_metadata() -> dict[str, str]:
    return {"python": platform.python_version(), "system": platform.system(), "machine": platform.machine()}


def get_top_level_package(module: str) -> str:
    return module.partition(".")[0]


def read_seconds_variable(variable: str, default: float) -> float:
    text = os.environ.get(variable)
    try:
        return float(text or default)
    except ValueError:
        raise InputError(Message("execution.invalid_seconds", variable=variable, value=text)) from None


def get_arithmetic_settings(jax: bool = True) -> dict[str, str]:
    """Return the environment variables that can affect numerical results, as they are set for workers."""
    included_prefixes = _NUMPY_PREFIXES + _JAX_PREFIXES if jax else _NUMPY_PREFIXES
    ignored_prefixes = _BACKEND_PREFIXES + _COMPILATION_CACHE_PREFIXES
    user_settings = {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith(included_prefixes) and not name.startswith(ignored_prefixes)
    }
    flags = {"XLA_FLAGS": f"{user_settings.get('XLA_FLAGS', '')} {_XLA_FLAGS}".strip()} if jax else {}
    return user_settings | flags | _SINGLE_THREAD_SETTINGS | {"PYTHONHASHSEED": "0"}


def build_worker_environment(settings: Mapping[str, str]) -> dict[str, str]:
    """Return this machine's environment, with the arithmetic `settings` that the cache keys include."""
    # Dask sets the trim threshold for its workers, which would override `_MALLOC_TUNABLES`.
    dropped_prefixes = (*_JAX_PREFIXES, *_NUMPY_PREFIXES, "MALLOC_TRIM_THRESHOLD_")
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_COMPILATION_CACHE_PREFIXES) or not name.startswith(dropped_prefixes)
    }
    defaults = {"GLIBC_TUNABLES": _MALLOC_TUNABLES, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return defaults | inherited | dict(settings) | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
