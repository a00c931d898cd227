"""Writes the view graph as the COLMAP database that a mapper reads. A frame's image id is its index plus one."""

from __future__ import annotations

import copy
from pathlib import Path

import numpy as np
import pycolmap

from core_ns.capture.posing.folds import consistent_pairs
from core_ns.capture.posing.frames import for_each
from core_ns.capture.posing.graph import INLIER_PIXELS, Pair, ViewGraph, sample_of


def write_database(path: Path, graph: ViewGraph, pairs: list[Pair]) -> list[Pair]:
    """Writes those of `pairs` that agree with the ones before them, with their relative poses, and returns them."""
    found = for_each("Relating views", lambda pair: _with_pose(graph, pair), pairs, graph.report)
    geometries = dict(zip(pairs, found, strict=True))
    poses = {pair: geometry.cam2_from_cam1 for pair, geometry in geometries.items()}
    kept = consistent_pairs({pair: pose.rotation.matrix() for pair, pose in poses.items() if pose is not None})
    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        for camera in {camera.camera_id: camera for camera in graph.cameras}.values():
            database.write_camera(camera, use_camera_id=True)
        for view, camera in enumerate(graph.cameras):
            image = pycolmap.Image(name=str(view), camera_id=camera.camera_id, image_id=view + 1)
            database.write_image(image, use_image_id=True)
            database.write_keypoints(view + 1, graph.features[view].points.astype(np.float32))
        for first, second in kept:
            database.write_two_view_geometry(first + 1, second + 1, geometries[first, second])
    return kept


def _with_pose(graph: ViewGraph, pair: Pair) -> pycolmap.TwoViewGeometry:
    """The pair's geometry, with its relative pose if one is found."""
    geometry, (first, second) = copy.copy(graph.geometry(pair)), (graph.cameras[view] for view in pair)
    inliers = graph.inliers(pair)
    if graph.is_flat(pair):
        geometry.inlier_matches = sample_of(inliers)
        points = [graph.features[view].points for view in pair]
        pycolmap.estimate_two_view_geometry_pose(first, points[0], second, points[1], geometry)
        geometry.inlier_matches = inliers
        return geometry
    points = list(graph.points(pair, sample_of(inliers)))
    options = pycolmap.RANSACOptions(max_error=INLIER_PIXELS, min_num_trials=10, max_num_trials=50, random_seed=0)
    if found := pycolmap.estimate_relative_pose(first, points[0], second, points[1], options):
        geometry.config = pycolmap.TwoViewGeometryConfiguration.CALIBRATED
        geometry.cam2_from_cam1 = found["cam2_from_cam1"]
        geometry.E = pycolmap.essential_matrix_from_pose(found["cam2_from_cam1"])
    return geometry
