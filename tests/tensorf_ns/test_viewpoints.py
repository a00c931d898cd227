"""The places from which the field is drawn for the splats."""

import math

import numpy as np
import torch

from core_ns.export.splats.pinhole import Pinhole
from tensorf_ns.export.splats.viewpoints import viewpoints


def ring():
    """Level cameras that look at the origin from 3 away."""
    for angle in np.linspace(0, 2 * math.pi, 40, endpoint=False):
        x, y = math.cos(angle), math.sin(angle)
        yield Pinhole(torch.tensor([[-y, 0, x, 3 * x], [x, 0, y, 3 * y], [0, 1, 0, 0]]), 50, 50, 32, 32, 64, 64)


def test_views_rise_over_the_focus_and_keep_it_in_the_middle():
    poses = torch.stack([camera.pose for camera in viewpoints(list(ring()), np.zeros(3), 60)])
    outward = torch.nn.functional.normalize(poses[..., 3], dim=1)
    assert (outward * poses[..., 2]).sum(1).min() > 0.999
    assert outward[:, 2].min() > -1e-6 and 0.6 < outward[:, 2].max() < 0.71
    assert poses[:, 2, 0].abs().max() < 2e-3  # level, but that a chord and an arc part a little


def test_without_a_focus_views_stay_between_the_cameras():
    positions = torch.stack([camera.pose[:, 3] for camera in viewpoints(list(ring()), None, 60)])
    assert not positions[:, 2].any() and ((positions.norm(dim=1) - 2.95).abs() < 0.051).all()
