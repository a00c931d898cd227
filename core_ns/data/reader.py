"""Reads each view's files as the capture's metadata says. It decides nothing, so a saved run sees what it saw."""

from pathlib import Path

import numpy as np
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from numpy.typing import NDArray

from core_ns.capture.images import Picture, Size, read_mask, read_pixels, read_subject_mask

Bytes = NDArray[np.uint8]


class ViewReader:
    """Gives the pictures that the cameras of `outputs` describe, at any size of their shape."""

    def __init__(self, outputs: DataparserOutputs) -> None:
        count, metadata, cameras = len(outputs.image_filenames), outputs.metadata, outputs.cameras
        self._outputs = outputs  # a saved run points them at its files only when it needs those
        self._pictures = metadata.get("pictures") or [None] * count
        self._is_inverted = metadata.get("inverted_masks") or [False] * count
        self._source_lenses = metadata.get("source_lenses") or [None] * count
        self._masks_fit_other = metadata.get("masks_fit_other_picture", False)
        self._backdrop = metadata.get("backdrop")
        self._masks_keep_subject = metadata.get("masks_keep_subject", False)
        self._hides_blanks = metadata.get("hides_blanks", False)
        # Without its mask, a view of a turntable would teach the room behind it.
        self._skips_unmasked = (
            self._masks_keep_subject and not metadata.get("held_out") and not all(map(self._mask_path, range(count)))
        )
        self.sizes: list[Size] = list(
            zip(cameras.width.flatten().tolist(), cameras.height.flatten().tolist(), strict=True)
        )
        """Of the files."""
        is_fisheye = (cameras.camera_type == CameraType.FISHEYE.value).any()
        self._crop_radius = (cameras.metadata or {}).get("fisheye_crop_radius") if is_fisheye else None
        self.has_masks = (
            (outputs.mask_filenames is not None and not self._masks_keep_subject)
            or self._crop_radius is not None
            or any(self._source_lenses)
            or self._hides_blanks
            or self._skips_unmasked
        )
        """Whether any pixel may be left out of training."""

    def _mask_path(self, view: int) -> Path | None:
        return self._outputs.mask_filenames[view] if self._outputs.mask_filenames else None

    def _picture_of(self, view: int) -> tuple[Path, Picture | None]:
        return self._outputs.image_filenames[view], self._pictures[view]

    def photo(self, view: int, size: Size, mode: str = "RGB") -> Bytes:
        """[H, W, ...] in Pillow's `mode`, with the file's own alpha."""
        return self._undistorted(
            view, read_pixels(self._outputs.image_filenames[view], size, mode, self._pictures[view])
        )

    def with_alpha(self, view: int, size: Size) -> Bytes:
        """[H, W, 4], with straight alpha from the subject's mask, the backdrop's colour or the file."""
        from core_ns.capture.mattes import backdrop_alpha, cut_along_mask  # OpenCV is slow to import

        if self._masks_keep_subject and (coverage := self.subject_mask(view, size)) is not None:
            return cut_along_mask(self.photo(view, size), coverage)
        if self._backdrop is not None:
            photo = self.photo(view, size)
            return np.dstack([photo, backdrop_alpha(photo, self._backdrop)])
        return self.photo(view, size, "RGBA")

    def subject_mask(self, view: int, size: Size) -> Bytes | None:
        """[H, W]: the share of each pixel that the view's mask keeps, up to 255. None if it cannot be an outline."""
        if (path := self._mask_path(view)) is None or self._is_inverted[view]:
            return None
        return self._undistorted(view, read_subject_mask(path, size, *self._picture_of(view), self._masks_fit_other))

    def mask(self, view: int, size: Size) -> NDArray[np.bool_]:
        """[H, W], true for pixels to train on."""
        (width, height), path = size, self._mask_path(view)
        mask = np.full((height, width), path is not None or not self._skips_unmasked)
        if path is not None and not self._masks_keep_subject:
            mask = read_mask(path, size, *self._picture_of(view), self._is_inverted[view], self._masks_fit_other)
        if self._source_lenses[view]:
            mask = self._undistorted(view, mask * np.uint8(255), is_mask=True) == 255
        if self._hides_blanks:
            mask = mask & self._is_filled(view, size)
        if self._crop_radius is not None:
            rows, columns = np.ogrid[:height, :width]
            radius = self._crop_radius * width / self.sizes[view][0]
            mask = mask & (np.hypot(rows + 0.5 - height / 2, columns + 0.5 - width / 2) <= radius)
        return mask

    def _is_filled(self, view: int, size: Size) -> NDArray[np.bool_]:
        from core_ns.capture.mattes import grown

        alpha = self.with_alpha(view, size)[..., 3]
        # A backdrop's alpha stops short of its rim, and the rim is blurred.
        return alpha > 250 if self._backdrop is None else grown(np.uint8(1) * (alpha == 0), 3) == 0

    def _undistorted(self, view: int, image: Bytes, is_mask: bool = False) -> Bytes:
        """Beyond the file's picture, a mask is 0 and a photo repeats its border."""
        if not (lens := self._source_lenses[view]):
            return image
        import cv2

        from core_ns.cameras.colmap_lenses import source_places

        size = image.shape[1::-1]
        places = source_places(lens, size) * np.array(size, dtype=np.float32) - 0.5
        method = cv2.INTER_LINEAR if is_mask else cv2.INTER_CUBIC
        border = cv2.BORDER_CONSTANT if is_mask else cv2.BORDER_REPLICATE
        return np.asarray(cv2.remap(image, places[..., 0], places[..., 1], method, borderMode=border))
