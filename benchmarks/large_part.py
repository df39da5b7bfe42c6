"""Measure the time and memory to build the grid of a 2,000-face part, at one tenth and at full size.

The part is a sheet with rows of round-topped bosses. The node budget grows with it, so every stage has ten
times the work. Each size is read in a new process; memory is the peak minus the usage after imports.
Run: python benchmarks/large_part.py
"""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from formrisk.core.settings import GridSettings
from formrisk.intake.cad import read_design, require_opencascade

FULL_FACE_COUNT = 2_000
NODES_PER_FACE = 6
PITCH_MM = 30.0
COLUMN_COUNT = 10


def write_part(path: Path, face_count: int) -> None:
    """Write a STEP file of tiles with four unsewn faces each: square with hole, wall, fillet and top."""
    require_opencascade()
    from OCP.BRep import BRep_Builder
    from OCP.BRepAlgoAPI import BRepAlgoAPI_Cut
    from OCP.BRepBuilderAPI import BRepBuilderAPI_MakeFace, BRepBuilderAPI_Transform
    from OCP.BRepFilletAPI import BRepFilletAPI_MakeFillet
    from OCP.BRepPrimAPI import BRepPrimAPI_MakeCylinder
    from OCP.gp import gp_Pln, gp_Trsf, gp_Vec
    from OCP.STEPControl import STEPControl_AsIs, STEPControl_Writer
    from OCP.TopAbs import TopAbs_EDGE, TopAbs_FACE
    from OCP.TopoDS import TopoDS, TopoDS_Compound

    from formrisk.intake.cad.exchange import find_subshapes

    cylinder, half_pitch = BRepPrimAPI_MakeCylinder(8.0, 10.0).Shape(), PITCH_MM / 2
    boss = BRepFilletAPI_MakeFillet(cylinder)
    boss.Add(3.0, TopoDS.Edge(find_subshapes(cylinder, TopAbs_EDGE)[0]))
    square = BRepBuilderAPI_MakeFace(gp_Pln(), -half_pitch, half_pitch, -half_pitch, half_pitch).Face()
    base = find_subshapes(cylinder, TopAbs_FACE)[2]
    tile = [face for face in find_subshapes(boss.Shape(), TopAbs_FACE) if not face.IsSame(base)]
    tile += find_subshapes(BRepAlgoAPI_Cut(square, cylinder).Shape(), TopAbs_FACE)

    part, builder = TopoDS_Compound(), BRep_Builder()
    builder.MakeCompound(part)
    for index in range(face_count // len(tile)):
        translation = gp_Trsf()
        translation.SetTranslation(
            gp_Vec(index % COLUMN_COUNT * PITCH_MM, index // COLUMN_COUNT * PITCH_MM, 0)
        )
        for face in tile:
            builder.Add(part, BRepBuilderAPI_Transform(face, translation, True).Shape())
    writer = STEPControl_Writer()
    writer.Transfer(part, STEPControl_AsIs)
    writer.Write(str(path))


def get_peak_rss_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure_reading(path: Path, node_count: int) -> dict[str, float]:
    require_opencascade()
    baseline_mb, start_time = get_peak_rss_mb(), time.process_time()
    surface = read_design(path, GridSettings(nodes=node_count)).design.surface
    if surface.messages:
        raise SystemExit(f"The part was not read as one complete sheet: {surface.messages}")
    return {
        "faces": len(surface.face_names),
        "nodes": node_count,
        "vertices": len(surface.vertices),
        "CPU s": time.process_time() - start_time,
        "memory MB": get_peak_rss_mb() - baseline_mb,
    }


def main() -> None:
    results = []
    with (
        tempfile.TemporaryDirectory() as directory,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor,
    ):
        for face_count in (FULL_FACE_COUNT // 10, FULL_FACE_COUNT):
            path = Path(directory) / f"{face_count}.step"
            executor.submit(write_part, path, face_count).result()
            results.append(executor.submit(measure_reading, path, NODES_PER_FACE * face_count).result())
    small_result, full_result = results
    print(f"{'':10}{'one small_result':>12}{'full':>12}{'ratio':>8}")
    for name in full_result:
        small_value, full_value = small_result[name], full_result[name]
        print(f"{name:10}{small_value:12,.1f}{full_value:12,.1f}{full_value / small_value:8.1f}")


if __name__ == "__main__":
    main()
