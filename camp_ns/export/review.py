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

from camp_ns.pipeline import CampPipeline
from core_ns.cameras.rays import to_table
from core_ns.data.stored import StoredDataset
from core_ns.viewing.metrics import psnr

_PIXELS = 4096
_SEED_POINTS = 100_000
_BAD_FIT_DB, _BAD_FIT_DEVIATIONS = 3.0, 5.0
"""A view fits badly if it lies below the median by this many dB, and by this many median deviations."""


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


def review_views(pipeline: CampPipeline, datasets: list[StoredDataset]) -> list[ReviewedView]:
    """Each image once. Training views have their learnt cameras, and the others are fitted now."""
    places = {path: (dataset, index) for dataset in datasets for index, path in enumerate(dataset.image_filenames)}
    points_each = -(-_SEED_POINTS // len(places))
    progress = track(places.values(), "Checking the cameras", console=CONSOLE, transient=True)
    views = [_review(pipeline, dataset, index, points_each) for dataset, index in progress]
    # Held-out views score lower even with perfect cameras, so each kind is compared with its own.
    for is_training in {view.is_training for view in views}:
        peers = [view for view in views if view.is_training == is_training]
        scores = torch.tensor([view.psnr for view in peers])
        margin = max(_BAD_FIT_DB, _BAD_FIT_DEVIATIONS * float((scores - scores.median()).abs().median()))
        for view in peers:
            view.fits_badly = view.psnr < float(scores.median()) - margin
    return views


@torch.no_grad()
def _review(pipeline: CampPipeline, dataset: StoredDataset, index: int, num_points: int) -> ReviewedView:
    given = dataset.cameras[index : index + 1]
    batch: dict[str, Any] = dataset[index]
    is_training = dataset.image_filenames[index] in pipeline.datamanager.train_dataset.image_filenames
    refined = pipeline.model.camera_optimizer.refined(given) if is_training else pipeline.fitted(given, batch)

    photo = batch["image"]
    is_open = batch["mask"][..., 0] if "mask" in batch and batch["mask"].any() else torch.ones(photo.shape[:2])
    places = is_open.nonzero()
    draw = torch.randint(len(places), (max(_PIXELS, num_points),), generator=torch.Generator().manual_seed(index))
    places = places[draw]
    outputs, bundle = pipeline.render_pixels(to_table(refined), places.to(pipeline.device))
    points = bundle.origins + outputs["depth"] * bundle.directions
    colours, hits = photo[places[:, 0], places[:, 1]], (outputs["accumulation"][:, 0] > 0.9).nonzero()[:num_points, 0]
    drawn = outputs["rgb"].cpu()
    gains = (drawn * colours).sum(0) / drawn.square().sum(0).clamp(min=1e-9)  # exposure is not the camera's fault
    score = float(psnr(gains * drawn, colours))
    return ReviewedView(
        dataset, index, is_training, given, refined.to("cpu"), score, points[hits].cpu(), colours[hits.cpu()]
    )
