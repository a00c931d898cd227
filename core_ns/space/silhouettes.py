"""Finds the box that holds an isolated object, from its visual hull (Laurentini 1994)."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from numpy.typing import NDArray
from torch import Tensor

from core_ns.cameras.poses import Array
from core_ns.cameras.projection import project
from core_ns.cameras.rays import has_common_models, to_table
from core_ns.cameras.rig import Rig, rays_through
from core_ns.cameras.table import CameraTable
from core_ns.capture.mattes import border_of
from core_ns.space.subject import Box

_RAYS = 1600
_STEPS = 80
"""Samples along each ray."""
_SEARCH_REACH = 4
"""The subject is sought within so many half-views of where the cameras look."""
_SLACK_PIXELS = 1.0
_LEAST_VIEWS, _LEAST_VIEW_SHARE = 3, 0.25
"""So many views must see a point. The share holds for a subject that stays within the frame."""
_SUPPORT_SHARE = 0.4
_SOUND_SHARE = 0.97
_LEAST_CROSSING = 0.03
_VIEWS_PER_DISSENT = 12
"""One view in so many may deny a point: a mask or a pose may be wrong."""
_MARGIN, _CROSSING_MARGIN = 0.05, 0.5
_SPARE_ROOM = 1.5
"""A hull is cut off this many times farther out than its core."""
_MISSED_SHARE = 0.002
_GROWTH, _MOST_GROWTHS = 1.1, 8


@dataclass(frozen=True)
class Silhouettes:
    """Some views of a capture at a small size."""

    cameras: Cameras
    """[N], at any size."""
    empty: list[NDArray[np.bool_]]
    """[H, W]: where a view shows that there is nothing."""
    filled: list[NDArray[np.bool_]]
    """[H, W]: where it shows something. A masked pixel is neither."""

    @property
    def crossing(self) -> float:
        """The share of the pictures' borders that is filled."""
        return float(np.mean([border_of(filled).mean() for filled in self.filled]))

    @property
    def is_framed(self) -> bool:
        """Whether the views show their subject about whole."""
        return self.crossing < _LEAST_CROSSING

    def rays(self, regions: list[NDArray[np.bool_]], count: int) -> tuple[Tensor, Tensor]:
        """Origins and directions [R, 3] through about `count` pixels of `regions`, one for each view."""
        share, random = count / max(sum(int(region.sum()) for region in regions), 1), np.random.default_rng(0)
        views, places = [], []
        for view, region in enumerate(regions):
            pixels = np.argwhere(region)
            pixels = pixels[random.random(len(pixels)) < share]
            views.append(torch.full((len(pixels), 1), view))
            places.append(torch.from_numpy((pixels + 0.5) / region.shape).float())
        indices, sizes = torch.cat(views), torch.cat([self.cameras.height, self.cameras.width], 1)
        if not len(indices):
            return torch.zeros(0, 3), torch.zeros(0, 3)
        rays = rays_through(self.cameras, indices, torch.cat(places) * sizes[indices[:, 0]])
        return rays.origins, rays.directions


class Hull(NamedTuple):
    """What all silhouettes allow."""

    box: Box
    """Holds it. If it is not sound, this is a guess from the core."""
    core: Box
    """About as small as can be met by the rays of all filled pixels."""
    explained: float
    """The share of the filled pixels whose rays meet it."""
    margin: float
    """How far the subject may reach beyond the box."""
    is_apart: bool
    """Whether most cameras stand outside it."""

    @property
    def is_sound(self) -> bool:
        """False where the poses are imprecise, or the silhouettes are not of one object."""
        return self.explained > _SOUND_SHARE


