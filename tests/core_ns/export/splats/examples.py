"""Seeded splats and cameras."""

import torch
from scipy.spatial.transform import Rotation

from core_ns.export.splats.cloud import Splats
from core_ns.export.splats.pinhole import Pinhole


def random_splats(count, degree=3, seed=0, size=-2.8):
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(count, *shape, generator=generator)

    harmonics = 0.15 * normal((degree + 1) ** 2, 3)
    harmonics[:, 0] = (6 * harmonics[:, 0]).clamp(-1.7, 1.7)
    rotations = torch.nn.functional.normalize(normal(4), dim=1) * (1 + 0.1 * normal(1))
    return Splats(0.7 * normal(3), size + 0.7 * normal(3), rotations, (2 * normal()).clamp(-5.9, 4.9), harmonics)


def random_pose(seed, distance=2.0):
    """[3, 4], looking at the origin."""
    rotation = torch.from_numpy(Rotation.random(rng=seed).as_matrix()).float()
    return torch.cat([rotation, distance * rotation[:, 2:]], 1)


def random_pinhole(seed, width=70, height=45):
    return Pinhole(random_pose(seed), 48.0, 52.0, 0.47 * width, 0.55 * height, width, height)
