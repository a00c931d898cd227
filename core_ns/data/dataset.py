"""The images of a capture, decoded on demand at the size that training uses."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from numpy.typing import NDArray
from torch import Tensor

from core_ns.cameras.lens import require_focal_lengths
from core_ns.cameras.poses import clean_pose
from core_ns.cameras.turning import turned, upright_cameras, upright_turns
from core_ns.capture.images import QUARTER_TURNS, Size, has_transparency, read_orientation
from core_ns.capture.views import MIN_VIEWS, describing
from core_ns.data.reader import ViewReader
from core_ns.errors import UserError
from core_ns.system.memory import require_memory

MAX_PIXELS = 2_500_000
DOWNSCALE_FLAG = "--pipeline.datamanager.downscale-factor"


class CaptureDataset(InputDataset):
    """Reads the images of any dataparser's outputs. Its methods may be called from several threads.

    Its images and `cameras` stand upright, where those of the outputs are as they were posed.

    Args:
        dataparser_outputs: The images and their cameras.
        scale_factor: nerfstudio's `camera_res_scale_factor`, applied on top of the reduction.
        downscale_factor: Divides each side of each image. With None, each image is divided by the smallest whole
            number that leaves at most `MAX_PIXELS`. That depends on its size alone, so all splits agree.
    """

    def __init__(
        self, dataparser_outputs: DataparserOutputs, scale_factor: float = 1.0, downscale_factor: float | None = None
    ) -> None:
        super().__init__(dataparser_outputs)
        if downscale_factor is not None and not downscale_factor >= 1:
            raise UserError(f"{DOWNSCALE_FLAG} must be 1 or more, not {downscale_factor}.")
        self.scale_factor = scale_factor
        self._reader, self._turns = ViewReader(dataparser_outputs), upright_turns(dataparser_outputs)
        self.cameras = cameras = upright_cameras(dataparser_outputs)
        self._full_sizes = torch.cat([cameras.width, cameras.height], dim=-1).double()
        factors = downscale_factor or (self._full_sizes.prod(dim=-1, keepdim=True) / MAX_PIXELS).sqrt().ceil()
        sizes = (self._full_sizes * scale_factor / factors + 1e-6).long().clamp(min=1)
        # Each axis has its own ratio, because the sides are rounded.
        across, down = (sizes / self._full_sizes).float().split(1, dim=-1)
        cameras.fx, cameras.cx = cameras.fx.float() * across, cameras.cx.float() * across
        cameras.fy, cameras.cy = cameras.fy.float() * down, cameras.cy.float() * down
        cameras.width, cameras.height = sizes[:, :1].clone(), sizes[:, 1:].clone()
        cameras.metadata = dict(cameras.metadata or {})
        cameras.metadata.pop("fisheye_crop_radius", None)  # it is part of the masks
        self._posed_sizes: list[Size] = [
            (height, width) if turns % 2 else (width, height)
            for (width, height), turns in zip(sizes.tolist(), self._turns, strict=True)
        ]

    @cached_property
    def has_alpha(self) -> bool:
        """Whether the images have transparent areas."""
        known = self.metadata.get("has_alpha")
        return has_transparency(self.image_filenames) if known is None else known

    @property
    def is_cut_out(self) -> bool:
        """Whether the images show an isolated object. Runs of format 1 took any transparency for that."""
        return self.metadata.get("is_cut_out", self.has_alpha)

    def quarter_turns(self, image_idx: int) -> int:
        """How often the image that this dataset gives must be turned clockwise to stand upright."""
        if "quarter_turns" in self.metadata:
            return self.metadata["quarter_turns"][image_idx]
        if "pictures" in self.metadata and self.metadata["pictures"][image_idx] == "displayed":
            return 0
        return QUARTER_TURNS.get(read_orientation(self.image_filenames[image_idx]), 0)

    def findings(self) -> dict[str, Any]:
        """The metadata with which a dataset of these views need open no file until its pixels are wanted."""
        turns = [self.quarter_turns(index) for index in range(len(self))]
        return {"has_alpha": self.has_alpha, "is_cut_out": self.is_cut_out, "quarter_turns": turns}

    @property
    def has_masks(self) -> bool:
        """Whether `get_numpy_mask` gives arrays."""
        return self._reader.has_masks

    def get_numpy_image(self, image_idx: int) -> NDArray[np.uint8]:
        """[H, W, 4] with straight alpha if `has_alpha`, else [H, W, 3], at the size of the image's camera."""
        read = self._reader.with_alpha if self.has_alpha else self._reader.photo
        return self._upright(read(image_idx, self._posed_sizes[image_idx]), image_idx)

    def get_numpy_mask(self, image_idx: int) -> NDArray[np.bool_] | None:
        """[H, W], true for pixels to train on. None for every image of a capture without masks."""
        if not self.has_masks:
            return None
        return self._upright(self._reader.mask(image_idx, self._posed_sizes[image_idx]), image_idx)

    def _upright(self, image: NDArray, image_idx: int) -> NDArray:
        return np.ascontiguousarray(np.rot90(image, -self._turns[image_idx]))

    def as_posed(self, camera: Cameras, image_idx: int) -> Cameras:
        """A camera [1] of the upright image, turned back to the picture that the capture's poses are for."""
        return turned(camera, [-self._turns[image_idx]])

    def posed_mask(self, image_idx: int) -> NDArray[np.bool_]:
        """The mask that a copy of the capture needs: as posed, at the file's size, also where it became alpha."""
        size = self._reader.sizes[image_idx]
        if self.metadata.get("masks_keep_subject") and (kept := self._reader.subject_mask(image_idx, size)) is not None:
            return kept > 127
        return self._reader.mask(image_idx, size)

    def get_image_float32(self, image_idx: int) -> Tensor:
        """[H, W, 3] in [0, 1], blended on the dataparser's alpha colour or else on white."""
        image = torch.from_numpy(self.get_numpy_image(image_idx)).float().div_(255)
        if not self.has_alpha:
            return image
        background = self._dataparser_outputs.alpha_color
        return torch.lerp(torch.ones(3) if background is None else background.float(), image[..., :3], image[..., 3:])

    def get_image_uint8(self, image_idx: int) -> Tensor:
        """`get_image_float32` in bytes."""
        return self.get_image_float32(image_idx).mul_(255).round_().byte()

    def get_data(self, image_idx: int, image_type: Literal["uint8", "float32"] = "float32") -> dict[str, Any]:
        """The image, its index and, where there is one, its mask [H, W, 1]."""
        read = self.get_image_uint8 if image_type == "uint8" else self.get_image_float32
        data = {"image_idx": image_idx, "image": read(image_idx)}
        if (mask := self.get_numpy_mask(image_idx)) is not None:
            data["mask"] = torch.from_numpy(mask)[..., None]
        return data


