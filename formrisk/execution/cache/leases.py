"""Leases: a run locks a file in the cache for its duration, so that pruning skips the entries it uses."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from uuid import uuid4

from formrisk.execution.cache.store import Cache, CacheWriteError

if sys.platform != "win32":
    import fcntl


@contextmanager
def acquire_lease(cache: Cache) -> Iterator[Path]:
    path = cache.results_directory / f"{uuid4().hex}.lease"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("xb")
    except OSError as error:
        raise CacheWriteError(cache.directory, error) from error
    try:
        with file:
            # If the file system has no locks, the run recomputes any pruned entry.
            with suppress(OSError):
                _lock_file(file)
            yield path
    finally:
        with suppress(OSError):
            path.unlink()


def is_lease_held(path: Path) -> bool:
    """Return whether a process has locked `path`. The OS releases the lock when that process exits."""
    try:
        if sys.platform == "win32":
            path.rename(path)  # fails while the file is open
        else:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError | PermissionError)
    return False


def _lock_file(file: IO[bytes]) -> None:
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX)
