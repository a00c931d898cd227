"""From the view graph to cameras and points, with pycolmap."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pycolmap
from pycolmap import Reconstruction as Model

from core_ns.capture.posing.database import write_database
from core_ns.capture.posing.frames import thread_count
from core_ns.capture.posing.graph import Pair, ViewGraph

QUICK_TRACKS_PER_VIEW = 150
"""Enough to place the cameras, ten times as fast as with all. The rest are triangulated afterwards."""
FEWEST_VIEWS_FOR_FULL_LENS, VARIED_DEGREES = 12, 20
MAX_ERROR_PIXELS, MIN_ANGLE_DEGREES = 3.0, 1.0
USUAL_CENTER_SHIFT, CROP_GAIN = 0.025, 1.05


class Mapper:
    """Holds a COLMAP database of the pairs that can be trusted, and makes models of it."""

    def __init__(self, graph: ViewGraph, pairs: list[Pair], folder: Path) -> None:
        """Where `pairs` contradict each other, the earlier ones win."""
        self._folder, self._threads = folder, thread_count()
        self._database = folder / "pairs.db"
        self.pairs = write_database(self._database, graph, pairs)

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
        return self._adjusted(model)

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

    def _adjusted(self, model: Model) -> Model:
        """Bundle adjustment. A lens that many views share also gets its principal point and a second coefficient."""
        images = [model.images[image] for image in model.reg_image_ids()]
        counts = np.bincount([image.camera_id for image in images])
        for number in np.flatnonzero(counts >= FEWEST_VIEWS_FOR_FULL_LENS):
            camera = model.cameras[number]
            camera.model, camera.params = pycolmap.CameraModelId.RADIAL, [*camera.params, 0.0]
        # Where all views face one way, a shift of the principal point cannot be told from a turn.
        agreement = np.linalg.norm(np.mean([image.viewing_direction() for image in images], axis=0))
        is_varied = agreement < np.cos(np.radians(VARIED_DEGREES))
        self._solve(model, "HUBER", 2 * MAX_ERROR_PIXELS)
        # It ends on plain least squares. A robust loss would fit one layer of depth and give up the others, wherever a
        # rolling shutter or a stabiliser keeps one camera from fitting all.
        if not is_varied or counts.max() < FEWEST_VIEWS_FOR_FULL_LENS:
            return self._solve(model, "TRIVIAL", MAX_ERROR_PIXELS)
        rare = np.flatnonzero((counts > 0) & (counts < FEWEST_VIEWS_FOR_FULL_LENS)).tolist()
        freed = self._solve(Model(model), "TRIVIAL", MAX_ERROR_PIXELS, has_center=True, fixed_lenses=rare)
        if all(map(_is_centered, freed.cameras.values())):
            return freed
        # A crop moves it far, and fits much better for that. In a long lens it just wanders.
        self._solve(model, "TRIVIAL", MAX_ERROR_PIXELS)
        return freed if CROP_GAIN * _mean_error(freed) < _mean_error(model) else model

    def _solve(
        self, model: Model, loss: str, max_error: float, has_center: bool = False, fixed_lenses: Iterable[int] = ()
    ) -> Model:
        """Drops the observations that are off by more than `max_error` pixels, and adjusts the model to the rest."""
        pycolmap.ObservationManager(model).filter_all_points3D(max_error, MIN_ANGLE_DEGREES)
        options, config = self._adjustment_options(loss), pycolmap.BundleAdjustmentConfig()
        options.refine_principal_point = has_center
        config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
        for image in model.reg_image_ids():
            config.add_image(image)
        for number in fixed_lenses:
            config.set_constant_cam_intrinsics(number)
        if model.num_points3D():
            pycolmap.create_default_bundle_adjuster(options, config, model).solve()
        return model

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


def _is_centered(camera: pycolmap.Camera) -> bool:
    shift = np.hypot(camera.principal_point_x - camera.width / 2, camera.principal_point_y - camera.height / 2)
    return bool(shift < USUAL_CENTER_SHIFT * max(camera.width, camera.height))


def _mean_error(model: Model) -> float:
    model.update_point_3d_errors()
    return model.compute_mean_reprojection_error()