def check_views(images: list[Path], cameras: Cameras) -> None:
    """Refuses training views that cannot be trained on. Stock dataparsers check none of this."""
    if len(images) < MIN_VIEWS:
        place = f" in {images[0].parent}" if images else ""
        raise UserError(f"Too few views{place}: {len(images)} to train on, where at least {MIN_VIEWS} are needed.")
    if len(images) != len(cameras):
        raise UserError(f"The capture in {images[0].parent} has {len(cameras)} poses but {len(images)} images.")
    focal_lengths = torch.cat([cameras.fx, cameras.fy], dim=-1).tolist()
    for image, pose, focal_length in zip(images, cameras.camera_to_worlds.numpy(), focal_lengths, strict=True):
        with describing(image):
            clean_pose(pose)
            require_focal_lengths(*focal_length)


def check_dataset(dataset: CaptureDataset) -> None:
    """Refuses a training set that is broken, or does not fit in memory."""
    images, cameras = dataset.image_filenames, dataset.cameras
    check_views(images, cameras)
    bytes_per_pixel = 3 + dataset.has_alpha + dataset.has_masks
    num_bytes = bytes_per_pixel * int((cameras.width * cameras.height).sum())
    factor = float(dataset._full_sizes[0, 0] / cameras.width[0])
    require_memory(
        num_bytes,
        f"The {len(images)} images in {images[0].parent}",
        f"{DOWNSCALE_FLAG} {math.ceil(2 * round(factor, 1))} reduces them to a quarter of that.",
    )