def find_hull(silhouettes: Silhouettes) -> Hull | None:
    """None if the cameras do not look at a common place, or nothing is filled."""
    rig = Rig.from_cameras(silhouettes.cameras)
    if (centre := rig.crossing()) is None or not has_common_models(silhouettes.cameras):
        return None
    offsets = centre - rig.origins
    view_size = np.median(np.linalg.norm(offsets, axis=-1) * rig.half_tangents.max(axis=-1))
    # Close-ups aim at different parts of their subject.
    reach = float(
        _SEARCH_REACH * view_size + 2 * np.quantile(np.linalg.norm(np.cross(offsets, rig.axes), axis=-1), 0.9)
    )

    # Thin parts have few pixels, but much of the outline.
    outlines = [filled & (cv2.erode(np.uint8(1) * filled, np.ones((3, 3))) == 0) for filled in silhouettes.filled]
    pairs = (silhouettes.rays(regions, _RAYS // 2) for regions in (silhouettes.filled, outlines))
    origins, directions = (torch.cat(parts) for parts in zip(*pairs, strict=True))
    if not len(origins):
        return None
    step = 2 * reach / _STEPS
    nearest = ((torch.from_numpy(centre).float() - origins) * directions).sum(1, keepdim=True)
    depths = nearest + torch.linspace(-reach, reach, _STEPS)
    points = origins[:, None] + depths[..., None] * directions[:, None]
    support = _count_views(silhouettes, points.view(-1, 3), step / 2).view(depths.shape) * (depths > 0)
    # What few views see is carved by none. So a ray is taken to end among its better-seen points.
    least = max(_LEAST_VIEWS, _LEAST_VIEW_SHARE * len(rig) * silhouettes.is_framed)
    is_kept = support >= (_SUPPORT_SHARE * support.amax(1, keepdim=True)).clamp(min=least)
    is_explained = is_kept.any(1)
    explained = float(is_explained.float().mean())

    inside = points[is_kept].double().numpy()
    is_apart = not len(inside) or bool(Box.around(inside).contains(rig.origins).mean() < 0.5)

    if explained > _SOUND_SHARE:
        core = _core_of_hull(points[is_explained], is_kept[is_explained])
        # The hull reaches far out wherever no view looks past the subject.
        room = _SPARE_ROOM * core.reach
        box = Box.around(inside.clip(core.center - room, core.center + room))
        box = _grown_to_meet(replace(box, half_size=box.half_size.clip(min=step)), origins, directions)
    else:
        core = Box.around((origins + nearest * directions).double().numpy(), _MISSED_SHARE)
        box = Box.cube(core.center, max(_SPARE_ROOM * core.reach, step))
    # The more a subject crosses the frames, the more of it is seen by too few views to count.
    return Hull(box, core, explained, (_MARGIN + _CROSSING_MARGIN * silhouettes.crossing) * box.reach, is_apart)


def depths_in_hull(silhouettes: Silhouettes, points: Array) -> Array:
    """[P]: how far inside the nearest outline each of `points` [P, 3] lies, as a share of the pictures' short side.

    It is negative outside, and infinite for a point that no view shows.
    """
    table, gaps = to_table(silhouettes.cameras), torch.full((len(points),), torch.inf)
    for view, empty in enumerate(silhouettes.empty):
        inside, x, y, _ = _seen_pixels(
            table[view : view + 1].resized(*empty.shape[::-1]), empty, torch.from_numpy(points).float()
        )
        signed = (_distances_within(~empty) - _distances_within(empty))[y, x] / min(empty.shape)
        gaps[inside] = torch.minimum(gaps[inside], signed)
    return gaps.double().numpy()


def _distances_within(region: NDArray[np.bool_]) -> Tensor:
    """[H, W]: from each pixel of `region` to the nearest one outside it."""
    return torch.from_numpy(cv2.distanceTransform(np.uint8(1) * region, cv2.DIST_L2, 3))


def _seen_pixels(camera: CameraTable, picture: NDArray, points: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The indices of the `points` that fall in one camera's `picture`, with their columns, rows and depths."""
    size = torch.tensor(picture.shape[::-1])
    depths = (camera.positions - points) @ camera.rotations[0, :, 2]
    # A distortion's polynomial folds back outside the picture, so the frustum is that of a plain lens.
    pixels = project(replace(camera, distortion=0 * camera.distortion), points[None])[0]
    is_inside = (depths > 0) & ((pixels >= 0) & (pixels < size)).all(1)
    inside = is_inside.nonzero()[:, 0]
    pixels = project(camera, points[None, inside])[0] if camera.distortion.any() else pixels[inside]
    x, y = torch.minimum(pixels.long().clamp(min=0), size - 1).unbind(1)
    return inside, x, y, depths[inside]


def _core_of_hull(points: Tensor, is_kept: Tensor) -> Box:
    """The box around each ray's most central sample within the hull, from `points` [R, S, 3]."""
    distances = (points - points[is_kept].median(0).values).norm(dim=-1).masked_fill(~is_kept, torch.inf)
    return Box.around(points[torch.arange(len(points)), distances.argmin(1)].double().numpy(), _MISSED_SHARE)


def _count_views(silhouettes: Silhouettes, points: Tensor, radius: float) -> Tensor:
    """[P]: how many views show something within `radius` of each point, or 0 where too many show nothing."""
    table = to_table(silhouettes.cameras)
    count, rows = len(points), torch.arange(len(points))
    seen, denied = torch.zeros(2, count, dtype=torch.int16)
    most_denials = len(table) // _VIEWS_PER_DISSENT
    for view, empty in enumerate(silhouettes.empty):
        camera = table[view : view + 1].resized(*empty.shape[::-1])
        inside, x, y, depths = _seen_pixels(camera, empty, points)
        is_denied = _distances_within(empty)[y, x] > _SLACK_PIXELS + radius * camera.focal_lengths.max() / depths
        seen[inside] += ~is_denied
        denied[inside] += is_denied
        is_alive = (denied <= most_denials).nonzero()[:, 0]
        rows, points, seen, denied = (each[is_alive] for each in (rows, points, seen, denied))
    return torch.zeros(count, dtype=torch.int16).index_put_((rows,), seen * (denied * _VIEWS_PER_DISSENT <= seen))


def _grown_to_meet(box: Box, origins: Tensor, directions: Tensor) -> Box:
    """Imprecise poses carve thin parts away, but the rays through those must still meet the box."""
    starts, steps = origins.double().numpy() - box.center, directions.double().numpy() + 1e-30
    for _ in range(_MOST_GROWTHS):
        planes = (np.array([-1, 1])[:, None, None] * box.half_size - starts) / steps
        if (planes.min(axis=0).max(axis=-1) > planes.max(axis=0).min(axis=-1)).mean() <= _MISSED_SHARE:
            break
        box = replace(box, half_size=box.half_size + (_GROWTH - 1) * box.reach)
    return box
