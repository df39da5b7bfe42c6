"""Time formrisk and its peers sequentially, and print Markdown tables. Requires an idle Linux machine."""

import argparse
import sys
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

from benchmarks.speed import commands, runs, surfaces, training
from benchmarks.speed.context import HEADINGS, SpeedContext
from benchmarks.speed.processes import CORES

# For each part: its function and its required options.
PARTS = {
    **{kind: (partial(training.measure_training, kind), ["peers"]) for kind in training.NETWORKS},
    "registration": (surfaces.measure_registration, ["peers", "data"]),
    "projection": (surfaces.measure_projection, ["peers"]),
    "scoring": (runs.measure_scoring, []),
    "repeats": (runs.measure_repeats, []),
    "imports": (runs.measure_imports, []),
    "scaling": (runs.measure_scaling, []),
    "commands": (commands.measure_commands, []),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--peers", type=Path, help="the Python executable of the peers' environment")
    parser.add_argument("--data", type=Path, help="the directory of external test data")
    parser.add_argument("--only", choices=PARTS, nargs="+", metavar="PART", help=", ".join(PARTS))
    parser.add_argument(
        "--quick", action="store_true", help="smoke test at tiny sizes; timings are not valid"
    )
    options = parser.parse_args()
    selected_parts = {name: part for name, part in PARTS.items() if name in (options.only or PARTS)}
    for name, (_, required_options) in selected_parts.items():
        for option in required_options:
            path = getattr(options, option)
            if not path or not path.exists():
                parser.error(
                    f"{name} needs an existing path for --{option}. Use --only to select other parts."
                )

    failed_parts, printed_headings = [], None
    with tempfile.TemporaryDirectory() as directory:
        context = SpeedContext(Path(directory), options.peers, options.data, options.quick)
        for name, (measure_part, _) in selected_parts.items():
            start_time = time.perf_counter()
            headings = commands.HEADINGS if name == "commands" else HEADINGS
            if headings != printed_headings:
                print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
                printed_headings = headings
            try:
                for row in measure_part(context):
                    print(f"| {' | '.join(row)} |", flush=True)
            except Exception:
                traceback.print_exc()
                failed_parts.append(name)
            print(
                f"{name} took {time.perf_counter() - start_time:.0f} s on {len(CORES)} cores", file=sys.stderr
            )
    if failed_parts:
        sys.exit(f"Failed: {', '.join(failed_parts)}")


if __name__ == "__main__":
    main()
