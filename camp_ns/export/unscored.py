"""The views of a run whose photos are gone: their cameras and seed points, but no scores."""

import math

import torch

from camp_ns.export.review import ReviewedView
from core_ns.cameras.rays import frame_rays, to_cameras, to_table
from core_ns.data.stored import StoredDataset
from core_ns.runs.scene import Scene

_SEED_POINTS = 100_000


def unscored_views(scene: Scene, datasets: list[StoredDataset]) -> list[ReviewedView]:
    """Each image once. A held-out camera is not fitted, and only gets the refined lens that it shares."""
    places = {path: (dataset, index) for dataset in datasets for index, path in enumerate(dataset.image_filenames)}
    training, side = set(scene.outputs.image_filenames), math.ceil(math.sqrt(_SEED_POINTS / len(places)))
    return [_view(scene, *place, path in training, side) for path, place in places.items()]


@torch.no_grad()
def _view(scene: Scene, dataset: StoredDataset, index: int, is_training: bool, side: int) -> ReviewedView:
    given = dataset.cameras[index : index + 1]
    refined = scene.model.camera_optimizer.refined(given)
    size = min(side, int(given.width)), min(side, int(given.height))
    rays = frame_rays(to_cameras(to_table(refined).resized(*size)))
    outputs = scene.model.get_outputs_for_camera_ray_bundle(rays)
    is_hit = outputs["accumulation"][..., 0] > 0.9
    points, colours = (rays.origins + outputs["depth"] * rays.directions)[is_hit], outputs["rgb"][is_hit]
    return ReviewedView(dataset, index, is_training, given, refined.to("cpu"), math.nan, points.cpu(), colours.cpu())
