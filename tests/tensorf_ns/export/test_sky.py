from types import SimpleNamespace

import numpy as np
import pytest
import torch
from nerfstudio.cameras.cameras import Cameras

from core_ns.demo.generate import look_at
from tensorf_ns.export.sky import Sky
from tensorf_ns.ops.space import CONTRACT

CEILING, RADIUS = 0.8, 0.5
BLUE, WHITE, BROWN = (0.5, 0.7, 0.95), (0.95, 0.95, 0.95), (0.5, 0.35, 0.2)


class Room:
    """A plain ball between a plain floor and a plain ceiling."""

    field = SimpleNamespace(space=SimpleNamespace(has_backdrop=True, kind=CONTRACT), part=None)

    def __init__(self, floor, ceiling, ball):
        self.colours = torch.tensor([floor, ceiling, ball])

    def __call__(self, rays):
        rises, closest = rays.directions[:, 2], -(rays.origins * rays.directions).sum(1)
        to_ball = closest - (RADIUS**2 - rays.origins.square().sum(1) + closest**2).sqrt()
        depths = to_ball.where(to_ball > 0, CEILING / rises.abs().clamp(min=1e-3))
        return {"rgb": self.colours[torch.where(to_ball > 0, 2, rises > 0)], "depth": depths[:, None]}


@pytest.mark.parametrize(
    ("floor", "ceiling", "ball", "is_sky"),
    [(BROWN, BLUE, WHITE, True), (BROWN, WHITE, BLUE, True), (WHITE, WHITE, BROWN, False), (BLUE, BROWN, WHITE, False)],
)
def test_a_ceiling_is_sky_if_it_has_its_colour_and_ends_at_the_horizon(floor, ceiling, ball, is_sky):
    poses = np.array([look_at(np.array([2 * np.cos(at), 2 * np.sin(at), 0]), np.zeros(3))[:3] for at in range(6)])
    cameras = Cameras(torch.tensor(poses).float(), 40.0, 40.0, 40.0, 30.0, 80, 60)
    sky = Sky(SimpleNamespace(model=Room(floor, ceiling, ball), cameras=cameras, device=torch.device("cpu")))
    generator = torch.Generator().manual_seed(0)
    above = torch.nn.functional.pad(2 * torch.rand(200, 2, generator=generator) - 1, (0, 1), value=CEILING)
    on_ball = RADIUS * torch.nn.functional.normalize(torch.randn(200, 3, generator=generator))
    assert (sky.holds(above) == is_sky).all()
    assert not sky.holds(torch.cat([on_ball, -above])).any()
