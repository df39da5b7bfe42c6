"""Jobs that workers can import."""

import ctypes
import os
import resource
import signal
import time
from pathlib import Path

import numpy as np

from formrisk.core.errors import InputError
from formrisk.core.messages import Message
from formrisk.core.records import record


@record
class ScriptedJob:
    """Fails in the way that `action` names, or else returns `action`."""

    action: str
    affinity: str = ""

    def run(self, cache):
        if self.action == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.action == "input_error":
            raise InputError("bad.csv:3: invalid value.")
        if self.action == "two_errors":
            raise InputError(
                Message("execution.file_modified", path="bad.csv:3"), Message("execution.worker_stopped")
            )
        if self.action == "exit":
            raise SystemExit(3)
        print("output from a library")
        return 1 / 0 if self.action == "exception" else self.action


@record
class ReadFileJob:
    """Reads `path`. If `text` is set, it first overwrites the file once with `text`, preserving its mtime."""

    path: Path
    text: str = ""
    affinity: str = ""

    def run(self, cache):
        if self.text and not (marker_path := self.path.with_suffix(".saved")).exists():
            marker_path.touch()
            stat = self.path.stat()
            time.sleep(0.02)  # file timestamps have the resolution of the kernel tick
            self.path.write_text(self.text)
            os.utime(self.path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
            cache.open_checkpoint().save(self.path.read_text())
        return self.path.read_text()


@record
class DoubleJob:
    input_key: str
    affinity: str = ""

    def run(self, cache):
        return 2 * cache[self.input_key]


@record
class CountJob:
    """Counts to 3 with a checkpoint at each step. The first attempt can "crash" or "block" at 2."""

    log_path: str  # receives the pid and the count of each step
    failure_mode: str = ""
    affinity: str = ""

    def run(self, cache):
        checkpoint = cache.open_checkpoint()
        for count in range((checkpoint.load() or 0) + 1, 4):
            checkpoint.save(count)
            with Path(self.log_path).open("a") as log:
                log.write(f"{os.getpid()} {count}\n")
            if count == 2 and self.failure_mode == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            if count == 2 and self.failure_mode == "block":
                ctypes.PyDLL(None).sleep(600)  # holds the GIL, like a native reader
        return 3


@record
class LargeResultJob:
    """Its result can exceed a file size limit, which causes a partial write like a full disk."""

    affinity: str = ""

    def run(self, cache):
        if os.environ.get("TEST_DISK_IS_FULL"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        return np.zeros(1_000_000, np.uint8)


@record
class EnvironmentJob:
    affinity: str = ""

    def run(self, cache):
        return dict(os.environ) | {"pid": os.getpid(), "parent": os.getppid()}
