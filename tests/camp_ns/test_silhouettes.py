from dataclasses import replace

import pytest
import torch

from camp_ns.geometry.parameterisations import cross_matrices
from camp_ns.geometry.silhouettes import aimed_poses, hull_coverage, silhouette
from core_ns.cameras.rays import frame_rays, to_table
from tests.camp_ns.rigs import MODELS, rig


def silhouettes_of(cameras, radius=0.6):
    """Of a ball near the origin."""

    def image(rays):
        misses = torch.linalg.cross(torch.tensor([0.2, 0.1, 0]) - rays.origins, rays.directions).norm(dim=2)
        is_hit = (misses < radius) & ((rays.origins * rays.directions).sum(2) < 0)
        return (255 * is_hit)[..., None].expand(-1, -1, 4).byte().numpy()

    return torch.stack([silhouette(image(frame_rays(cameras[i : i + 1]))) for i in range(len(cameras))])


def turned(cameras, turns):
    rotations = cameras.rotations @ torch.linalg.matrix_exp(cross_matrices(turns))
    return replace(cameras, poses=torch.cat([rotations, cameras.positions[..., None]], 2))


def random_turns(count, size):
    return size * torch.randn(count, 3, generator=torch.Generator().manual_seed(3))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("radius", [0, 0.6, 1.4], ids=["empty", "whole", "cropped"])
def test_true_cameras_cover_the_silhouettes_even_beside_a_stray(model, radius):
    cameras, turns = rig(30, model), random_turns(30, 0.002)
    turns[0] = 0.3  # which costs the share of one of the 24 views that are asked
    assert hull_coverage(turned(to_table(cameras), turns), silhouettes_of(cameras, radius)) > 0.99 - 1 / 24


def test_cameras_that_look_past_the_subject_are_found_out_and_aimed_at_it():
    silhouettes = silhouettes_of(rig(30))
    silhouettes[7] = 0
    wrong = turned(to_table(rig(30)), random_turns(30, 0.1))
    assert hull_coverage(wrong, silhouettes) < 0.5

    aimed = replace(wrong, poses=aimed_poses(wrong, silhouettes))
    assert hull_coverage(aimed, silhouettes) > 0.95
    torch.testing.assert_close((aimed.poses[7], aimed.positions), (wrong.poses[7], wrong.positions))
