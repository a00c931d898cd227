"""Frees cameras that started far out and are stuck in a wrong pose, by fitting them again from several starts."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize, pad

from camp_ns.geometry.fitting import CameraFit
from camp_ns.geometry.parameterisations import POSE_SIZE, SIZE, corrected
from camp_ns.model import CampModel
from core_ns.cameras.rays import to_table
from core_ns.cameras.table import CameraTable
from core_ns.data.stored import StoredDataset

_SIDE = 64
"""The longer side, in pixels, of the pictures that are compared."""
_SUSPECT_RATIO = 2.0
"""The views that are tried again have so many times the median squared error."""
_MOST_FAILURES = 3
"""The worst views come first. Once so many find no better pose, the rest are taken to be merely hard to draw."""
_ORBIT = math.radians(25)
"""How far each start lies from the stuck pose. A fit reaches about half as far."""
_ENOUGH = 0.7
"""A pose is taken only if it leaves this share of the squared error, or less."""


@torch.no_grad()
def relocated_poses(model: CampModel, dataset: StoredDataset) -> dict[int, Tensor]:
    """Better poses [3, 4] on the CPU, for the training views that fit far worse than the others and have one."""
    cameras = to_table(model.camera_optimizer.training_cameras())
    problems = [_reduced_fit(model, cameras[view : view + 1], dataset[view]) for view in range(len(cameras))]
    errors = torch.tensor([fit.squared_error(camera) for fit, camera in problems])
    usual, poses, failures = float(errors.median()), {}, 0
    for view in errors.argsort(descending=True).tolist():
        if errors[view] <= _SUSPECT_RATIO * usual or failures == _MOST_FAILURES:
            break
        fit, camera = problems[view]
        least = _ENOUGH * float(errors[view])
        for start in _starts(camera, fit.pivot_depth):
            if (error := fit.squared_error(found := fit.solve_coarsely(start))) < least:
                least, poses[view] = error, found.poses[0].cpu()
            if least < usual:
                break
        failures += view not in poses
    return poses


def _reduced_fit(model: CampModel, camera: CameraTable, batch: dict[str, Any]) -> tuple[CameraFit, CameraTable]:
    """The problem of a view's pose alone, and its camera, at a small size."""
    width, height = (camera.sizes[0] * (_SIDE / camera.longer_sides).clamp(max=1)).ceil().long().tolist()
    small = {
        name: adaptive_avg_pool2d(batch[name].float().movedim(2, 0), (height, width)).movedim(0, 2)
        for name in batch.keys() & {"image", "mask"}
    }
    camera = camera.resized(width, height)
    fit = model.camera_fit(camera, small)
    return replace(fit, is_free=torch.arange(SIZE, device=model.device) < POSE_SIZE), camera


def _starts(camera: CameraTable, pivot_depth: Tensor) -> list[CameraTable]:
    """The camera, and twelve that are turned about its pivot, around axes that point at an icosahedron's corners."""
    golden = (1 + math.sqrt(5)) / 2
    corners = torch.tensor([[0, a, b * golden] for a in (-1, 1) for b in (-1, 1)]).to(pivot_depth)
    turns = _ORBIT * normalize(torch.cat([corners.roll(shift, 1) for shift in range(3)]), dim=1)
    return [camera, *(corrected("focal-pose", camera, pad(turn[None], (0, SIZE - 3)), pivot_depth) for turn in turns)]
