"""Time Open3D registration or trimesh projection in the peers' environment, and print JSON results."""

import json
import sys
import time

import numpy as np

from benchmarks.peers.barrier import wait_at_barrier

CHUNK_SIZE = 10_000  # trimesh's memory grows with the points in one call


def time_registration(arrays: np.lib.npyio.NpzFile) -> None:
    """Time FPFH, RANSAC and point-to-plane ICP. Each design's features are computed once, untimed."""
    import open3d

    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)
    open3d.utility.random.seed(0)
    pipeline = open3d.pipelines.registration
    hybrid_search = open3d.geometry.KDTreeSearchParamHybrid

    def compute_features(points: np.ndarray, voxel_size: float) -> tuple:
        cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
        coarse = cloud.voxel_down_sample(voxel_size)
        coarse.estimate_normals(hybrid_search(2 * voxel_size, 30))
        return cloud, coarse, pipeline.compute_fpfh_feature(coarse, hybrid_search(5 * voxel_size, 100))

    designs = {}
    for design_index in set(arrays["designs"].tolist()):
        voxel_size = float(arrays[f"size{design_index}"]) / 60
        designs[design_index] = voxel_size, *compute_features(arrays[f"xyz{design_index}"], voxel_size)
        designs[design_index][1].normals = open3d.utility.Vector3dVector(arrays[f"normal{design_index}"])

    wait_at_barrier()
    for scan_index, design_index in enumerate(arrays["designs"].tolist()):
        voxel_size, target, coarse_target, target_features = designs[design_index]
        points = arrays[f"scan{scan_index}"]
        start_time = time.perf_counter()
        cloud, coarse, features = compute_features(points, voxel_size)
        checks = [
            pipeline.CorrespondenceCheckerBasedOnEdgeLength(0.9),
            pipeline.CorrespondenceCheckerBasedOnDistance(1.5 * voxel_size),
        ]
        point_to_point = pipeline.TransformationEstimationPointToPoint(False)
        initial_fit = pipeline.registration_ransac_based_on_feature_matching(
            *(coarse, coarse_target, features, target_features, True, 1.5 * voxel_size),
            *(point_to_point, 3, checks, pipeline.RANSACConvergenceCriteria(100_000, 0.999)),
        )
        point_to_plane = pipeline.TransformationEstimationPointToPlane()
        pose = pipeline.registration_icp(
            cloud, target, 0.4 * voxel_size, initial_fit.transformation, point_to_plane
        ).transformation
        print(json.dumps({"seconds": time.perf_counter() - start_time, "pose": pose.tolist()}))


def time_projection(arrays: np.lib.npyio.NpzFile) -> None:
    """Time closest-point queries. An untimed query builds the search tree first."""
    from trimesh import Trimesh
    from trimesh.proximity import closest_point

    mesh = Trimesh(arrays["vertices"], arrays["triangles"], process=False)
    points = arrays["points"]
    closest_point(mesh, points[:1])
    wait_at_barrier()
    start_time = time.perf_counter()
    distances = [
        closest_point(mesh, points[offset : offset + CHUNK_SIZE])[1]
        for offset in range(0, len(points), CHUNK_SIZE)
    ]
    print(json.dumps({"seconds": time.perf_counter() - start_time, "mm": np.concatenate(distances).tolist()}))


if __name__ == "__main__":
    {"registration": time_registration, "projection": time_projection}[sys.argv[1]](np.load(sys.argv[2]))
