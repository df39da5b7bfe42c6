"""Lists the input files of a run, and rewrites their paths to contain nothing machine-specific."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from formrisk.core.messages import Message
from formrisk.core.records import digest
from formrisk.pipeline.stages.case_entries import CaseEntry

MAX_PARENT_LEVELS = 2  # the maximum number of `..` components in a path relative to the manifest
EXTERNAL_PREFIX = "external/"  # for a file outside those parent directories
GENERATED_PREFIX = "generated/"  # for a file that a dataset plugin wrote


def get_case_files(entry: CaseEntry) -> dict[str, Path]:
    """Return the files of a case by role."""
    case, evidence = entry.case, entry.case.evidence
    files = {"cad": case.cad, "fixture": case.fixture, "scan": evidence.scan, "datums": evidence.datums}
    scans = {f"scan.{sensor}": path for sensor, path in evidence.component_scans.items()}
    return {role: path for role, path in files.items() if path} | scans | dict(evidence.files)


def get_input_locations_path(cache_directory: Path, inputs: Iterable[Mapping[str, str]]) -> Path:
    """Return the path of the cache file that lists the absolute paths of `inputs`."""
    return cache_directory / "places" / f"{digest(sorted(file['sha256'] for file in inputs))}.json"


class PathRewriter:
    """Rewrites absolute paths, alone or inside messages."""

    def __init__(self, base_directory: Path, dataset_directory: Path, input_paths: Iterable[Path]) -> None:
        self._base_directory = _normalize_path(base_directory)
        self._dataset_directory = dataset_directory
        self._input_paths = {str(path): path for path in input_paths if path.is_absolute()}
        unique_parts = {_normalize_path(path).parts for path in self._input_paths.values()}
        self._suffix_counts = Counter(
            parts[start:] for parts in unique_parts for start in range(1, len(parts))
        )
        # A traceback or a cache error can contain paths that are not inputs.
        aliases = {
            dataset_directory.parent: "<cache>",
            Path(sys.prefix): "<python>",
            self._base_directory: ".",
            Path.home(): "~",
        }
        self._directory_aliases = {
            f"{directory}{os.sep}": f"{alias}/" for directory, alias in aliases.items() if directory.name
        }
        # Longest first, so that the pattern does not match a prefix of a longer path.
        longest_first = sorted([*self._input_paths, *self._directory_aliases], key=len, reverse=True)
        self._path_pattern = re.compile(rf"(?<![\w.])(?:{'|'.join(map(re.escape, longest_first))})")

    def rewrite_path(self, path: Path) -> str:
        path = _normalize_path(path)
        if path.is_relative_to(self._dataset_directory):
            return f"{GENERATED_PREFIX}{path.relative_to(self._dataset_directory).as_posix()}"
        for level, base in enumerate(
            [self._base_directory, *self._base_directory.parents][: MAX_PARENT_LEVELS + 1]
        ):
            # A path relative to a parent of the home directory would contain the user name.
            if path.is_relative_to(base) and not (level and base in Path.home().parents):
                return "../" * level + path.relative_to(base).as_posix()
        return EXTERNAL_PREFIX + self._find_unique_suffix(path)

    def _find_unique_suffix(self, path: Path) -> str:
        """Return the shortest suffix of `path` that is unique among the inputs.

        The suffix never includes the name of the home directory.
        """
        length = 1
        for parent in path.parents:
            if self._suffix_counts[path.parts[-length:]] < 2 or parent in (Path.home(), parent.parent):
                break
            length += 1
        return "/".join(path.parts[-length:])

    def __call__(self, value: Any) -> Any:
        """Return `value` as JSON data, with the absolute paths rewritten."""
        if isinstance(value, Path):
            return self.rewrite_path(value)
        if isinstance(value, Message):
            return value.map_parameters(self)
        if isinstance(value, Mapping):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        if isinstance(value, str) and os.sep in value:
            return self._path_pattern.sub(lambda match: self._rewrite_match(match[0]), value)
        return value

    def _rewrite_match(self, text: str) -> str:
        return self._directory_aliases.get(text) or self.rewrite_path(self._input_paths[text])


def _normalize_path(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))
