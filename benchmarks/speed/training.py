"""Measure the training steps per second of `formrisk run` and of PhysicsNeMo, using all cores."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import formrisk
from benchmarks.speed.context import ResultRow, SpeedContext, format_peak_memory
from benchmarks.speed.plants import write_plant
from benchmarks.speed.processes import CORES, run_pinned_processes
from formrisk.representations.image import AXIS_VIEWS


class NetworkConfig(NamedTuple):
    title: str
    representation: str
    size: int
    hyperparameters: dict[str, float]
    steps: int  # enough that loading takes a small fraction of a fit
    peer_setting_count: int  # how many of PEER_SETTINGS are measured


NETWORKS = {
    "meshgraphnet": NetworkConfig("MeshGraphNet", "graph", 12_000, {"width": 64, "layers": 6}, 20, 4),
    "transolver": NetworkConfig(
        "Transolver", "points", 12_000, {"width": 64, "layers": 4, "heads": 4, "slices": 32}, 60, 2
    ),
    "fno": NetworkConfig(
        "FNO", "image", 64, {"width": 32, "layers": 4, "modes": 8, "padding": 0.125}, 150, 1
    ),
}
ONE_PROCESS_PER_CORE = [[core] for core in CORES]
# For each setting: the cores of each process, and the command-line options.
PEER_SETTINGS = {
    "one process per core": (ONE_PROCESS_PER_CORE, []),
    "one process per core, compiled": (ONE_PROCESS_PER_CORE, ["--compile"]),
    "one thread per core": ([CORES], []),
    "one process per core, bfloat16": (ONE_PROCESS_PER_CORE, ["--bf16"]),
}


def measure_training(kind: str, context: SpeedContext) -> Iterator[ResultRow]:
    network = NETWORKS[kind]
    if context.quick:
        size = 16 if kind == "fno" else 500
        network = network._replace(
            size=size, hyperparameters=network.hyperparameters | {"layers": 1}, steps=2
        )
    run = context.run_uncached(_write_manifest(context, kind, network))
    bundle = formrisk.open_bundle(run.bundle_directory)
    # A worker's first fit compiles, and its second is timed, including loading, scaling and every step.
    rate = sum(sorted(network.steps / fit["train_seconds"] for fit in bundle.fits)[-len(CORES) :])
    case_path = run.bundle_directory.with_name("case.npz")
    np.savez(case_path, **_build_peer_case(bundle, network))
    for setting, (core_sets, options) in islice(PEER_SETTINGS.items(), network.peer_setting_count):
        duration_option = ["--seconds", 0.2 if context.quick else 4]
        peer_run = run_pinned_processes(
            context.build_peer_command(
                "networks", kind, json.dumps(network.hyperparameters), case_path, *duration_option, *options
            ),
            core_sets,
        )
        peer_rate = sum(result["rate"] for result in peer_run.json_results)
        yield ResultRow(
            f"{network.title}, {bundle.fits[0]['parameters'] / 1000:,.0f}k weights "
            f"vs {peer_run.json_results[0]['parameters'] / 1000:,.0f}k",
            f"{rate:.1f} steps/s",
            f"PhysicsNeMo, {setting}: {peer_rate:.1f}",
            f"{rate / peer_rate:.2f}x",
            format_peak_memory(run.measurement, peer_run),
        )


def _write_manifest(context: SpeedContext, kind: str, network: NetworkConfig) -> Path:
    return write_plant(
        context.directory / kind,
        design_count=1,
        runs_per_design=3,
        grid={"nodes": 500 if context.quick else 12_000},
        preprocessing={"input": {"type": network.representation, "size": network.size}},
        models={"net": {"type": kind, "input": "input", **network.hyperparameters}},
        training={"steps": network.steps, "batch": 1, "seeds": list(range(2 * len(CORES)))},
        splits={"held": {"type": "holdout", "by": "case", "test": ["d0-0"]}},
    )


def _build_peer_case(bundle: formrisk.Bundle, network: NetworkConfig) -> dict[str, Any]:
    """Return the graph that formrisk trained on, with its sample and feature counts."""
    columns = bundle.read_weights(bundle.fits[0]["weights"])[1]["inputs"]
    undirected_edges = bundle.read_arrays("grids/d0.npz")["edges"]
    edges = np.vstack([undirected_edges, undirected_edges[:, ::-1]])
    return {
        "samples": network.size,
        "features": len(columns["samples"]) * (1 + columns["validity_flags"]),
        "edges": edges[np.argsort(edges[:, 1], kind="stable")],
        "edge_features": len(columns["edges"]),
        "raster": (len(AXIS_VIEWS), network.size, network.size),
    }
