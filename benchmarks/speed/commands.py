"""Time every command and its Python function, on a small plant and on one with ten times the cases."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import formrisk
from benchmarks.speed.context import SpeedContext
from benchmarks.speed.processes import Measurement, run_python
from benchmarks.speed.runs import get_plant_sizes
from formrisk.demo.file_writers import write_csv

HEADINGS = ("Seconds, and the command's peak MB", "Small: command", "Function", "Large: command", "Function")
# `reproduce` repeats the whole run, and `demo` does not depend on the plant.
SMALL_PLANT_ONLY = ("reproduce", "demo")


def _build_calls(
    manifest: Path, bundle: Path, output_directory: Path
) -> dict[str, tuple[list[object], Callable[[], object]]]:
    """Return, for each table row, the command's arguments and the equivalent Python call."""
    prediction_inputs: dict[str, Any] = {
        "cad": manifest.with_name("d0.step"),
        "process": manifest.with_name("d0-0.csv"),
    }
    search_inputs = prediction_inputs | {"bounds": manifest.with_name("bounds.csv"), "budget": 50}
    write_csv(
        search_inputs["bounds"],
        [("channel", "min", "max"), *((f"upper {zone}", 280, 340) for zone in (1, 2, 3))],
    )

    def build_flags(options: dict[str, Any]) -> list[object]:
        return [argument for name, value in options.items() for argument in (f"--{name}", value)]

    def build_output_option(name: str) -> dict[str, Any]:
        return {"out": output_directory / name}

    return {
        "run, cached": (
            ["run", manifest, *build_flags(build_output_option("run"))],
            lambda: formrisk.run(manifest, **build_output_option("run")),
        ),
        "validate": (["validate", manifest], lambda: formrisk.validate(manifest)),
        "inspect": (["inspect", manifest], lambda: formrisk.inspect(manifest)),
        "report": (
            ["report", bundle, *build_flags(build_output_option("page"))],
            lambda: formrisk.write_report(bundle, **build_output_option("page")),
        ),
        "verify": (["verify", bundle], lambda: formrisk.verify(bundle)),
        "diff": (
            ["diff", bundle, output_directory / "run"],
            lambda: formrisk.diff(bundle, output_directory / "run"),
        ),
        "predict": (
            ["predict", bundle, *build_flags(prediction_inputs | build_output_option("risk"))],
            lambda: formrisk.open_bundle(bundle).predict(**prediction_inputs, **build_output_option("risk")),
        ),
        "optimize": (
            ["optimize", bundle, *build_flags(search_inputs | build_output_option("recipe"))],
            lambda: formrisk.open_bundle(bundle).optimize(**search_inputs, **build_output_option("recipe")),
        ),
        "reproduce": (["reproduce", bundle], lambda: formrisk.reproduce(bundle)),
        "demo": (["demo", output_directory / "demo"], lambda: formrisk.write_demo(output_directory / "demo")),
    }


def measure_commands(context: SpeedContext) -> list[tuple[str, ...]]:
    table: dict[str, list[str]] = {}
    for run, skipped in zip(
        (context.get_sized_run(*size) for size in get_plant_sizes(context)["cases"]),
        ((), SMALL_PLANT_ONLY),
        strict=True,
    ):
        table.setdefault("run", []).extend([_format_cell(run.measurement), ""])
        calls = _build_calls(run.manifest, run.bundle_directory, run.bundle_directory.with_name("by-command"))
        names = [name for name in calls if name not in skipped]
        (seconds,) = run_python(
            run.cache_directory, "-m", __name__, run.manifest, run.bundle_directory, *names
        ).json_results
        for name, (arguments, _) in calls.items():
            cells = ["", ""]
            if name in names:
                cells = [
                    _format_cell(run_python(run.cache_directory, "-m", "formrisk", *arguments)),
                    f"{seconds[name]:.1f}",
                ]
            table.setdefault(name, []).extend(cells)
    return [(name, *cells) for name, cells in table.items()]


def _format_cell(measurement: Measurement) -> str:
    return f"{measurement.seconds:.1f}, {measurement.peak_mb:,.0f} MB"


def _time_functions(manifest: str, bundle: str, *names: str) -> None:
    """Time the functions in one process, so a library's import time counts only for its first user."""
    calls = _build_calls(Path(manifest), Path(bundle), Path(bundle).with_name("by-function"))
    seconds = {}
    for name in names:
        start_time = time.perf_counter()
        calls[name][1]()
        seconds[name] = time.perf_counter() - start_time
    print(json.dumps(seconds))


if __name__ == "__main__":
    _time_functions(*sys.argv[1:])
