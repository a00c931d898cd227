"""From the view graph to cameras and points, with pycolmap. A frame's image id is its index plus one."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pycolmap

from core_ns.capture.posing.folds import consistent_pairs
from core_ns.capture.posing.graph import Pair, ViewGraph, sample_of

Model = pycolmap.Reconstruction

QUICK_TRACKS_PER_VIEW = 150
"""Enough to place the cameras, ten times as fast as with all. The rest are triangulated afterwards."""
FEWEST_VIEWS_FOR_FULL_LENS, VARIED_DEGREES = 12, 20
MAX_ERROR_PIXELS, MIN_ANGLE_DEGREES = 3.0, 1.0
_UNUSABLE = pycolmap.TwoViewGeometryConfiguration.DEGENERATE, pycolmap.TwoViewGeometryConfiguration.UNDEFINED


class Mapper:
    """Holds a COLMAP database of the pairs that can be trusted, and makes models of it."""

    def __init__(self, graph: ViewGraph, pairs: list[Pair], folder: Path, threads: int) -> None:
        """Where `pairs` contradict each other, the earlier ones win."""
        self._graph, self._folder, self._threads = graph, folder, threads
        self._database = folder / "pairs.db"
        self._write(pairs)
        pycolmap.calibrate_view_graph(self._database, pycolmap.ViewGraphCalibrationOptions(random_seed=0))
        self.pairs = self._drop_folds(pairs)

    def map_globally(self, is_quick: bool) -> Model | None:
        """All cameras at once, as in GLOMAP, and then one by one those that it left out."""
        options = pycolmap.GlobalPipelineOptions(num_threads=self._threads, random_seed=0, multiple_models=False)
        options.mapper.skip_retriangulation = True
        options.mapper.ba_num_iterations = 1 if is_quick else 3
        options.mapper.track_required_tracks_per_view = QUICK_TRACKS_PER_VIEW * (1 if is_quick else 5)
        solver = options.mapper.bundle_adjustment.ceres.solver_options
        solver.max_num_iterations, solver.function_tolerance = (30, 1e-4) if is_quick else (100, 1e-5)
        return self._finished(lambda *paths: pycolmap.global_mapping(*paths, options))

    def map_incrementally(self) -> Model | None:
        """One camera after another, which is slow, but gets through weak links that mislead the global method."""
        options = pycolmap.IncrementalPipelineOptions(num_threads=self._threads, random_seed=0, extract_colors=False)
        options.mergedict({"ba_global_frames_ratio": 1.4, "ba_global_points_ratio": 1.4, "max_num_models": 3})
        options.mergedict({"ba_global_max_refinements": 2, "ba_local_max_refinements": 1, "min_model_size": 4})
        return self._finished(lambda *paths: pycolmap.incremental_mapping(*paths, options))

    def _write(self, pairs: list[Pair]) -> None:
        graph = self._graph
        with pycolmap.Database.open(self._database) as database, pycolmap.DatabaseTransaction(database):
            for camera in {camera.camera_id: camera for camera in graph.cameras}.values():
                database.write_camera(camera, use_camera_id=True)
            for view, camera in enumerate(graph.cameras):
                image = pycolmap.Image(name=str(view), camera_id=camera.camera_id, image_id=view + 1)
                database.write_image(image, use_image_id=True)
                database.write_keypoints(view + 1, graph.features[view].points.astype(np.float32))
            for first, second in pairs:
                geometry = graph.links[first, second].geometry
                assert geometry is not None
                database.write_matches(first + 1, second + 1, sample_of(geometry.inlier_matches))
                database.write_two_view_geometry(first + 1, second + 1, geometry)

    def _drop_folds(self, pairs: list[Pair]) -> list[Pair]:
        graph, rotations = self._graph, {}
        with pycolmap.Database.open(self._database) as database, pycolmap.DatabaseTransaction(database):
            cameras = [database.read_camera(camera.camera_id) for camera in graph.cameras]
            for first, second in pairs:
                geometry = database.read_two_view_geometry(first + 1, second + 1)
                if geometry.config in _UNUSABLE:
                    continue
                if geometry.cam2_from_cam1 is None:
                    sides = cameras[first], graph.features[first].points, cameras[second], graph.features[second].points
                    pycolmap.estimate_two_view_geometry_pose(*sides, geometry)
                if geometry.cam2_from_cam1 is not None:
                    rotations[first, second] = geometry.cam2_from_cam1.rotation.matrix()
                    # The calibration saw only a sample.
                    geometry.inlier_matches = graph.inliers((first, second))
                    database.update_two_view_geometry(first + 1, second + 1, geometry)
            kept = consistent_pairs(rotations)
            for first, second in set(pairs).difference(kept):
                database.delete_two_view_geometry(first + 1, second + 1)
        return kept

    def _finished(self, run: Callable[[Path, str, str], dict[int, Model]]) -> Model | None:
        if not self.pairs:
            return None
        with tempfile.TemporaryDirectory(dir=self._folder) as output:
            model = max(run(self._database, output, output).values(), key=Model.num_reg_images, default=None)
        if model is None or model.num_reg_images() < 3:
            return None
        with self._extending(model) as mapper:
            triangulation = pycolmap.IncrementalTriangulatorOptions(random_seed=0)
            for image in model.reg_image_ids():
                mapper.triangulate_image(triangulation, image)
            mapper.complete_and_merge_tracks(triangulation)
            self._add_missing_views(mapper, triangulation)
        self._adjust(model)
        return model

    @contextmanager
    def _extending(self, model: Model) -> Iterator[pycolmap.IncrementalMapper]:
        with pycolmap.Database.open(self._database) as database:
            mapper = pycolmap.IncrementalMapper(
                pycolmap.DatabaseCache.create(database, pycolmap.DatabaseCacheOptions())
            )
        mapper.begin_reconstruction(model)
        yield mapper
        mapper.end_reconstruction(discard=False)

    def _add_missing_views(
        self, mapper: pycolmap.IncrementalMapper, triangulation: pycolmap.IncrementalTriangulatorOptions
    ) -> None:
        options = pycolmap.IncrementalMapperOptions(num_threads=self._threads, random_seed=0, abs_pose_max_error=6)
        adjustment = self._adjustment_options("HUBER")
        while True:
            candidates = mapper.find_next_images(options, structure_less=False)
            image = next((each for each in candidates if mapper.register_next_image(options, each)), None)
            if image is None:
                return
            mapper.triangulate_image(triangulation, image)
            mapper.iterative_local_refinement(1, 0.001, options, adjustment, triangulation, image)

    def _adjust(self, model: Model) -> None:
        """Bundle adjustment. A lens that many views share also gets its principal point and a second coefficient."""
        images = [model.images[image] for image in model.reg_image_ids()]
        counts = np.bincount([image.camera_id for image in images])
        for number in np.flatnonzero(counts >= FEWEST_VIEWS_FOR_FULL_LENS):
            camera = model.cameras[number]
            camera.model, camera.params = pycolmap.CameraModelId.RADIAL, [*camera.params, 0.0]
        # Where all views face one way, a shift of the principal point cannot be told from a turn.
        agreement = np.linalg.norm(np.mean([image.viewing_direction() for image in images], axis=0))
        is_varied = agreement < np.cos(np.radians(VARIED_DEGREES))
        has_center = bool(is_varied and counts[counts > 0].min() >= FEWEST_VIEWS_FOR_FULL_LENS)
        # It ends on plain least squares. A robust loss would fit one layer of depth and give up the others, wherever a
        # rolling shutter or a stabiliser keeps one camera from fitting all.
        for loss, limit in ("HUBER", 2 * MAX_ERROR_PIXELS), ("TRIVIAL", MAX_ERROR_PIXELS):
            options = self._adjustment_options(loss)
            options.refine_principal_point = has_center
            pycolmap.ObservationManager(model).filter_all_points3D(limit, MIN_ANGLE_DEGREES)
            if model.num_points3D():
                pycolmap.bundle_adjustment(model, options)

    def _adjustment_options(self, loss: str) -> pycolmap.BundleAdjustmentOptions:
        options = pycolmap.BundleAdjustmentOptions(print_summary=False)
        options.ceres.mergedict({"loss_function_type": loss})
        solver = {
            "max_num_iterations": 25,
            "function_tolerance": 1e-4 if loss == "TRIVIAL" else 3e-3,
            "num_threads": self._threads,
        }
        options.ceres.solver_options.mergedict(solver)
        return options
