"""Time repeated, extended and scaled runs and scoring, and check which libraries the commands import."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import formrisk
from benchmarks import scoring
from benchmarks.speed.context import CompletedRun, ResultRow, SpeedContext, format_peak_memory
from benchmarks.speed.processes import run_python

ABLATION_MANIFEST = Path(__file__).parents[2] / "manifests" / "ablation.yaml"
HEAVY_MODULES = {"jax": "JAX", "OCP": "OpenCascade"}


def get_plant_sizes(context: SpeedContext) -> dict[str, tuple[tuple[int, int, int], ...]]:
    """Return a base and a 10x size for each dimension, as (designs, runs per design, grid nodes)."""
    if context.quick:
        return {"cases": ((2, 2, 500), (2, 20, 500))}
    return {
        "cases": ((2, 10, 4_000), (2, 100, 4_000)),
        "designs": ((2, 10, 4_000), (20, 1, 4_000)),
        "grid nodes": ((1, 2, 33_000), (1, 2, 330_000)),
    }


def measure_scaling(context: SpeedContext) -> Iterator[ResultRow]:
    for dimension, (base_size, large_size) in get_plant_sizes(context).items():
        base, large = (context.get_sized_run(*size).measurement for size in (base_size, large_size))
        yield ResultRow(
            f"Ten times the {dimension}: {_describe_size(*large_size)}",
            f"{large.seconds:.0f} s",
            f"{_describe_size(*base_size)}: {base.seconds:.0f}",
            f"{large.seconds / base.seconds:.1f}x the time",
            format_peak_memory(large, base),
        )


def _describe_size(design_count: int, runs_per_design: int, node_count: int) -> str:
    return f"cases {design_count * runs_per_design}, designs {design_count}, nodes {node_count:,}"


def measure_repeats(context: SpeedContext) -> Iterator[ResultRow]:
    if context.quick:
        first_runs = {"a small plant": context.get_sized_run(*get_plant_sizes(context)["cases"][0])}
    else:
        first_runs = {
            "the demo": context.run_uncached(formrisk.write_demo(context.directory / "demo")),
            "`ablation.yaml`": context.run_uncached(Path(shutil.copy(ABLATION_MANIFEST, context.directory))),
        }
    for name, first_run in first_runs.items():
        yield _measure_rerun(context, f"Repeating {name}", first_run)
    yield _measure_rerun(
        context, f"Adding a model to {name}", first_run, "--set", "models.added={type: mlp, width: 16}"
    )


def _measure_rerun(
    context: SpeedContext, workload: str, first_run: CompletedRun, *extra_arguments: str
) -> ResultRow:
    output_directory = Path(tempfile.mkdtemp(dir=context.directory))
    rerun = run_python(
        first_run.cache_directory,
        "-m",
        "formrisk",
        "run",
        first_run.manifest,
        "--out",
        output_directory,
        *extra_arguments,
    )
    fits = formrisk.open_bundle(output_directory).fits
    added_fit_count = len(fits) - len(formrisk.open_bundle(first_run.bundle_directory).fits)
    return ResultRow(
        workload,
        f"{rerun.seconds:.1f} s, {sum(not fit['cached'] for fit in fits)} fits trained "
        f"of {added_fit_count} new",
        f"The first run: {first_run.measurement.seconds:.0f}",
        f"{rerun.seconds / first_run.measurement.seconds:.1%}",
        format_peak_memory(rerun, first_run.measurement),
    )


def measure_imports(context: SpeedContext) -> Iterator[ResultRow]:
    run = context.get_sized_run(*get_plant_sizes(context)["cases"][0])
    for arguments in (["--help"], ["verify", run.bundle_directory]):
        log = run_python(run.cache_directory, "-X", "importtime", "-m", "formrisk", *arguments).output
        modules = set(re.findall(r"^import time:.*\| +(\w+)", log, re.MULTILINE))
        if "formrisk" not in modules:
            raise RuntimeError("Cannot parse the output of `-X importtime`: it does not list formrisk.")
        heavy_imports = " and ".join(title for module, title in HEAVY_MODULES.items() if module in modules)
        yield ResultRow(f"`{arguments[0]}`", f"Imports {heavy_imports or 'neither JAX nor OpenCascade'}")


def measure_scoring(context: SpeedContext) -> Iterator[ResultRow]:
    grid = scoring.build_lattice_grid()
    cases = list(scoring.simulate_cases(grid, 20 if context.quick else 1000))
    for metric_names, formrisk_seconds, sklearn_seconds in scoring.compare_with_sklearn(grid, cases):
        yield ResultRow(
            f"Scoring {len(cases):,} cases: {', '.join(metric_names)}",
            f"{formrisk_seconds:.2f} s",
            f"scikit-learn: {sklearn_seconds:.2f}",
            f"{sklearn_seconds / formrisk_seconds:.1f}x",
        )
