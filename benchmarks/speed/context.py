"""State shared by the speed benchmarks (options, temporary directory, completed runs) and result rows."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.plants import write_plant
from benchmarks.speed.processes import Measurement, run_python


class ResultRow(NamedTuple):
    workload: str
    formrisk: str
    baseline: str = ""
    ratio: str = ""
    peak_mb: str = ""


HEADINGS = ("Task", "formrisk", "Baseline", "Ratio", "Peak MB (formrisk; baseline)")


def format_peak_memory(*measurements: Measurement) -> str:
    return "; ".join(f"{measurement.peak_mb:,.0f}" for measurement in measurements)


class CompletedRun(NamedTuple):
    manifest: Path
    cache_directory: Path
    bundle_directory: Path
    measurement: Measurement


@dataclass
class SpeedContext:
    directory: Path
    peer_python: Path | None
    data_directory: Path | None
    quick: bool
    _runs: dict[tuple[int, int, int], CompletedRun] = field(default_factory=dict)

    def build_peer_command(self, module: str, *arguments: object) -> list[object]:
        return [self.peer_python, "-m", f"benchmarks.peers.{module}", *arguments]

    def run_uncached(self, manifest: Path) -> CompletedRun:
        """Measure `formrisk run` with an empty cache. The cache and the bundle go next to `manifest`."""
        cache_directory, bundle_directory = manifest.with_name("cache"), manifest.with_name("bundle")
        return CompletedRun(
            manifest,
            cache_directory,
            bundle_directory,
            run_python(cache_directory, "-m", "formrisk", "run", manifest, "--out", bundle_directory),
        )

    def get_sized_run(self, design_count: int, runs_per_design: int, node_count: int) -> CompletedRun:
        """Return the memoized uncached run of `meshgraphnet` and `constant` on a plant of this size."""
        size = (design_count, runs_per_design, node_count)
        if size not in self._runs:
            models = {"prior": {"type": "constant"}, "gnn": {"type": "meshgraphnet", "input": "mesh"}}
            manifest = write_plant(
                self.directory / f"{design_count}x{runs_per_design}x{node_count}",
                design_count,
                runs_per_design,
                grid={"nodes": node_count},
                preprocessing={"mesh": {"type": "graph", "size": 100 if self.quick else 1500}},
                models=models,
                training={"steps": 2 if self.quick else 100},
            )
            self._runs[size] = self.run_uncached(manifest)
        return self._runs[size]
