"""Time registration against Open3D and projection against trimesh, each on one core."""

import json
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers.barrier import wait_at_barrier
from benchmarks.registration import SCAN_SETS, apply_random_pose, read_cached_design
from benchmarks.speed.context import ResultRow, SpeedContext, format_peak_memory
from benchmarks.speed.plants import write_plant
from benchmarks.speed.processes import CORES, Measurement, run_pinned_processes
from formrisk.core.arrays import Floats, Ints
from formrisk.core.records import from_bytes, to_bytes
from formrisk.core.surface import Design, Surface
from formrisk.geometry.queries import closest
from formrisk.geometry.skins import compute_part_size_mm
from formrisk.geometry.transfer import spread_points
from formrisk.registration.diagnosis import diagnose_registration
from formrisk.registration.pose_estimation import (
    build_design_cloud,
    compute_default_tolerance_mm,
    compute_pose_distance_mm,
    search_fits,
)

ONE_CORE = [CORES[:1]]


def measure_registration(context: SpeedContext) -> Iterator[ResultRow]:
    rng = np.random.default_rng(0)
    for name, (iter_scans, max_error_mm) in SCAN_SETS.items():
        reference_scans = list(
            islice(iter_scans(context.data_directory, context.directory), 1 if context.quick else None)
        )
        trials = [(design, *apply_random_pose(cad_points, rng)) for design, cad_points, _ in reference_scans]
        designs = list(dict.fromkeys(design for design, _, _ in trials))
        design_indices = np.array([designs.index(design) for design, _, _ in trials])
        arrays = {f"scan{index}": points for index, (_, points, _) in enumerate(trials)}
        for index, design in enumerate(designs):
            locations = spread_points(design, 30_000)
            arrays[f"xyz{index}"] = design.surface.positions(locations)
            arrays[f"normal{index}"] = design.surface.normals(locations)
            arrays[f"size{index}"] = compute_part_size_mm(design.grid)
        formrisk_inputs = (designs, design_indices, [points for _, points, _ in trials])
        formrisk_run, peer_run = _run_formrisk_and_peer(
            context, "registration", formrisk_inputs, arrays | {"designs": design_indices}
        )

        peer_seconds, peer_correct_count = _summarize_trials(peer_run.json_results, trials, max_error_mm)
        for workload in ("pose", "pose, verdict and deviation"):
            seconds, correct_count = _summarize_trials(
                [result[workload] for result in formrisk_run.json_results], trials, max_error_mm
            )
            yield ResultRow(
                f"Registering {len(trials)} {name} scans: {workload}",
                f"{seconds:.2f} s each, {correct_count} correct",
                f"Open3D, pose: {peer_seconds:.2f}, {peer_correct_count} correct",
                f"{peer_seconds / seconds:.1f}x",
                format_peak_memory(formrisk_run, peer_run),
            )


def _summarize_trials(
    results: list[dict[str, Any]], trials: list[tuple[Design, Floats, Floats]], max_error_mm: float
) -> tuple[float, int]:
    """Return the median time, and the number of accepted poses with an error of at most `max_error_mm`."""
    correct_count = sum(
        result.get("accepted", True)
        and compute_pose_distance_mm(np.array(result["pose"]), true_pose, points) <= max_error_mm
        for result, (_, points, true_pose) in zip(results, trials, strict=True)
    )
    return np.median([result["seconds"] for result in results]), correct_count


def measure_projection(context: SpeedContext) -> Iterator[ResultRow]:
    point_count, peer_point_count = (10_000, 500) if context.quick else (1_000_000, 100_000)
    design = read_cached_design(write_plant(context.directory / "projection", 1, 0).with_name("d0.step"))
    surface = design.surface
    rng = np.random.default_rng(0)
    points = rng.choice(surface.positions(spread_points(design, 30_000)), point_count)
    points += rng.normal(0, 0.5, points.shape)
    arrays = {
        "vertices": surface.vertices,
        "triangles": surface.triangles,
        "points": points[:peer_point_count],
    }
    formrisk_run, peer_run = _run_formrisk_and_peer(
        context, "projection", (surface, points, peer_point_count), arrays
    )
    (formrisk_result,), (peer_result,) = formrisk_run.json_results, peer_run.json_results
    np.testing.assert_allclose(formrisk_result["mm"], peer_result["mm"], atol=1e-3)
    peer_seconds = peer_result["seconds"] * point_count / peer_point_count
    yield ResultRow(
        f"Projecting {point_count:,} points on {len(surface.triangles):,} triangles",
        f"{formrisk_result['seconds']:.1f} s",
        f"trimesh, scaled from {peer_point_count:,} points: {peer_seconds:.0f}",
        f"{peer_seconds / formrisk_result['seconds']:.0f}x",
        format_peak_memory(formrisk_run, peer_run),
    )


def _run_formrisk_and_peer(
    context: SpeedContext, workload: str, formrisk_inputs: tuple[Any, ...], peer_arrays: dict[str, Any]
) -> list[Measurement]:
    formrisk_file = context.directory / f"{workload}.safetensors"
    peer_file = context.directory / f"{workload}.npz"
    formrisk_file.write_bytes(to_bytes(formrisk_inputs))
    np.savez(peer_file, **peer_arrays)
    commands = (
        [sys.executable, "-m", __name__, workload, formrisk_file],
        context.build_peer_command("surfaces", workload, peer_file),
    )
    return [run_pinned_processes(command, ONE_CORE) for command in commands]


def _time_registration(designs: list[Design], design_indices: Ints, scans: list[Floats]) -> None:
    """Time each scan's registration. One untimed call per design builds its search index first."""
    for index, points in dict(zip(design_indices.tolist(), scans, strict=True)).items():
        diagnose_registration(designs[index], points, None, None)
    wait_at_barrier()
    for index, points in zip(design_indices, scans, strict=True):
        design = designs[index]
        start_time = time.perf_counter()
        cloud = build_design_cloud(design, points)
        pose = search_fits(design, cloud.sample, compute_default_tolerance_mm(design, cloud))[0].pose
        pose_result = {"seconds": time.perf_counter() - start_time, "pose": pose.tolist()}
        start_time = time.perf_counter()
        diagnosis = diagnose_registration(design, points, None, None)
        full_result = {
            "seconds": time.perf_counter() - start_time,
            "pose": diagnosis.alignment.best_fit.pose.tolist(),
            "accepted": not diagnosis.cause,
        }
        print(json.dumps({"pose": pose_result, "pose, verdict and deviation": full_result}))


def _time_projection(surface: Surface, points: Floats, peer_point_count: int) -> None:
    closest(surface, points[:1])
    wait_at_barrier()
    start_time = time.perf_counter()
    projection = closest(surface, points)
    seconds = time.perf_counter() - start_time
    print(json.dumps({"seconds": seconds, "mm": projection.distance_mm[:peer_point_count].tolist()}))


if __name__ == "__main__":
    {"registration": _time_registration, "projection": _time_projection}[sys.argv[1]](
        *from_bytes(Path(sys.argv[2]).read_bytes())
    )
