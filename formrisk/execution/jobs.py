"""Jobs and their cache keys. A job records every input of one result, so its hash is the cache key."""

from collections.abc import Callable, Mapping
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from formrisk.core.errors import InputError
from formrisk.core.file_hashes import combine_hashes, file_sha256, iter_files
from formrisk.core.messages import Message, Text
from formrisk.core.plugin_contracts import Network
from formrisk.core.records import digest, from_bytes, record, serialize_settings, to_bytes
from formrisk.execution.cache.file_stats import (
    FileModifiedError,
    FileStat,
    FileStats,
    check_files_unmodified,
    read_file_stat,
)
from formrisk.execution.cache.fingerprints import Codebase, SourcePackage
from formrisk.execution.cache.store import Cache, CacheKey
from formrisk.execution.environment import get_arithmetic_settings
from formrisk.execution.workers.devices import CPU, Backend, find_backend


class Job(Protocol):
    """A record that refers to earlier results by key, and reads only the files whose paths it contains.

    A job that contains a `Network` runs on the accelerator, unless its class sets `cpu_only = True`.
    """

    @property
    def affinity(self) -> str:
        """Jobs with equal affinity run on one worker if possible, to reuse loaded data and compiled code."""
        ...

    def run(self, cache: Cache) -> Any: ...


@record
class Exclusion:
    """A placeholder result, with the reason why the job produced no value."""

    reason: Text


@record
class JobDependencies:
    """A job's cache key, and the code and files outside the job record that the key covers."""

    key: CacheKey
    modules: tuple[str, ...]  # that define the classes in the job
    third_party_packages: tuple[str, ...]  # that define those classes or their bases
    file_hashes: Mapping[Path, str]  # SHA-256 of each file or directory in the job
    uses_accelerator: bool


class JobHasher:
    """Computes cache keys. It reads each file once, so it must not outlive a run."""

    def __init__(self, backend: Callable[[], Backend] = find_backend) -> None:
        self.codebase = Codebase()
        self.settings = get_arithmetic_settings()
        self.backend_used = CPU
        self._find_backend = backend
        self._settings_sha256 = digest(self.settings)
        self._file_hashes: dict[Path, str] = {}
        self.input_file_stats: dict[Path, dict[str, FileStat]] = {}

    def hash_file(self, path: Path) -> str:
        """Return the SHA-256 of the file at `path`, or the combined hash of all files in a directory."""
        if path not in self._file_hashes:
            try:
                self.input_file_stats[path], self._file_hashes[path] = _stat_and_hash(path)
            except OSError as error:
                raise InputError(
                    Message("execution.unreadable_file", path=path, reason=error.strerror)
                ) from error
        return self._file_hashes[path]

    def get_package(self, package: str) -> SourcePackage:
        return self.codebase.get_package(package)

    def compute_key(self, value: Any) -> CacheKey:
        return self.compute_dependencies(value).key

    def compute_dependencies(self, value: Any) -> JobDependencies:
        classes: set[type] = set()
        file_hashes: dict[Path, str] = {}

        def serialize_content(part: Any) -> Any:
            if isinstance(part, Path):
                file_hashes[part] = self.hash_file(part)
                # The file name selects the reader and appears in messages.
                return [part.name, file_hashes[part]]
            if not isinstance(part, BaseModel):
                return serialize_settings(part)
            classes.add(type(part))
            return [
                type(part).__module__,
                type(part).__qualname__,
                digest(dict(part), fallback=serialize_parameter, record_classes=classes),
            ]

        def serialize_parameter(part: Any) -> Any:
            if isinstance(part, set | frozenset):
                return sorted(
                    digest(member, fallback=serialize_parameter, record_classes=classes) for member in part
                )
            return serialize_content(part) if isinstance(part, Path | BaseModel) else to_jsonable_python(part)

        value_sha256 = digest(value, fallback=serialize_content, record_classes=classes)
        packages = self.codebase.find_third_party_packages(classes)
        has_network = any(issubclass(cls, Network) for cls in classes)
        backend = self._accelerator if has_network and not getattr(value, "cpu_only", False) else CPU
        key = digest(
            value_sha256, self.codebase.get_fingerprint(packages).sha256, self._settings_sha256, backend.name
        )
        return JobDependencies(
            key, tuple(sorted({cls.__module__ for cls in classes})), packages, file_hashes, backend != CPU
        )

    def get_file_stats(self, dependencies: JobDependencies) -> FileStats:
        code_stats = self.codebase.get_file_stats(dependencies.third_party_packages)
        if not dependencies.file_hashes:
            return code_stats
        return {
            **code_stats,
            **{
                name: stat
                for path in dependencies.file_hashes
                for name, stat in self.input_file_stats[path].items()
            },
        }

    def check_unmodified(self) -> None:
        """Raise `FileModifiedError` if code was written, or an input's content changed, after hashing."""
        for package in self.codebase.packages.values():
            check_files_unmodified(package.file_stats)
        for path, file_stats in self.input_file_stats.items():
            try:
                check_files_unmodified(file_stats)
            except FileModifiedError:
                # Backups and file sync touch files without changing them.
                if not path.exists():
                    raise
                current_stats, sha256 = _stat_and_hash(path)
                if sha256 != self._file_hashes[path]:
                    raise
                self.input_file_stats[path] = current_stats

    @cached_property
    def _accelerator(self) -> Backend:
        self.backend_used = self._find_backend()
        return self.backend_used


def _stat_and_hash(path: Path) -> tuple[dict[str, FileStat], str]:
    """Return the file stats and the hash of `path`. Stats come first, to detect a write during hashing."""
    files_by_name = {file.relative_to(path).as_posix(): file for file in sorted(iter_files(path))}
    file_stats = {str(file): read_file_stat(file) for file in (path, *files_by_name.values())}
    if not path.is_dir():
        return file_stats, file_sha256(path)
    return file_stats, combine_hashes({name: file_sha256(file) for name, file in files_by_name.items()})


def encode_payload(message: Any) -> bytes:
    """Serialize an inter-process `message`. Unlike a cache entry, it may contain paths and plugins."""
    return to_bytes(
        message, lambda value: str(value) if isinstance(value, Path) else serialize_settings(value)
    )


def decode_payload(data: bytes) -> Any:
    return from_bytes(data, _deserialize_object)


def _deserialize_object(serialized: Any) -> Path | BaseModel:
    if isinstance(serialized, str):
        return Path(serialized)
    module, class_name, parameters = serialized
    model_class: type[BaseModel] = getattr(import_module(module), class_name)
    return model_class.model_validate_json(parameters)
