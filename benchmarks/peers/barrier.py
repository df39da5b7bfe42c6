"""A barrier that makes the benchmarked processes start their timed work together."""

import sys


def wait_at_barrier() -> None:
    """Print "ready", then block until the parent closes stdin, which it does when all processes are ready."""
    print("ready", flush=True)
    sys.stdin.read()
