"""An audit hook that logs the file writes of a run, and kills its root process at a selected write."""

import os
import signal
import sys
import time
from pathlib import Path

LOG_PATH = os.environ.get("FAULT_INJECTION_LOG")
BUNDLE_DIRECTORY = os.environ.get("FAULT_INJECTION_BUNDLE")
KILL_KIND, _, KILL_COUNT = os.environ.get("FAULT_INJECTION_KILL_AT", "").partition(" ")
# The ancestor of the workers.
ROOT_PID = int(os.environ.setdefault("FAULT_INJECTION_ROOT_PID", str(os.getpid())))


def _handle_audit_event(event, arguments):
    if event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        assert arguments[1][0] == "127.0.0.1", "tests may use only the loopback address"
    elif event == "os.rename" and str(arguments[1]).endswith((".result", ".checkpoint")):
        _record_write(Path(arguments[1]).suffix[1:])
    elif (
        event == "open"
        and BUNDLE_DIRECTORY
        and str(arguments[0]).startswith(BUNDLE_DIRECTORY)
        and "w" in (arguments[1] or "")
    ):
        _record_write("bundle")


def _record_write(kind):
    if not LOG_PATH:
        return
    with Path(LOG_PATH).open("a") as log:
        log.write(f"{kind}\n")
    if kind == KILL_KIND and Path(LOG_PATH).read_text().split().count(kind) == int(KILL_COUNT):
        os.kill(ROOT_PID, signal.SIGKILL)
        time.sleep(600)  # blocks the write, and exposes a worker that outlives its parent


sys.addaudithook(_handle_audit_event)
