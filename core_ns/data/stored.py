"""The views of a run: their photos come from memory or from the capture, and their thumbnails from the checkpoint."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from core_ns.data.dataset import CaptureDataset
from core_ns.data.pixels import PixelStore
from core_ns.runs.thumbnails import thumbnail_of

if TYPE_CHECKING:
    from core_ns.runs.saved_capture import SavedCapture


class StoredDataset(CaptureDataset):
    """Looks for a saved run's photos only when one is read, and stops decoding files once they are in memory."""

    store: PixelStore | None = None
    saved: SavedCapture | None = None
    split = "train"

    @property
    def image_filenames(self) -> list[Path]:
        """One for each camera, also where a lone held-out camera is listed twice."""
        return super().image_filenames * max(len(self.cameras) // len(self), 1)

    def find_photos(self) -> None:
        """Makes the file names true, or raises a `UserError` that asks for the capture's place."""
        if self.saved is not None:
            self.saved.find_photos(self.split)

    def get_numpy_image(self, image_idx: int) -> NDArray[np.uint8]:
        if self.store is not None:
            return self.store.image(image_idx).cpu().numpy()
        self.find_photos()
        return super().get_numpy_image(image_idx)

    def get_numpy_mask(self, image_idx: int) -> NDArray[np.bool_] | None:
        self.find_photos()
        return super().get_numpy_mask(image_idx)

    def thumbnail(self, view: int) -> NDArray[np.uint8]:
        """A training photo [h, w, 3], small and on white. A saved run opens no file for it."""
        return thumbnail_of(self.get_numpy_image(view)) if self.saved is None else self.saved.thumbnail(view)

    def coarse_mask(self, view: int) -> NDArray[np.bool_] | None:
        """A training view's mask at its camera's size. A saved run opens no file for it, and has only a coarse one."""
        if self.saved is None:
            return self.get_numpy_mask(view)
        return self.saved.mask(view, (int(self.cameras.width[view]), int(self.cameras.height[view])))
