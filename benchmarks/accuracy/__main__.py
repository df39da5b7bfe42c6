"""Print the accuracy on unseen designs as Markdown tables. An interrupted part resumes from the cache.

python -m benchmarks.accuracy DATA [PART ...] [--out DIR] [--seeds N] [--models KEY ...] [--jobs N]
"""

import argparse
import sys
from pathlib import Path

import formrisk
from benchmarks.accuracy.context import AccuracyContext
from benchmarks.accuracy.parts import PARTS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="Directory that contains plant/ and deep-drawing/.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(PARTS)}. Default: all.")
    parser.add_argument("--out", type=Path, default=Path("results/accuracy"), help="Output directory.")
    parser.add_argument("--seeds", type=int, default=3, help="Number of seeds, subsets and demo plants.")
    parser.add_argument("--models", nargs="+", help="Run only these models, plus constant and default.")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    if unknown_parts := [name for name in options.parts if name not in PARTS]:
        parser.error(f"Unknown PART: {', '.join(unknown_parts)}. Choose from {', '.join(PARTS)}.")
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    context = AccuracyContext(
        options.data.resolve(), options.out.resolve(), options.seeds, options.models, options.jobs
    )
    for name in options.parts or PARTS:
        print(f"\n## {name}: {PARTS[name].__doc__}\n")
        print(PARTS[name](context), flush=True)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (formrisk.FormriskError, OSError) as error:
        sys.exit(str(error))
