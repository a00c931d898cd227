"""The photos that the planes are fitted to."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import torch
from torch import Tensor

from core_ns.cameras.projection import project
from core_ns.cameras.rays import cast_rays, pixel_grid, to_table
from core_ns.cameras.table import CameraTable
from core_ns.data.dataset import CaptureDataset

MOST_OVERSAMPLING = 1.5
"""A photo that is up to so much finer than the planes is kept as it is. Averaging it down would blur it."""


@dataclass
class Photo:
    camera: CameraTable
    """One camera, at the size of `pixels`."""
    pixels: Tensor
    """[H, W, 4], from 0 to 255. The fourth is 255 where the photo counts."""

    @property
    def focal(self) -> float:
        return float(self.camera.focal_lengths.mean())

    @property
    def position(self) -> Tensor:
        return self.camera.positions[0]

    def places_of(self, points: Tensor) -> Tensor:
        """Where it shows `points` [H, W, 3], as [H, W, 2] from -1 to 1."""
        pixels = project(self.camera, points.view(1, -1, 3)).view(*points.shape[:2], 2)
        return (2 * pixels / pixels.new_tensor(self.pixels.shape[1::-1]) - 1).nan_to_num(2.0)

    def rays(self) -> tuple[Tensor, Tensor]:
        """Origins and directions [H * W, 3]."""
        origins, directions = cast_rays(self.camera, pixel_grid(*self.pixels.shape[:2], self.pixels.device))
        return origins.contiguous(), directions.contiguous()

    def reduced(self, focal: float) -> Photo:
        """Averaged down to about this focal length, unless its own is shorter."""
        height, width = self.pixels.shape[:2]
        rows, columns = (max(round(side * focal / self.focal), 1) for side in (height, width))
        if rows >= height or columns >= width:
            return self
        return Photo(self.camera.resized(columns, rows), averaged(self.pixels, (rows, columns)))


def averaged(image: Tensor, size: tuple[int, int]) -> Tensor:
    """[H, W, ...] to [*size, ...]."""
    return torch.from_numpy(cv2.resize(image.numpy(force=True), size[::-1], interpolation=cv2.INTER_AREA)).to(
        image.device
    )


def load_photos(dataset: CaptureDataset, views: list[int], focal: float, device: torch.device) -> list[Photo]:
    """Some views of a dataset, as fine as planes of this `focal` length need. Cut-outs are on their backdrop."""

    def load(view: int) -> Photo:
        data, camera = dataset.get_data(view, "uint8"), to_table(dataset.cameras[view : view + 1].to(device))
        counts = data["mask"].byte() if "mask" in data else torch.ones_like(data["image"][..., :1])
        photo = Photo(camera, torch.cat([data["image"], 255 * counts], 2).to(device))
        return photo.reduced(MOST_OVERSAMPLING * focal)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(load, views))
