import pytest
import torch

from camp_ns.geometry.frustum import frustum_points
from camp_ns.geometry.parameterisations import FOCAL, SIZE, corrected, cross_matrices, pose_deltas
from camp_ns.geometry.preconditioner import pixel_covariances, preconditioners
from core_ns.cameras.projection import project
from core_ns.cameras.rays import to_table
from tests.camp_ns.rigs import KINDS, MODELS, rig


def covariances_of(cameras, kind="se3-focal"):
    cameras, depths = to_table(cameras), torch.full((len(cameras),), 3.0)
    seen = frustum_points(cameras, depths, is_cut_out=False)
    return pixel_covariances(kind, cameras, depths, *seen)


@pytest.mark.parametrize("model", MODELS)
def test_projection_inverts_ray_generation(model):
    cameras = to_table(rig(model=model, focal_spread=0.1, distortion=0.05))
    points, pixels = frustum_points(cameras, torch.full((6,), 3.0), is_cut_out=False)
    torch.testing.assert_close(project(cameras, points), pixels, atol=5e-3, rtol=0)


@pytest.mark.parametrize("size", [0, 1e-4, 1e-2, 1])
def test_se3_is_the_exponential_of_a_twist(size):
    residuals = size * torch.randn(5, SIZE, generator=torch.Generator().manual_seed(0))
    twists = torch.cat([cross_matrices(residuals[:, :3]), 2 * residuals[:, 3:6, None]], 2)
    expected = torch.linalg.matrix_exp(torch.nn.functional.pad(twists, (0, 0, 0, 1)))[:, :3]
    torch.testing.assert_close(pose_deltas("se3", residuals, torch.full((5,), 2.0)), expected, atol=1e-5, rtol=0)


def test_a_dolly_zoom_and_a_turn_leave_the_pivot_in_place():
    camera, depth = to_table(rig(1)), torch.tensor([3.0])
    right = camera.rotations[..., 0]
    points = torch.stack([0 * right, 0.5 * right], 1)
    dolly, turn = torch.zeros(2, 1, SIZE)
    dolly[:, 5], dolly[:, FOCAL], turn[:, :3] = 0.4, 0.4, 0.3
    before = project(camera, points)
    torch.testing.assert_close(project(corrected("focal-pose", camera, dolly, depth), points), before)
    torch.testing.assert_close(project(corrected("focal-pose", camera, turn, depth), points)[:, 0], before[:, 0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lenses", [[0, 1, 2, 3], [0, 0, 0, 3]], ids=["own", "shared"])
def test_with_no_damping_the_preconditioned_jacobian_has_orthonormal_columns(kind, lenses):
    covariances, lenses = covariances_of(rig(4, focal_spread=0.1), kind), torch.tensor(lenses)
    matrices = preconditioners(covariances, torch.ones(4, SIZE, dtype=torch.bool), lenses, "full", 0).double()
    products = matrices.mT @ covariances @ matrices
    for lens in lenses.unique():  # a shared lens's columns run through all of its images
        products[lenses == lens, 6:, 6:] = products[lenses == lens, 6:, 6:].mean(0)
    torch.testing.assert_close(products, torch.eye(SIZE).double().expand(4, -1, -1), atol=5e-3, rtol=0)


def test_the_other_modes_only_rescale_or_do_nothing():
    covariances, is_free = covariances_of(rig(2)), torch.arange(SIZE).expand(2, -1) < 7
    expected = {"diagonal": covariances.diagonal(0, 1, 2).rsqrt().float() * is_free, "none": is_free.float()}
    for mode, diagonal in expected.items():
        matrices = preconditioners(covariances, is_free, torch.arange(2), mode, 0)
        torch.testing.assert_close(matrices, torch.diag_embed(diagonal), rtol=1e-3, atol=1e-5)


def test_a_degenerate_camera_stays_finite_and_leaves_the_others_alone():
    healthy, is_free = covariances_of(rig(4)), torch.ones(4, SIZE, dtype=torch.bool)
    cameras, depths = to_table(rig(4)), torch.full((4,), 3.0)
    points, pixels = frustum_points(cameras, depths, is_cut_out=False)
    points[0], pixels[0] = points[0, 0].clone(), pixels[0, 0].clone()  # one point: the Jacobian has rank two
    points[1] = cameras.positions[1]  # the camera's own centre: nothing projects
    covariances = pixel_covariances("se3-focal", cameras, depths, points, pixels)
    matrices, expected = (preconditioners(each, is_free, torch.arange(4), "full", 0) for each in (covariances, healthy))
    assert matrices.isfinite().all() and not matrices[1].any()
    torch.testing.assert_close(matrices[2:], expected[2:])
