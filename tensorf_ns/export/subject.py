"""Finds the object that the cameras circle, and cuts it off its ground.

The ends of the training cameras' rays give its outline. The density then gives its solid, with the thin parts that
few rays end on, and the height at which the ground ends.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from nerfstudio.data.scene_box import OrientedBox
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from core_ns.cameras.poses import Array
from core_ns.cameras.rig import Rig
from core_ns.errors import UserError, nothing_to_export
from core_ns.runs.scene import Scene
from core_ns.space.outline import Outline, outline_in_scene, outline_of_cut_out
from core_ns.space.part import Part
from core_ns.system.console import say
from tensorf_ns.export.visibility import Visibility
from tensorf_ns.field.radiance import TensoRFField
from tensorf_ns.ops.space import NDC

Mask = NDArray[np.bool_]

_MOST_VOXELS = 6_000_000
_POINTS_AT_ONCE = 2**18
_MARGIN = 0.15
"""Thin parts may reach past the outline by this share of its longest side."""
_SOLID_DEPTH = 0.1
"""The optical depth of one step through matter that joins things. Haze has less."""
_RIM = 2
"""In voxels. The mask reaches so far past the solid, so that its soft edge stays."""
_RING = 3, 8
"""In voxels. Between these distances from the subject's foot, the ground's height is read."""
_CLEAR_SHARE = 0.1
"""The ground ends where it fills less than this share of that ring."""
_LEVELS_PER_VOXEL = 4
_HAZE = 0.25
"""In voxels. The cut lies so far above that, clear of the ground's haze."""


@torch.no_grad()
def find_subject(scene: Scene) -> Part:
    """The part of space that holds the subject and nothing else. Raises a `UserError` if there is no single one."""
    field, rig = scene.model.field, Rig.from_cameras(scene.cameras.to("cpu"))
    focus = rig.focus()
    if field.space.has_backdrop and field.space.kind == NDC:
        raise _no_subject("The photos all face one way")
    if field.space.has_backdrop and focus is None:
        raise _no_subject("The cameras do not look at one place")
    say("Finding the subject")
    visibility = Visibility(scene)
    if not len(hits := visibility.hits.double().numpy(force=True)):
        raise nothing_to_export(field.part is not None)
    if not field.space.has_backdrop:
        return _solid_part(field, outline_of_cut_out(hits, visibility.voxel))
    assert focus is not None
    voxel = field.world_voxel(torch.tensor(focus, dtype=torch.float32, device=scene.device))
    if (outline := outline_in_scene(hits, rig, focus, voxel)) is None:
        raise _no_subject("Nothing that stands apart from its surroundings is whole in a third of the photos")
    return _solid_part(field, outline)


def _no_subject(cause: str) -> UserError:
    return UserError(
        f"{cause}, so there is no single subject. Leave out --subject, or keep a part with --obb-center and "
        "--obb-scale, which the viewer's Export tab gives."
    )


@dataclass(frozen=True)
class _Grid:
    """Cubic voxels in a frame whose z is the ground's normal."""

    axes: Array
    """[3, 3]: that frame's axes as columns."""
    low: Array
    voxel: float
    shape: tuple[int, ...]

    def cells(self, points: Array) -> tuple[NDArray[np.intp], ...]:
        """The indices of those of `points` [P, 3] that lie in the grid."""
        cells = np.floor((points @ self.axes - self.low) / self.voxel).astype(np.intp)
        return tuple(cells[((cells >= 0) & (cells < self.shape)).all(1)].T)

    def is_solid(self, field: TensoRFField, places: Array | torch.Tensor) -> Mask:
        """Whether there is matter at `places` [N, 3], which count voxels from the low corner."""
        device = field.distance_grid.device
        steps, origin = (torch.tensor(each).float() for each in (self.voxel * self.axes.T, self.axes @ self.low))
        chunks = torch.as_tensor(places).float().split(_POINTS_AT_ONCE)
        features = torch.cat([field.features_at((chunk @ steps + origin).to(device)).cpu() for chunk in chunks])
        return (features > field.feature_at(_SOLID_DEPTH)).numpy()


