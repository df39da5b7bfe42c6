"""The code that runs inside a Dask worker. It uses a `LocalPool`, so results equal those of a local run.

Arguments and return values are bytes from `encode_payload`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import invalidate_caches
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock, Timer
from typing import Any

from distributed import get_worker

from formrisk.core.errors import InputError
from formrisk.core.messages import Message, Text
from formrisk.core.records import record
from formrisk.execution.cache.file_stats import FileModifiedError
from formrisk.execution.cache.fingerprints import MISSING_SOURCE, CodeFingerprint
from formrisk.execution.cache.store import Cache, is_visible
from formrisk.execution.jobs import JobDependencies, JobHasher, decode_payload, encode_payload
from formrisk.execution.workers.local_pool import LocalPool
from formrisk.execution.workers.worker_process import JobInterruption, JobOutcome, JobRequest, WorkerReply

_IDLE_TIMEOUT_SECONDS = 60  # stops a run's processes if its client was killed


@record
class RunContext:
    """The properties of a run that a Dask worker needs."""

    lease_path: Path  # identifies the run, and shows whether the cache is shared
    cache_directory: Path
    cwd: Path
    settings: Mapping[str, str]
    installation: CodeFingerprint  # must be equal on every machine, for any job
    max_jobs: int | None  # concurrent jobs per Dask worker


@record
class RemoteTask:
    context: RunContext
    dependencies: JobDependencies
    code_sha256: str
    backend: str
    affinity: str


def build_rejection(address: str, reason: Text) -> Message:
    return Message("execution.dask_worker_rejected", address=address, reason=reason)


def check_worker(message: bytes, dask_worker: Any) -> bytes:
    """Return the reason why this worker cannot run jobs from the requested packages, or None if it can."""
    context, packages, fingerprint = decode_payload(message)
    try:
        with _open_session(context, dask_worker) as session, session.lock:
            _check_fingerprint(fingerprint, session.hasher.codebase.get_fingerprint(packages))
    except InputError as error:
        return encode_payload(error.message)
    return encode_payload(None)


def get_worker_backend(encoded_context: bytes, dask_worker: Any) -> bytes:
    with _open_session(decode_payload(encoded_context), dask_worker) as session:
        return encode_payload(session.pool.backend)


def run_task(message: bytes, job: bytes) -> bytes:
    """Run a job and return the reply. `job` is not decoded here, so only the child imports its plugins."""
    task, worker = decode_payload(message), get_worker()
    try:
        with _open_session(task.context, worker) as session:
            return encode_payload(
                session.execute_task(task, job, worker.state.tasks.get(worker.get_current_task()))
            )
    except InputError as error:
        return encode_payload(
            JobInterruption(task.dependencies.key, "rejected", build_rejection(worker.address, error.message))
        )


def release_run(encoded_context: bytes) -> None:
    _close_session(decode_payload(encoded_context).lease_path)


class _RunSession:
    """The processes and the hasher of one run on this Dask worker."""

    def __init__(self, context: RunContext, thread_count: int) -> None:
        invalidate_caches()  # packages may have been installed since this process started
        self.hasher = JobHasher()
        _check_fingerprint(context.installation, self.hasher.codebase.get_fingerprint())
        if not is_visible(context.lease_path):
            raise InputError(Message("execution.cache_not_shared", directory=context.cache_directory))
        self._context = context
        cwd = context.cwd if context.cwd.is_dir() else None
        self.pool = LocalPool(
            Cache(context.cache_directory),
            context.settings,
            min(thread_count, context.max_jobs or thread_count),
            cwd,
        )
        self.lock = Lock()
        self.task_count = 0
        self.is_closed = False
        self.idle_timer: Timer | None = None

    def execute_task(self, task: RemoteTask, job: bytes, task_state: Any) -> WorkerReply:
        replies: SimpleQueue[WorkerReply | Exception] = SimpleQueue()
        with self.lock:
            self.pool.submit([self._build_request(task, job)], replies.put)
        while not self.is_closed:
            try:
                reply = replies.get(timeout=0.5)
            except Empty:
                # Dask cannot stop a running task. It only marks it cancelled, e.g. if the client is killed.
                if task_state and task_state.state == "cancelled":
                    _close_session(self._context.lease_path)
                continue
            if isinstance(reply, Exception):
                raise reply
            if isinstance(reply, JobInterruption) and reply.cause == "file_modified":
                with self.lock, suppress(FileModifiedError):
                    # Refresh the stats, so that the retry accepts a file that was only touched.
                    self.hasher.check_unmodified()
            return reply
        return JobOutcome(task.dependencies.key, error=Message("execution.worker_stopped"), crashed=True)

    def _build_request(self, task: RemoteTask, job: bytes) -> JobRequest:
        """Check the task's code, backend and files. Done for each job, as a worker can join at any time."""
        codebase, packages = self.hasher.codebase, task.dependencies.third_party_packages
        if codebase.get_fingerprint(packages).sha256 != task.code_sha256:
            raise InputError(Message("execution.code_differs"))
        if task.dependencies.uses_accelerator and (name := self.pool.backend.name) != task.backend:
            raise InputError(Message("execution.backend_differs", worker_backend=name, backend=task.backend))
        file_stats = dict(codebase.get_file_stats(packages))
        for path, sha256 in task.dependencies.file_hashes.items():
            worker_path = self._context.cwd / path
            if not worker_path.exists():
                raise InputError(Message("execution.data_not_shared", path=worker_path))
            if self.hasher.hash_file(worker_path) != sha256:
                raise InputError(Message("execution.data_differs", path=worker_path))
            file_stats |= self.hasher.input_file_stats[worker_path]
        return JobRequest(task.dependencies, task.affinity, file_stats, lambda: job)


