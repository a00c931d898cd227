"""The cameras and the frame in a packed file. It has nothing else of the capture: no photo, no name and no path."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from msgspec import Meta
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import SceneBox
from numpy.typing import NDArray
from PIL import Image

from core_ns.cameras.rays import has_common_models, to_cameras, to_table
from core_ns.cameras.table import EQUIRECTANGULAR, PERSPECTIVE, CameraTable
from core_ns.capture.outputs import CaptureOutputs
from core_ns.capture.views import MIN_VIEWS
from core_ns.errors import UserError
from core_ns.runs.packed.container import Damaged, Record, Vector, deflate, deflate_bits, inflate, inflate_bits
from core_ns.runs.scene import Scene

_MOST_VIEWS, _MOST_SIDE, _MOST_PIXELS = 50_000, 2**15, 2**26
_MASK_SIDE = 32
"""Enough to keep exports away from what was masked, and too little to show what that was."""
_COLUMNS = 12, 2, 2, 6, 1, 2
"""The widths of a `CameraTable`'s fields."""
_ROTATION_TOLERANCE = 0.05
_FOCAL_RANGE = 1e-2, 1e4
"""A focal length, in the sides of its picture. Exports size their own pictures by it."""
_Far = Annotated[float, Meta(ge=-1e30, le=1e30)]


class Views(Record, frozen=True):
    training: Annotated[int, Meta(ge=MIN_VIEWS, le=_MOST_VIEWS)]
    held_out: Annotated[int, Meta(ge=0, le=_MOST_VIEWS)]
    cameras: bytes
    masks: bytes | None
    transform: Annotated[list[_Far], Meta(min_length=12, max_length=12)]
    scale: Annotated[float, Meta(ge=1e-30, le=1e30)]
    box: tuple[Vector, Vector]
    is_cut_out: bool


def pack_views(scene: Scene) -> Views:
    """The cameras as the scene draws them: refined, upright, and at the size that training used."""
    held_out = len(scene.held_out_names)
    if not (has_common_models(scene.cameras) and has_common_models(scene.held_out_cameras)):
        raise UserError("A packed file holds only perspective, fisheye and equirectangular cameras.")
    rows = torch.cat([_rows(scene.cameras), _rows(scene.held_out_cameras)[:held_out]])
    if max(len(scene.cameras), held_out) > _MOST_VIEWS or not _are_drawable(rows[:, -2:].long()):
        raise UserError(f"A packed file holds up to {_MOST_VIEWS:,} views, of up to {_MOST_PIXELS:,} pixels each.")
    masks = [_coarse(mask) for mask in map(scene.mask, range(len(scene.cameras))) if mask is not None]
    lower, upper = scene.model.scene_box.aabb.tolist()
    views = Views(
        training=len(scene.cameras),
        held_out=held_out,
        cameras=deflate(rows.T.numpy().astype("<f4")),
        masks=deflate_bits(np.stack(masks)) if masks else None,
        transform=scene.outputs.dataparser_transform[:3].flatten().tolist(),
        scale=float(scene.outputs.dataparser_scale),
        box=(tuple(lower), tuple(upper)),
        is_cut_out=bool(scene.views("train").is_cut_out),
    )
    try:
        PackedCapture(views, scene.data)  # or the receiver would be the first to find out
    except Damaged as fault:
        raise UserError(f"No packed file can hold this scene: {fault}.") from None
    return views


def _rows(cameras: Cameras) -> torch.Tensor:
    table = to_table(cameras.to("cpu"))
    return torch.cat([column.reshape(len(table), -1).float() for column in vars(table).values()], 1)


def _coarse(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A cell counts as shown if most of it is."""
    return np.asarray(Image.fromarray(mask * np.uint8(255)).resize((_MASK_SIDE,) * 2, Image.Resampling.BOX)) > 127


class PackedCapture:
    """Stands in for the dataparser of a packed file, as `SavedCapture` does for a run."""

    def __init__(self, views: Views, path: Path) -> None:
        self._views, self.folder = views, path
        columns = inflate(views.cameras, "<f4", (sum(_COLUMNS), views.training + views.held_out), "the cameras")
        self._cameras = _checked_table(torch.from_numpy(columns).T)
        shape = views.training, _MASK_SIDE, _MASK_SIDE
        self._masks = None if views.masks is None else inflate_bits(views.masks, shape, "the masks")
        self._transform = torch.tensor(views.transform, dtype=torch.float64).view(3, 4)
        self._box = torch.tensor(views.box)
        if not _are_rotations(self._transform[:, :3]) or not (self._box[0] < self._box[1]).all():
            raise Damaged("its frame or its box is not valid")

    def get_dataparser_outputs(self, split: str = "train") -> CaptureOutputs:
        """The views are numbered. Their paths lie below the file, so that no file on this machine is ever meant."""
        views = self._views
        is_held_out = split != "train" and views.held_out > 0
        cameras = self._cameras[views.training :] if is_held_out else self._cameras[: views.training]
        folder = self.folder / ("held-out" if is_held_out else "train")
        return CaptureOutputs(
            image_filenames=[folder / f"{view:05d}" for view in range(len(cameras))],
            cameras=to_cameras(cameras),
            scene_box=SceneBox(self._box),
            metadata={
                "held_out": is_held_out,
                "has_alpha": views.is_cut_out,
                "is_cut_out": views.is_cut_out,
                "quarter_turns": [0] * len(cameras),
            },
            dataparser_transform=self._transform,
            dataparser_scale=views.scale,
        )

    def thumbnail(self, view: int) -> None:
        """There is none."""

    def mask(self, view: int, size: tuple[int, int]) -> NDArray[np.bool_] | None:
        """A training view's coarse mask at a width and height, or None if the capture had no masks."""
        if self._masks is None:
            return None
        return np.array(Image.fromarray(self._masks[view]).resize(size, Image.Resampling.NEAREST))

    def find_photos(self, split: str = "train") -> None:
        raise no_photos(self.folder)


def no_photos(path: Path) -> UserError:
    return UserError(f"{path} is a packed file, which knows neither its photos nor their names. Name the run instead.")


def _checked_table(rows: torch.Tensor) -> CameraTable:
    poses, focal_lengths, principal_points, distortion, models, sizes = (
        column.contiguous() for column in rows.split(_COLUMNS, 1)
    )
    poses, models, sizes = poses.view(-1, 3, 4), models[:, 0].long(), sizes.long()
    if not (
        _are_rotations(poses[..., :3])
        and ((models >= PERSPECTIVE) & (models <= EQUIRECTANGULAR)).all()
        and _are_drawable(sizes)
        and ((focal_lengths > _FOCAL_RANGE[0] * sizes) & (focal_lengths < _FOCAL_RANGE[1] * sizes)).all()
    ):
        raise Damaged("a camera is not valid")
    return CameraTable(poses, focal_lengths, principal_points, distortion, models, sizes)


def _are_drawable(sizes: torch.Tensor) -> bool:
    return bool(((sizes >= 1) & (sizes <= _MOST_SIDE)).all() and (sizes.prod(1) <= _MOST_PIXELS).all())


def _are_rotations(matrices: torch.Tensor) -> bool:
    """Whether all of `matrices` [..., 3, 3] turn or mirror, with any one scale each."""
    products = matrices.double().mT @ matrices.double()
    return bool(((products / products[..., :1, :1] - torch.eye(3)).abs() <= _ROTATION_TOLERANCE).all())
