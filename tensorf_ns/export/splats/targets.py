"""The pictures that splats are fitted to: the photos, and what the field draws."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor

from core_ns.cameras.projection import project
from core_ns.cameras.rays import pixel_grid, ray_bundle, to_table
from core_ns.cameras.table import CameraTable
from core_ns.capture.images import UNSURE_ALPHA
from core_ns.export.splats.lenses import Resampler
from core_ns.export.splats.optimizer import Target
from core_ns.export.splats.pinhole import NEAR, Pinhole
from core_ns.runs.scene import Scene
from core_ns.system.console import progress
from core_ns.viewing.lazy import render_in_chunks

_MOST_PHOTO_PIXELS = 160_000_000
"""Of all photos together, at 5 bytes each. Beyond that each keeps every n-th pixel."""
_MOST_RAYS = 40_000_000
"""Of a set of the field's pictures, so that their memory does not grow with a long fit."""
_MARGIN = 0.1
"""A picture of a cropped scene shows this much around the crop box, so that no splat strays out of it unseen."""


def training_pinholes(scene: Scene) -> list[Pinhole]:
    """Pinholes that see what the training cameras do."""
    return [pinhole for camera, lens in _lenses(scene) for pinhole in lens.pinholes(camera.poses[0])]


def photo_targets(scene: Scene) -> list[Target]:
    """The training photos, without their lenses' distortion and with their masks and exposures."""
    dataset, model, targets = scene.views("train"), scene.model, []
    stride = math.ceil(math.sqrt(int((scene.cameras.width * scene.cameras.height).sum()) / _MOST_PHOTO_PIXELS))
    gains = (model.log_gains - model.log_gains.mean(0)).exp().tolist()
    for view, (camera, lens) in zip(progress(range(len(gains)), "Reading photos"), _lenses(scene), strict=True):
        photo = torch.tensor(dataset.get_numpy_image(view))
        pixels = torch.full((*photo.shape[:2], 5), 255, dtype=torch.uint8)
        pixels[..., : photo.shape[2]] = photo
        if (mask := dataset.get_numpy_mask(view)) is not None:
            pixels[..., 4] *= torch.tensor(mask)
        if dataset.metadata.get("backdrop") and (is_unsure := pixels[..., 3] == UNSURE_ALPHA).any():
            # Such a pixel has the backdrop's colour, and only the field knows whether it shows the subject.
            places = torch.nn.functional.pad(is_unsure.nonzero(), (1, 0))
            pixels[..., :4][is_unsure] = _field_pixels(scene, camera, places)
        for pinhole, picture in zip(lens.pinholes(camera.poses[0]), lens.to_pinholes(pixels), strict=True):
            targets.append(_thinned(Target(pinhole, picture, tuple(gains[view])), stride, view))
    return [target for target in targets if target.pixels[..., 4].any()]


def field_targets(scene: Scene, cameras: list[Pinhole], rays: int) -> list[Target]:
    """What the field shows these cameras, in every n-th pixel so that it takes about so many rays."""
    cameras = [camera for camera in (_narrowed(scene, each) for each in cameras) if camera]
    rays = min(rays, _MOST_RAYS)
    stride = max(round(math.sqrt(sum(camera.width * camera.height for camera in cameras) / rays)), 1)
    targets = []
    for number, camera in enumerate(progress(cameras, "Drawing the field")):
        camera = camera.thinned(*_phase(camera, stride, number))
        pixels = _field_pixels(scene, camera.as_table(), pixel_grid(camera.height, camera.width, camera.pose.device))
        pixels = torch.nn.functional.pad(pixels, (0, 1), value=255)
        targets.append(Target(camera, pixels.view(camera.height, camera.width, 5)))
    return targets


def rays_of(scene: Scene, camera: CameraTable, pixels: Tensor) -> RayBundle:
    """The rays through `pixels` [R, 3] of a camera on the CPU, on the scene's device."""
    on_device = CameraTable(**{name: field.to(scene.device) for name, field in vars(camera).items()})
    return ray_bundle(on_device, pixels.to(scene.device))


def _field_pixels(scene: Scene, camera: CameraTable, pixels: Tensor) -> Tensor:
    """Colour and straight alpha [R, 4] in bytes."""
    outputs = render_in_chunks(scene.model, rays_of(scene, camera, pixels), "rgb", "accumulation")
    return scene.model.get_rgba_image(outputs).mul(255).round().clamp(0, 255).byte().cpu()


def _lenses(scene: Scene) -> Iterator[tuple[CameraTable, Resampler]]:
    table = to_table(scene.cameras.to("cpu"))
    for _, group in itertools.groupby((table[view : view + 1] for view in range(len(table))), Resampler.key):
        cameras = list(group)
        yield from zip(cameras, itertools.repeat(Resampler(cameras[0])))


def _phase(camera: Pinhole, stride: int, number: int) -> tuple[int, int, int]:
    """A stride that leaves the camera a pixel, and the row and column at which the picture of this number starts."""
    stride = min(stride, camera.width, camera.height)
    return stride, number // stride % stride, number % stride


def _thinned(target: Target, stride: int, number: int) -> Target:
    return target.thinned(*_phase(target.camera, stride, number))


def _narrowed(scene: Scene, camera: Pinhole) -> Pinhole | None:
    """The part of a camera's picture that shows a cropped scene, if any does."""
    if (part := scene.model.field.part) is None:
        return camera
    corners = torch.cartesian_prod(*part.bounds.cpu().T)
    if ((camera.pose[:, 3] - corners) @ camera.pose[:, 2]).min() < NEAR:
        return camera
    places = project(camera.as_table(), corners[None])[0]
    margin = _MARGIN * (places.amax(0) - places.amin(0)) + 2
    ends = torch.stack([places.amin(0) - margin, places.amax(0) + margin]).clamp(min=0)
    (left, top), (right, bottom) = ends.minimum(torch.tensor([camera.width, camera.height])).long().tolist()
    if right == left or bottom == top:
        return None
    return replace(camera, cx=camera.cx - left, cy=camera.cy - top, width=right - left, height=bottom - top)