_sessions: dict[Path, _RunSession] = {}
_sessions_lock = Lock()


@contextmanager
def _open_session(context: RunContext, worker: Any) -> Iterator[_RunSession]:
    with _sessions_lock:
        session = _sessions[context.lease_path] = _sessions.get(context.lease_path) or _RunSession(
            context, worker.state.nthreads
        )
        session.task_count += 1
        if session.idle_timer:
            session.idle_timer.cancel()
    try:
        yield session
    finally:
        with _sessions_lock:
            session.task_count -= 1
            if not session.task_count and not session.is_closed:
                session.idle_timer = Timer(_IDLE_TIMEOUT_SECONDS, _close_session, (context.lease_path, True))
                session.idle_timer.daemon = True
                session.idle_timer.start()


def _close_session(lease_path: Path, only_if_idle: bool = False) -> None:
    with _sessions_lock:
        if (session := _sessions.get(lease_path)) is None or (only_if_idle and session.task_count):
            return
        del _sessions[lease_path]
        session.is_closed = True
        if session.idle_timer:
            session.idle_timer.cancel()
    session.pool.close()


def _check_fingerprint(expected: CodeFingerprint, actual: CodeFingerprint) -> None:
    packages = sorted(
        name
        for name in {*expected.source_hashes, *actual.source_hashes}
        if expected.source_hashes.get(name) != actual.source_hashes.get(name)
    )
    if missing := [name for name in packages if actual.source_hashes.get(name) == MISSING_SOURCE]:
        raise InputError(Message("execution.packages_missing", packages=missing))
    differences = [Message("execution.source_differs", package=name) for name in packages]
    for name in sorted({*expected.versions, *actual.versions}):
        if (version := expected.versions.get(name)) != (worker_version := actual.versions.get(name)):
            differences.append(_describe_difference(name, version, worker_version))
    if differences:
        raise InputError(Message("execution.installation_differs", differences=differences))


def _describe_difference(name: str, version: str | None, worker_version: str | None) -> Message:
    if worker_version is None:
        return Message("execution.missing_on_worker", name=name, version=version)
    if version is None:
        return Message("execution.only_on_worker", name=name, worker_version=worker_version)
    return Message("execution.version_differs", name=name, version=version, worker_version=worker_version)
