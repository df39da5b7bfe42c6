"""Locates the raw files of a run by name and hash, even if their directory has moved."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Literal

from formrisk.bundle.bundle_reader import Bundle
from formrisk.core.errors import InputError
from formrisk.core.file_hashes import file_sha256
from formrisk.core.messages import Message
from formrisk.core.records import record
from formrisk.intake.tables.file_finder import decode_file_name
from formrisk.pipeline.portable_paths import EXTERNAL_PREFIX, GENERATED_PREFIX

MAX_SEARCH_ENTRIES = 2_000_000  # limit on the files and directories that one search visits

PathParts = tuple[str, ...]


@record
class RawFile:
    name: str  # the path recorded in the bundle
    state: Literal["same", "changed", "missing"]
    path: Path | None
    is_manifest: bool


def iter_files_breadth_first(directory: Path, max_entries: int = MAX_SEARCH_ENTRIES) -> Iterator[Path]:
    """Yield the regular files under `directory`, visiting at most `max_entries` entries.

    Symbolic links are followed, because data directories often consist of them.
    """
    queue, visited = deque([directory.absolute()]), set()
    remaining_entries = max_entries
    while queue:
        current_directory = queue.popleft()
        with suppress(OSError):
            real_path = current_directory.resolve()
            if real_path in visited:
                continue
            visited.add(real_path)
            for entry in sorted(os.scandir(current_directory), key=lambda entry: entry.name):
                remaining_entries -= 1
                if remaining_entries < 0:
                    return
                if entry.is_file():
                    yield Path(entry.path)
                elif entry.is_dir() and entry.name not in (".git", "site-packages", "node_modules"):
                    queue.append(Path(entry.path))


def require_directory(directory: Path | str) -> Path:
    if not Path(directory).is_dir():
        raise InputError(Message("audit.inputs_not_a_directory", path=directory))
    return Path(directory)


def get_data_hashes(bundle: Bundle) -> dict[str, str]:
    """Return the SHA-256 of each input file by path, excluding the manifest and generated files."""
    inputs, manifest_file = bundle.provenance["inputs"], bundle.provenance.get("manifest_file")
    return {
        entry["path"]: entry["sha256"]
        for entry in inputs
        if not is_generated(entry["path"]) and entry["path"] != manifest_file
    }


def locate_raw_files(bundle: Bundle, candidates: Iterable[Path]) -> list[RawFile]:
    """Locate each non-generated input file among `candidates`. No other file is opened.

    The files must keep their relative layout, so a copy elsewhere cannot hide a modified file.
    """
    inputs = [
        (entry["path"], entry["sha256"])
        for entry in bundle.provenance["inputs"]
        if not is_generated(entry["path"])
    ]
    required_names = {_split_path(name)[-1:] for name, _ in inputs}
    candidates_by_name: dict[str, dict[PathParts, Path]] = defaultdict(dict)
    for candidate in candidates:
        if (name := decode_file_name(candidate.name),) in required_names:
            candidates_by_name[name][_split_path(candidate.as_posix())] = candidate
    finder, manifest_file = _RawFileFinder(candidates_by_name), bundle.provenance.get("manifest_file")
    # Group by the number of ".." components: the names of the parent directories are not recorded.
    groups = defaultdict(list)
    for name, sha256 in inputs:
        is_independent = name.startswith(EXTERNAL_PREFIX) or name == manifest_file
        groups[None if is_independent else name.split("/").count("..")].append((name, sha256))
    raw_files = []
    for parent_levels, group in groups.items():
        paths = (
            [finder.find_file(name, sha256) for name, sha256 in group]
            if parent_levels is None
            else finder.find_file_group(group)
        )
        for (name, sha256), path in zip(group, paths, strict=True):
            state: Literal["same", "changed"] = (
                "same" if path and finder.compute_sha256(path) == sha256 else "changed"
            )
            raw_files.append(RawFile(name, state if path else "missing", path, name == manifest_file))
    return raw_files


class _RawFileFinder:
    def __init__(self, candidates_by_name: dict[str, dict[PathParts, Path]]) -> None:
        self._candidates_by_name = candidates_by_name
        self.compute_sha256 = cache(_compute_sha256_or_empty)

    def find_file(self, name: str, sha256: str) -> Path | None:
        """Return a candidate that shares the longest path suffix with `name`, preferring a hash match."""
        parts, paths = _split_path(name.removeprefix(EXTERNAL_PREFIX)), list[Path]()
        for start in range(len(parts)):
            paths = paths or [
                path
                for candidate_parts, path in self._get_candidates(parts).items()
                if candidate_parts[start - len(parts) :] == parts[start:]
            ]
        return next((path for path in paths if self.compute_sha256(path) == sha256), next(iter(paths), None))

    def find_file_group(self, group: Sequence[tuple[str, str]]) -> list[Path | None]:
        """Return the paths of `group` under the base directory that has the most hash matches."""
        names = [tuple(part for part in _split_path(name) if part != "..") for name, _ in group]
        directory_levels = zip(*(parts[:-1] for parts in names), strict=False)
        common_prefix_length = len(list(takewhile(lambda level: len(set(level)) == 1, directory_levels)))
        suffixes = [parts[common_prefix_length:] for parts in names]
        bases_by_suffix: dict[PathParts, list[PathParts]] = defaultdict(list)
        for length in set(map(len, suffixes)):
            for candidate in (
                candidate
                for paths in self._candidates_by_name.values()
                for candidate in paths
                if len(candidate) >= length
            ):
                bases_by_suffix[candidate[len(candidate) - length :]].append(
                    candidate[: len(candidate) - length]
                )
        file_counts_by_base = Counter(base for suffix in suffixes for base in bases_by_suffix.get(suffix, ()))

        def get_paths_under(base: PathParts) -> list[Path | None]:
            return [self._get_candidates(suffix).get(base + suffix) for suffix in suffixes]

        best_match_count = -1
        best_paths: list[Path | None] = [None] * len(group)
        for base, file_count in file_counts_by_base.most_common():
            if file_count <= best_match_count:
                break
            paths = get_paths_under(base)
            match_count = sum(
                bool(path) and self.compute_sha256(path) == sha256
                for path, (_, sha256) in zip(paths, group, strict=True)
            )
            if match_count > best_match_count:
                best_match_count, best_paths = match_count, paths
        return best_paths

    def _get_candidates(self, parts: PathParts) -> dict[PathParts, Path]:
        return self._candidates_by_name.get(parts[-1], {}) if parts else {}


def is_generated(name: str) -> bool:
    return name.startswith(GENERATED_PREFIX)


def _split_path(name: str) -> PathParts:
    return tuple(map(decode_file_name, PurePosixPath(name).parts))


def _compute_sha256_or_empty(path: Path) -> str:
    try:
        return file_sha256(path)
    except OSError:
        return ""
