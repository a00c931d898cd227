"""Goes through all views of a run: each one's final camera, how well it fits, and points on what it sees."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.utils.rich_utils import CONSOLE
from rich.progress import track
from torch import Tensor

from camp_ns.model import CampModel
from core_ns.cameras.rays import to_table
from core_ns.data.stored import StoredDataset
from core_ns.runs.scene import Scene
from core_ns.viewing.metrics import psnr

_PIXELS = 4096
_SEED_POINTS = 100_000
_BAD_FIT_DB, _BAD_FIT_DEVIATIONS = 3.0, 5.0
"""A view fits badly if it lies below the median by this many dB, and by this many median deviations."""
_NEIGHBOURS, _SPILL = 4, 0.25
"""The field paints a wrong photo into the views nearest to it. A ghost half as strong has a quarter of the error."""


@dataclass
class ReviewedView:
    dataset: StoredDataset
    index: int
    is_training: bool
    given: Cameras
    refined: Cameras
    psnr: float
    points: Tensor
    """[P, 3], in the model's frame."""
    colours: Tensor
    fits_badly: bool = False

    @property
    def image(self) -> Path:
        return self.dataset.image_filenames[self.index].absolute()


def review_views(scene: Scene) -> list[ReviewedView]:
    """A review of each image, once. Training views have their learnt cameras, and the others are fitted now."""
    datasets = [scene.views(split) for split in ("train", "val", "test")]
    training = set(datasets[0].image_filenames)
    places = {path: (dataset, index) for dataset in datasets for index, path in enumerate(dataset.image_filenames)}
    points_each = -(-_SEED_POINTS // len(places))
    progress = track(places.items(), "Checking the cameras", console=CONSOLE, transient=True)
    views = [_review(scene.model, *place, path in training, points_each) for path, place in progress]
    poses = torch.cat([view.refined.camera_to_worlds for view in views])
    scores, is_training = torch.tensor([view.psnr for view in views]), torch.tensor([v.is_training for v in views])
    for view, fits_badly in zip(views, find_bad_fits(scores, poses[..., 3], is_training).tolist(), strict=True):
        view.fits_badly = fits_badly
    return views


def find_bad_fits(psnrs: Tensor, positions: Tensor, is_training: Tensor) -> Tensor:
    """A mask [N] of the views that score far below the others, and not just because a neighbour spoils the field."""
    errors = 10 ** (-psnrs / 10)
    excess = (errors - errors[is_training].median()).relu()
    distances = torch.cdist(positions, positions).fill_diagonal_(torch.inf)[:, is_training]
    nearest, neighbours = distances.topk(min(_NEIGHBOURS, distances.shape[1]), largest=False)
    own_errors = errors - _SPILL * (excess[is_training][neighbours] * nearest.isfinite()).amax(1)
    fits_badly = torch.zeros_like(is_training)
    # Held-out views score lower even with perfect cameras, so each kind is compared with its own.
    for peers in (is_training == kind for kind in is_training.unique()):
        usual = psnrs[peers].median()
        margin = (_BAD_FIT_DEVIATIONS * (psnrs[peers] - usual).abs().median()).clamp(min=_BAD_FIT_DB)
        fits_badly[peers] = own_errors[peers] > 10 ** ((margin - usual) / 10)
    return fits_badly


@torch.no_grad()
def _review(model: CampModel, dataset: StoredDataset, index: int, is_training: bool, num_points: int) -> ReviewedView:
    given = dataset.cameras[index : index + 1]
    batch: dict[str, Any] = dataset[index]
    refined = model.camera_optimizer.refined(given) if is_training else model.fitted(given, batch)

    photo = batch["image"]
    is_open = batch["mask"][..., 0] if "mask" in batch and batch["mask"].any() else torch.ones(photo.shape[:2])
    places = is_open.nonzero()
    order = torch.randperm(len(places), generator=torch.Generator().manual_seed(index))
    places = places[order[: max(_PIXELS, num_points)]]
    outputs, bundle = model.render_pixels(to_table(refined), places.to(model.device))
    points = bundle.origins + outputs["depth"] * bundle.directions
    colours, hits = photo[places[:, 0], places[:, 1]], (outputs["accumulation"][:, 0] > 0.9).nonzero()[:num_points, 0]
    drawn = outputs["rgb"].cpu()
    gains = (drawn * colours).sum(0) / drawn.square().sum(0).clamp(min=1e-9)  # exposure is not the camera's fault
    score = float(psnr(gains * drawn, colours))
    return ReviewedView(
        dataset, index, is_training, given, refined.to("cpu"), score, points[hits].cpu(), colours[hits.cpu()]
    )
