"""Batches of rays, with the colours that they should have."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from nerfstudio.cameras.rays import RayBundle

from core_ns.cameras.rays import PixelRays
from core_ns.capture.images import UNSURE_ALPHA
from core_ns.data.pixels import ErrorSampler, PixelStore
from core_ns.data.stored import StoredDataset
from core_ns.errors import UserError
from core_ns.system.memory import available_memory


class Batches:
    """Draws batches of rays from one dataset."""

    def __init__(
        self,
        dataset: StoredDataset,
        rays: int,
        device: torch.device | str,
        force_device: bool,
        with_colours: bool = True,
    ) -> None:
        self._device = device
        # Without alpha, the flat colour is that of bars or margins, which a mask hides.
        self._has_flat_backdrop = with_colours and bool(dataset.metadata.get("backdrop")) and dataset.has_alpha
        sizes = torch.cat([dataset.cameras.height, dataset.cameras.width], 1)
        if with_colours:
            dataset.find_photos()
            self._images = dataset.store = PixelStore(sizes, 3 + dataset.has_alpha, dataset.get_numpy_image)
        else:
            self._images = PixelStore(sizes, 0, lambda index: np.empty((*sizes[index].tolist(), 0)))
        masks = None
        if dataset.has_masks:
            read_mask = dataset.get_numpy_mask if with_colours else dataset.coarse_mask
            masks = PixelStore(sizes, 1, lambda index: np.atleast_3d(np.asarray(read_mask(index))))
        if force_device or self._images.num_bytes < available_memory(device) / 4:
            for store in filter(None, (self._images, masks)):
                store.move_to(device)
        self.sampler = ErrorSampler(self._images.sizes, masks, rays)
        if self.sampler.is_empty:
            raise UserError(f"The masks of the images in {dataset.image_filenames[0].parent} hide every pixel.")
        self._make_rays = PixelRays(dataset.cameras.to(device))

    def draw(self) -> tuple[RayBundle, dict[str, Any]]:
        """Rays, with their `indices` (image, row, column), `image` (RGB or RGBA), `tiles` and `probabilities`.

        The rays' metadata holds the indices too, from which a camera optimizer makes them anew. Where alpha
        was found from a flat backdrop, `is_unsure` [R, 1] marks the pixels that may show the backdrop after all.
        """
        pixels, tiles, places, probabilities = self.sampler.draw()
        colours = self._images.pixels.index_select(0, places).to(self._device) / 255
        pixels = pixels.to(self._device)
        rays = self._make_rays(pixels)
        rays.metadata["indices"] = pixels
        batch = {"indices": pixels, "image": colours, "tiles": tiles, "probabilities": probabilities.to(self._device)}
        if self._has_flat_backdrop:
            batch["is_unsure"] = (255 * colours[:, 3:]).round() == UNSURE_ALPHA
        return rays, batch
