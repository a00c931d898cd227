"""Cameras around the origin, and optimizers for them."""

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.cameras.rays import RayBundle

from camp_ns.config import CampOptimizerConfig
from core_ns.demo.generate import look_at

WIDTH, HEIGHT = 80, 60
BOX = torch.tensor([[-1.0] * 3, [1.0] * 3])
MODELS = [CameraType.PERSPECTIVE, CameraType.FISHEYE, CameraType.EQUIRECTANGULAR]
KINDS = ["se3", "se3-focal", "focal-pose"]


def rig(count=6, model=CameraType.PERSPECTIVE, unit=1.0, focal_spread=0.0, distortion=0.0, seed=0):
    random = np.random.default_rng(seed)
    positions = random.normal(size=(count, 3))
    positions *= 3 * unit / np.linalg.norm(positions, axis=1, keepdims=True)
    poses = torch.tensor(np.array([look_at(position, np.zeros(3))[:3] for position in positions])).float()
    fx = fy = 70 * torch.tensor(np.exp(focal_spread * random.normal(size=(count, 1)))).float()
    if model is CameraType.EQUIRECTANGULAR:
        fx, fy = WIDTH / 2, float(HEIGHT)
    distortions = distortion * torch.tensor([[1, -0.5, 0.1, 0.05, 0.05, -0.05]]).expand(count, 6)
    return Cameras(poses, fx, fy, WIDTH / 2, HEIGHT / 2, WIDTH, HEIGHT, distortions, model)


def optimizer_for(cameras, is_cut_out=False, unit=1.0, **settings):
    optimizer = CampOptimizerConfig(**settings).setup(num_cameras=len(cameras), device="cpu")
    optimizer.attach(cameras, is_cut_out)
    optimizer.precondition(unit * BOX)
    return optimizer


def shake(optimizer, size=0.003):
    optimizer.latents.data = size * torch.randn(optimizer.latents.shape, generator=torch.Generator().manual_seed(1))
    return optimizer


def some_pixels(count, rays=200):
    generator, sizes = torch.Generator().manual_seed(2), (count, HEIGHT, WIDTH)
    return torch.stack([torch.randint(size, (rays,), generator=generator, device="cpu") for size in sizes], 1)


def refined_rays(optimizer, count=200):
    pixels = some_pixels(optimizer.num_cameras, count).to(optimizer.device)
    rays = RayBundle(*torch.zeros(3, count, 3), metadata={"indices": pixels})
    optimizer.apply_to_raybundle(rays)
    return rays