def _solid_part(field: TensoRFField, outline: Outline) -> Part:
    grid = _grid_around(field, outline)
    if outline.ground is not None:
        lift = _ground_thickness(field, grid, outline)
        grid = _Grid(grid.axes, grid.low + [0, 0, lift], grid.voxel, grid.shape)
    centres = torch.cartesian_prod(*(torch.arange(side) + 0.5 for side in grid.shape))
    solid, seeds = grid.is_solid(field, centres).reshape(grid.shape), grid.cells(outline.points)
    solid[seeds] = True
    layers = 0 if outline.ground is None else max(math.ceil((outline.clearance - lift) / grid.voxel), 1)
    mask = ndimage.maximum_filter(_joined(solid, seeds, layers), 2 * _RIM + 1)
    (spans,) = ndimage.find_objects(mask.view(np.uint8))
    if outline.ground is not None:
        spans = (*spans[:2], slice(0, spans[2].stop))
    low, high = grid.low + grid.voxel * np.array([[span.start, span.stop] for span in spans]).T
    box = (torch.tensor(each, dtype=torch.float32) for each in (grid.axes, grid.axes @ (low + high) / 2, high - low))
    return Part.of_box(OrientedBox(*box), torch.tensor(mask[spans]), outline.ground is not None)


def _grid_around(field: TensoRFField, outline: Outline) -> _Grid:
    """From the ground up, if there is one."""
    up = np.array([0, 0, 1.0]) if outline.ground is None else outline.ground[:3]
    axes = Rotation.align_vectors(up, [0, 0, 1])[0].as_matrix()
    places = outline.points @ axes
    margin = _MARGIN * np.ptp(places, axis=0).max()
    centre = torch.tensor(outline.points.mean(0), dtype=torch.float32, device=field.distance_grid.device)
    voxel = field.world_voxel(centre)
    low, high = places.min(0) - margin - _RING[1] * voxel, places.max(0) + margin + _RING[1] * voxel
    if outline.ground is not None:
        low[2] = -outline.ground[3]
    voxel = max(voxel, (np.prod(high - low) / _MOST_VOXELS) ** (1 / 3))
    return _Grid(axes, low, voxel, tuple(np.ceil((high - low) / voxel).astype(int).tolist()))


def _ground_thickness(field: TensoRFField, grid: _Grid, outline: Outline) -> float:
    """How far the ground's soft top lies above its plane, round the subject's foot."""
    x, y, z = grid.cells(outline.points)
    is_clear, is_low = np.ones(grid.shape[:2], bool), z <= z.min() + _RING[0]
    is_clear[x[is_low], y[is_low]] = False
    apart = ndimage.distance_transform_edt(is_clear)
    ring = np.argwhere((apart > _RING[0]) & (apart <= _RING[1])) + 0.5
    levels = np.arange(0, outline.clearance / grid.voxel + 1, 1 / _LEVELS_PER_VOXEL)
    is_filled = np.array([grid.is_solid(field, np.insert(ring, 2, level, axis=1)) for level in levels])
    is_open = ~is_filled[-1]  # the rest of the ring lies within the subject
    shares = is_filled[:, is_open].sum(1) / max(is_open.sum(), 1)
    return grid.voxel * (levels[np.argmax(shares < _CLEAR_SHARE)] + _HAZE)


def _joined(solid: Mask, seeds: tuple[NDArray[np.intp], ...], layers: int) -> Mask:
    """The matter that hangs together with the seeds. In the lowest `layers` it must lie below such matter, at 45
    degrees or steeper, or bumps of the ground would join in."""
    bridged = ndimage.maximum_filter(solid, 2)
    bridged[..., :layers] = False
    labels = ndimage.label(bridged)[0]
    is_seeded = np.bincount(labels[seeds], minlength=labels.max() + 1) > 0
    is_seeded[0] = False
    kept = is_seeded[labels] & solid
    kept[seeds] = True
    for layer in reversed(range(layers)):
        kept[..., layer] |= solid[..., layer] & ndimage.maximum_filter(kept[..., layer + 1], 3)
    return kept
