"""Measure the time and memory to read and register a simulated scan, at one tenth and at full size.

python -m benchmarks.large_scan [--points 5000000]
"""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from formrisk.core.evidence import Evidence
from formrisk.core.settings import RegistrationSettings
from formrisk.registration import register_scan
from tests.support.simulated_scans import (
    build_formed_design,
    build_random_pose,
    compute_pose_error_mm,
    simulate_scan,
    to_scanner_frame,
    write_ply,
)

CHUNK_SIZE = 250_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=5_000_000)
    full_count = parser.parse_args().points
    design, pose = build_formed_design(nodes=12_000), build_random_pose(0)
    print("   points  CPU s  peak MB  valid  error mm")
    with tempfile.TemporaryDirectory() as directory:
        for point_count in (full_count // 10, full_count):
            chunks = [
                simulate_scan(design, min(CHUNK_SIZE, point_count - offset), seed=offset)
                for offset in range(0, point_count, CHUNK_SIZE)
            ]
            points = to_scanner_frame(np.vstack(chunks), pose)
            arguments = (
                design,
                Evidence(scan=write_ply(Path(directory) / "scan.ply", points)),
                RegistrationSettings(),
                {},
            )
            # The traced call caches the design's search index, so the timed call measures only the scan.
            tracemalloc.start()
            register_scan(*arguments)
            peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            start_time = time.process_time()
            registration = register_scan(*arguments)
            seconds = time.process_time() - start_time
            error_mm = compute_pose_error_mm(registration, points[:CHUNK_SIZE], pose)
            print(
                f"{point_count:9}{seconds:7.2f}{peak_mb:9.0f}{registration.training_valid!s:>7}{error_mm:10.3f}"
            )


if __name__ == "__main__":
    main()
