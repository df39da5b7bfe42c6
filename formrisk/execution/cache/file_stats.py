"""Detects files that are modified after they were hashed."""

import os
from collections.abc import Mapping
from pathlib import Path

from formrisk.core.errors import InputError
from formrisk.core.messages import Message

FileStat = tuple[int, ...]
FileStats = Mapping[str, FileStat]  # by path


class FileModifiedError(InputError):
    """A file was modified after it was hashed, so no result computed from it may be cached."""

    def __init__(self, path: str) -> None:
        super().__init__(Message("execution.file_modified", path=path))
        self.path = path


def read_file_stat(path: Path | str) -> FileStat:
    """Return the size, mtime and ctime of `path`, or `()` if it is missing.

    The ctime changes even when a copy preserves the mtime and the size.
    """
    try:
        stat = os.stat(path)  # noqa: PTH116 - hundreds of calls per job; `Path` doubles their cost
    except OSError:
        return ()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def check_files_unmodified(file_stats: FileStats) -> None:
    for path, expected_stat in file_stats.items():
        if read_file_stat(path) != expected_stat:
            raise FileModifiedError(path)
