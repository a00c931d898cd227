"""Pinholes stand in for any lens."""

import pytest
import torch

from core_ns.cameras.rays import cast_rays, pixel_grid
from core_ns.cameras.table import EQUIRECTANGULAR, FISHEYE, PERSPECTIVE, CameraTable
from core_ns.export.splats.lenses import Resampler
from tests.core_ns.export.splats.examples import random_pose


def sky(camera):
    """[H, W, 4]: a smooth function of each pixel's direction."""
    width, height = camera.sizes[0].tolist()
    directions = cast_rays(camera, pixel_grid(height, width, torch.device("cpu")))[1].view(height, width, 3)
    return torch.cat([0.5 + 0.4 * (3 * directions).sin(), torch.ones(height, width, 1)], -1)


@pytest.mark.parametrize(
    ("model", "focal_lengths", "distortion", "faces"),
    [
        (PERSPECTIVE, (90.0, 95.0), (0, 0, 0, 0, 0, 0), 1),
        (PERSPECTIVE, (90.0, 95.0), (-0.15, 0.02, 0, 0, 0.01, -0.01), 1),
        (PERSPECTIVE, (90.0, 95.0), (0.2, 0, 0, 0, 0, 0), 1),
        (FISHEYE, (90.0, 90.0), (0.02, 0, 0, 0, 0, 0), 1),
        (FISHEYE, (35.0, 35.0), (0.02, 0, 0, 0, 0, 0), 5),
        (EQUIRECTANGULAR, (64.0, 64.0), (0, 0, 0, 0, 0, 0), 6),
    ],
)
def test_pictures_pass_both_ways(model, focal_lengths, distortion, faces):
    values = focal_lengths, (64.0, 32.0), torch.tensor(distortion).float().tolist(), model, (128, 64)
    camera = CameraTable(random_pose(0)[None], *(torch.tensor([each]) for each in values))
    lens = Resampler(camera)
    pinholes = lens.pinholes(camera.poses[0])
    truths = [sky(pinhole.as_table()) for pinhole in pinholes]
    assert len(pinholes) == faces
    assert (lens.from_pinholes(truths) - sky(camera)).abs().max() < 0.02

    photo = torch.cat([255 * sky(camera), torch.full((64, 128, 1), 255)], -1).round().byte()
    for pixels, truth in zip(lens.to_pinholes(photo), truths, strict=True):
        assert (pixels[..., :4] / 255 - truth)[pixels[..., 4] > 0].abs().max() < 0.03
    weights = [pixels[..., 4:].expand(-1, -1, 4).float().contiguous() / 255 for pixels in lens.to_pinholes(photo)]
    assert lens.from_pinholes(weights).mean() > 0.97
