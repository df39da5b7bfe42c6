"""Shows and prunes the cache. It goes by formrisk's own file names, and touches nothing else."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from formrisk.core.errors import InputError
from formrisk.core.messages import Message
from formrisk.execution.cache.leases import is_lease_held
from formrisk.execution.cache.store import Cache

_ENTRY = re.compile(r"[0-9a-f]{64}\.(result|checkpoint|[0-9a-f]{32}\.part)")
_LEASE = re.compile(r"[0-9a-f]{32}\.lease")
_KINDS = {".result": "results", ".checkpoint": "checkpoints", ".part": "leftovers"}
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SECONDS |= {"hour": 3600, "hours": 3600, "day": 86_400, "days": 86_400, "week": 604_800, "weeks": 604_800}
_BYTES = {"b": 1} | {
    f"{prefix}{ending}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


class _File(NamedTuple):
    used: float
    size: int
    kind: str
    path: Path


def cache_usage() -> dict[str, Any]:
    """The cache's folder, what it holds, and whether a run is using it."""
    cache = Cache(Cache.get_default_directory())
    files = [*_entries(cache), *_generated(cache)]
    holds = {}
    for kind in (*_KINDS.values(), "datasets"):
        own = [file for file in files if file.kind == kind]
        oldest = datetime.fromtimestamp(min(own).used, UTC).isoformat(timespec="seconds") if own else None
        holds[kind] = {"files": len(own), "bytes": sum(file.size for file in own), "least_recent_use": oldest}
    return {
        "folder": str(cache.directory),
        "bytes": sum(file.size for file in files),
        "holds": holds,
        "in_use": any(is_lease_held(lease.path) for lease in _leases(cache)),
    }


def prune_cache(
    *,
    older_than: str | None = None,
    max_size: str | None = None,
    everything: bool = False,
    dry_run: bool = False,
) -> dict[str, int]:
    """Remove what has not been used for a time ("30d"), or the least recently used down to a size ("5GB").

    What a live run uses is spared, and the files of dataset plugins go only with `everything`.
    Returns the `files` and `bytes` removed, and the number of files `spared`.
    """
    if older_than is None and max_size is None and not everything:
        raise InputError(Message("execution.missing_prune_option"))
    age = room = float("inf")
    if older_than is not None:
        age = _parse_quantity(older_than, _SECONDS, Message("execution.invalid_age", value=older_than))
    if max_size is not None:
        room = _parse_quantity(max_size, _BYTES, Message("execution.invalid_size", value=max_size))
    cache, before = Cache(Cache.get_default_directory()), time.time() - age
    leases = {lease: is_lease_held(lease.path) for lease in _leases(cache)}
    # A run marks each entry that it uses, so these are all newer than its lease.
    busy_since = min((lease.used for lease, held in leases.items() if held), default=float("inf"))
    entries, generated = list(_entries(cache)), list(_generated(cache))
    size = sum(file.size for file in entries + generated)
    removed, spared = [], 0
    for file in sorted(entries, key=lambda file: (file.kind != "leftovers", file.used)):
        if everything or file.kind == "leftovers" or file.used < before or size > room:
            if file.used >= busy_since or (file.kind == "checkpoints" and any(leases.values())):
                spared += 1
                continue
            if not dry_run:
                file.path.unlink(missing_ok=True)
            removed.append(file)
            size -= file.size
    if everything and any(leases.values()):
        spared += len(generated)
    elif everything:
        removed += generated
        if generated and not dry_run:
            shutil.rmtree(cache.dataset_directory)
    for lease, held in leases.items():
        # A run that is just starting has made its lease but not yet locked it.
        if not held and not dry_run and lease.used < time.time() - 60:
            lease.path.unlink(missing_ok=True)
    return {"files": len(removed), "bytes": sum(file.size for file in removed), "spared": spared}


def _parse_quantity(text: str, units: dict[str, int], error_message: Message) -> float:
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", str(text).lower())
    if not found or (float(found[1]) and found[2] not in units):
        raise InputError(error_message)
    return float(found[1]) * units.get(found[2], 0)


def _entries(cache: Cache) -> Iterator[_File]:
    for path in cache.results_directory.glob("[0-9a-f][0-9a-f]/*"):
        if _ENTRY.fullmatch(path.name) and path.name.startswith(path.parent.name):
            yield from _described(path, _KINDS[path.suffix])


def _leases(cache: Cache) -> Iterator[_File]:
    for path in cache.results_directory.glob("*.lease"):
        if _LEASE.fullmatch(path.name):
            yield from _described(path, "leases")


def _generated(cache: Cache) -> Iterator[_File]:
    for path in () if cache.dataset_directory.is_symlink() else cache.dataset_directory.rglob("*"):
        yield from _described(path, "datasets")


def _described(path: Path, kind: str) -> Iterator[_File]:
    with suppress(FileNotFoundError):  # a run may be renaming it
        if not path.is_dir():
            status = path.lstat()
            yield _File(status.st_mtime, status.st_size, kind, path)
