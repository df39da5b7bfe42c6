"""Rewrites the paths in a bundle's manifest to the current locations of the raw files."""

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from formrisk.audit.raw_files import RawFile
from formrisk.pipeline.portable_paths import EXTERNAL_PREFIX, MAX_PARENT_LEVELS


def find_manifest_directory(raw_files: Sequence[RawFile]) -> Path | None:
    for file in sorted(raw_files, key=lambda file: (file.is_manifest, file.name.count("/"))):
        if file.state == "same" and file.path and not file.name.startswith(("../", EXTERNAL_PREFIX)):
            return file.path.parents[min(file.name.count("/"), len(file.path.parents) - 1)]
    return None


class ManifestPathRewriter:
    """Rewrites each manifest path that no longer resolves to its original file or directory."""

    def __init__(
        self, raw_files: Sequence[RawFile], base_directory: Path, inputs_directory: Path | None
    ) -> None:
        self._base_directory = base_directory
        self._inputs_directory = inputs_directory
        self._paths_by_name: dict[str, Path] = {}
        self._external_paths: dict[str, Path] = {}  # by trailing path components
        for file in raw_files:
            if file.path is None or file.is_manifest:
                continue
            if file.name.startswith(EXTERNAL_PREFIX):
                self._external_paths |= {
                    parent.name: parent
                    for parent in file.path.parents
                    if parent.name not in self._external_paths
                }
                self._external_paths[file.name.removeprefix(EXTERNAL_PREFIX)] = file.path
                continue
            parts = file.name.split("/")
            for length, path in zip(range(len(parts), 0, -1), [file.path, *file.path.parents], strict=False):
                self._paths_by_name.setdefault("/".join(parts[:length]), path)

    def __call__(self, value: Any, key: str = "") -> Any:
        if isinstance(value, Mapping):
            return {name: self(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self(item, key) for item in value]
        if not isinstance(value, str) or key in ("type", "name"):
            return value
        stored_path, separator, sheet = value.replace("\\", "/").partition("#")
        name = posixpath.normpath(stored_path)
        path = self._resolve_name(name)
        if path is None or path.resolve() == (self._base_directory / name).resolve():
            return value
        return f"{path}{separator}{sheet}"

    def _resolve_name(self, name: str) -> Path | None:
        if name in self._paths_by_name:
            return self._paths_by_name[name]
        if "*" in posixpath.basename(name) and (directory := self._resolve_name(posixpath.dirname(name))):
            return directory / posixpath.basename(name)
        if not name.startswith((EXTERNAL_PREFIX, "../" * (MAX_PARENT_LEVELS + 1))):
            return None
        parts = name.split("/")
        suffixes = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next(
            (self._external_paths[suffix] for suffix in suffixes if suffix in self._external_paths),
            self._inputs_directory,
        )
