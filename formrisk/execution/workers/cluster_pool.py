"""Sends jobs to a Dask cluster whose machines share the cache and the data."""

import logging
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from formrisk.core.errors import FormriskError, InputError
from formrisk.core.messages import Message
from formrisk.execution.cache.leases import acquire_lease
from formrisk.execution.cache.store import Cache, CacheKey
from formrisk.execution.environment import read_seconds_variable
from formrisk.execution.jobs import JobHasher, decode_payload, encode_payload
from formrisk.execution.workers.devices import Backend
from formrisk.execution.workers.local_pool import ReplyCallback
from formrisk.execution.workers.worker_process import JobInterruption, JobOutcome, JobRequest

try:
    from distributed import Client, KilledWorker
    from distributed.versions import VersionMismatchWarning

    from formrisk.execution.workers import dask_worker
except ImportError as error:
    raise InputError(Message("execution.dask_not_installed")) from error

_CONNECT_TIMEOUT_SECONDS = 10.0
_POLL_INTERVAL_SECONDS = 2


class ClusterPool:
    def __init__(self, address: str, cache: Cache, hasher: JobHasher, max_jobs: int | None) -> None:
        self._address, self._hasher = address, hasher
        self._timeout_seconds = read_seconds_variable("FORMRISK_CLUSTER_WAIT_SECONDS", 600)
        self._futures: dict[CacheKey, Any] = {}  # Dask releases a task that has no future
        self._checked_packages: set[str] = set()
        self._last_poll_time = self._last_worker_time = time.monotonic()
        self._has_warned = False
        with ExitStack() as exit_stack:
            lease_path = exit_stack.enter_context(acquire_lease(cache))
            self._context = dask_worker.RunContext(
                lease_path,
                cache.directory,
                Path.cwd(),
                hasher.settings,
                hasher.codebase.get_fingerprint(),
                max_jobs,
            )
            self._client = self._connect()
            exit_stack.callback(self._disconnect)
            self._wait_for_worker()
            self._check_workers()
            self._exit_stack = exit_stack.pop_all()

    @cached_property
    def backend(self) -> Backend:
        self._wait_for_worker()
        backends = {
            address: decode_payload(response)
            for address, response in self._run_on_workers(
                dask_worker.get_worker_backend, self._context
            ).items()
        }
        addresses_by_backend = {backend.name: address for address, backend in backends.items()}
        if len(addresses_by_backend) != 1:
            workers = [
                Message("execution.worker_backend", address=address, backend=name)
                for name, address in sorted(addresses_by_backend.items())
            ]
            raise InputError(Message("execution.mixed_backends", workers=workers))
        common_backend: Backend = next(iter(backends.values()))
        return common_backend

    def submit(self, requests: Sequence[JobRequest], on_reply: ReplyCallback) -> None:
        packages = {package for request in requests for package in request.dependencies.third_party_packages}
        if not packages <= self._checked_packages:
            self._checked_packages |= packages
            self._check_workers()
        for request in requests:
            dependencies = request.dependencies
            fingerprint = self._hasher.codebase.get_fingerprint(dependencies.third_party_packages)
            task = dask_worker.RemoteTask(
                self._context,
                dependencies,
                fingerprint.sha256,
                self._hasher.backend_used.name,
                request.affinity,
            )
            try:
                future = self._futures[dependencies.key] = self._client.submit(
                    dask_worker.run_task,
                    encode_payload(task),
                    request.encode_job(),
                    key=f"formrisk-{uuid4().hex}",
                )
            except Exception as error:
                raise self._build_cluster_error(error) from error
            future.add_done_callback(partial(self._handle_task_done, dependencies.key, on_reply))

    def check_health(self) -> None:
        if time.monotonic() - self._last_poll_time >= _POLL_INTERVAL_SECONDS:
            self._has_workers()

    def close(self) -> None:
        self._exit_stack.close()

    def _connect(self) -> Any:
        try:
            # `_check_workers` rejects a version mismatch.
            with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
                timeout = min(_CONNECT_TIMEOUT_SECONDS, max(self._timeout_seconds, 1))
                if not self._address.strip():  # Dask would start a local cluster
                    raise ValueError(Message("execution.empty_address"))
                return Client(self._address, timeout=timeout, set_as_default=False)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            reason = error.args[0] if error.args and isinstance(error.args[0], Message) else str(error)
            raise InputError(
                Message("execution.scheduler_unreachable", address=self._address, reason=reason)
            ) from error

    def _has_workers(self) -> bool:
        """Return whether the cluster has a worker, or raise if it has had none for `_timeout_seconds`.

        A cluster can be empty temporarily, while its batch jobs are queued or replaced.
        """
        self._last_poll_time = time.monotonic()
        try:
            has_workers = bool(self._client.nthreads())
        except Exception as error:
            raise self._build_cluster_error(error) from error
        if has_workers:
            self._last_worker_time, self._has_warned = self._last_poll_time, False
        elif self._last_poll_time - self._last_worker_time >= self._timeout_seconds:
            raise FormriskError(
                Message(
                    "execution.no_dask_workers", address=self._address, timeout_seconds=self._timeout_seconds
                )
            )
        elif not self._has_warned:
            self._has_warned = True
            logging.getLogger(__name__).warning(
                Message("execution.waiting_for_dask_worker", address=self._address)
            )
        return has_workers

    def _wait_for_worker(self) -> None:
        while not self._has_workers():
            time.sleep(0.5)

    def _check_workers(self) -> None:
        packages = sorted(self._checked_packages)
        responses = self._run_on_workers(
            dask_worker.check_worker,
            (self._context, packages, self._hasher.codebase.get_fingerprint(packages)),
        )
        # Report one worker per distinct reason, to keep the error short on a large cluster.
        addresses_by_reason = {
            reason: address for address in sorted(responses) if (reason := decode_payload(responses[address]))
        }
        if addresses_by_reason:
            self._hasher.check_unmodified()  # a local edit also causes a mismatch with the workers
            raise InputError(
                *(
                    dask_worker.build_rejection(address, reason)
                    for reason, address in addresses_by_reason.items()
                )
            )

    def _run_on_workers(self, function: Callable[..., Any], message: Any) -> dict[str, Any]:
        """Call `function` on every worker and return the responses by address, omitting workers that exit."""
        try:
            responses = self._client.run(function, encode_payload(message), on_error="return")
        except Exception as error:
            raise self._build_cluster_error(error) from error
        for address, response in responses.items():
            if isinstance(response, FormriskError):
                raise InputError(dask_worker.build_rejection(address, response.message))
            if isinstance(response, Exception) and not isinstance(response, OSError):
                reason = Message(
                    "execution.dask_worker_exception", type=type(response).__name__, detail=str(response)
                )
                raise InputError(dask_worker.build_rejection(address, reason))
        return {
            address: response for address, response in responses.items() if not isinstance(response, OSError)
        }

    def _handle_task_done(self, key: CacheKey, on_reply: ReplyCallback, future: Any) -> None:
        self._futures.pop(key, None)
        try:
            on_reply(decode_payload(future.result()))
        except KilledWorker:
            on_reply(JobOutcome(key, error=Message("execution.dask_workers_killed"), crashed=True))
        except ImportError as error:
            on_reply(
                JobInterruption(key, "rejected", Message("execution.dask_import_failed", reason=str(error)))
            )
        except BaseException as error:  # `CancelledError` is not an `Exception`
            on_reply(self._build_cluster_error(error))

    def _build_cluster_error(self, error: BaseException) -> FormriskError:
        cause = str(error).strip().partition("\n")[0]
        return FormriskError(
            Message(
                "execution.cluster_failed", address=self._address, type=type(error).__name__, detail=cause
            )
        )

    def _disconnect(self) -> None:
        with suppress(Exception):  # unreachable workers stop their processes after an idle timeout
            if self._client.status == "running":
                self._client.cancel(list(self._futures.values()))
                self._client.run(
                    dask_worker.release_run,
                    encode_payload(self._context),
                    on_error="ignore",
                    callback_timeout=10,
                )
        with suppress(Exception):
            self._client.close()
