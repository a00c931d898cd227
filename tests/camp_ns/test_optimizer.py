import pytest
import torch
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.utils.poses import multiply

from core_ns.cameras.rays import to_table
from core_ns.cameras.table import CameraTable
from core_ns.datamanager import VIEW_INDEX
from core_ns.errors import UserError
from core_ns.kernels.launch import force_backend
from tests.camp_ns.rigs import KINDS, MODELS, optimizer_for, refined_rays, rig, shake, some_pixels


def refined_table(optimizer, cameras, held_out=False):
    cameras.metadata = {VIEW_INDEX: torch.arange(len(cameras))[:, None] - held_out * len(cameras)}
    rows = [vars(to_table(optimizer.refined(cameras[i : i + 1]))) for i in range(len(cameras))]
    return CameraTable(**{name: torch.cat([row[name] for row in rows]) for name in rows[0]})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", MODELS)
def test_rays_start_as_nerfstudios(kind, model):
    cameras, pixels = rig(model=model, focal_spread=0.1, distortion=0.05), some_pixels(6)
    rays = refined_rays(optimizer_for(cameras, parameterisation=kind))
    expected = cameras.generate_rays(pixels[:, :1], pixels[:, 1:] + 0.5)
    torch.testing.assert_close((rays.origins, rays.directions), (expected.origins, expected.directions))


@pytest.mark.parametrize("backend", ["cpu", "torch"])
@pytest.mark.parametrize("model", MODELS)
def test_every_free_parameter_gets_a_gradient_even_a_distortion_of_zero(backend, model):
    cameras = rig(model=model)
    with force_backend(backend):
        optimizer = optimizer_for(cameras, preconditioner="none", share_lens="each")
        rays = refined_rays(optimizer)
        ((rays.origins + rays.directions) * torch.randn(200, 3)).sum().backward()
    is_moved = optimizer.latents.grad != 0
    assert is_moved[:, :6].all()
    assert is_moved[:, 6:].eq(model is not CameraType.EQUIRECTANGULAR).all()


@pytest.mark.parametrize("kind", KINDS)
def test_results_do_not_depend_on_the_scenes_units(kind):
    def after_a_step(unit):
        cameras = rig(unit=unit, focal_spread=0.1)
        optimizer = shake(optimizer_for(cameras, unit=unit, parameterisation=kind))
        optimizer.before_step(1)
        optimizer.after_step(1e-3)
        rays = refined_rays(optimizer)
        return rays.origins / unit, rays.directions

    torch.testing.assert_close(after_a_step(1000.0), after_a_step(1.0), atol=2e-4, rtol=0)


@pytest.mark.parametrize(("sharing", "count"), [("same", 3), ("each", 6), ("all", 1)])
def test_lenses_are_shared_exactly(sharing, count):
    cameras = rig()
    cameras.fx = cameras.fy = torch.tensor([[70.0], [75], [70], [80], [75], [70]])
    given, lenses = (
        torch.cat([each.focal_lengths, each.principal_points, each.distortion[:, :2]], 1)
        for each in (to_table(cameras), refined_table(shake(optimizer_for(cameras, share_lens=sharing)), cameras))
    )
    assert len(lenses.round(decimals=4).unique(dim=0)) == count
    assert (lenses != given).all()


def test_the_viewers_deltas_give_the_refined_poses_and_free_cameras_stay():
    cameras = rig()
    optimizer = shake(optimizer_for(cameras), 0.02)
    free = cameras[:1]
    free.metadata = {"cam_idx": 0}
    assert optimizer.refined(free) is free
    drawn = multiply(cameras.camera_to_worlds, optimizer(torch.arange(6)))
    torch.testing.assert_close(drawn, refined_table(optimizer, cameras).poses)


def test_a_held_out_camera_takes_only_what_came_with_its_lens():
    cameras, stranger = rig(), rig(1, focal_spread=0.1)
    optimizer = shake(optimizer_for(cameras))
    carried = refined_table(optimizer, cameras, held_out=True)
    unchanged = refined_table(optimizer, stranger, held_out=True)
    torch.testing.assert_close(vars(unchanged), vars(to_table(stranger)), atol=0, rtol=0)
    optimizer.latents.data[:, :6] = 0
    torch.testing.assert_close(vars(carried), vars(refined_table(optimizer, cameras)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_drift_of_the_whole_frame_is_undone_and_a_far_move_of_one_camera_is_not_shared(kind):
    cameras = rig(12)
    optimizer = optimizer_for(cameras, parameterisation=kind, anchoring=0)
    drift = 1e-3 * torch.tensor([1.0, -2, 3, 2, 1, -1, 4])
    optimizer.latents.data[:, :6] = optimizer.similarities @ drift
    before, after = cameras.camera_to_worlds[:, :, 3], refined_table(optimizer, cameras).positions
    ratios = torch.pdist(after) / torch.pdist(before)
    torch.testing.assert_close(ratios, torch.full_like(ratios, 1.004), atol=2e-4, rtol=0)

    optimizer.latents.data[0, :6] += 0.1
    for _ in range(3):
        optimizer.before_step(1)
        optimizer.after_step(1e-3)
    assert optimizer.latents[1:].abs().max() < 1e-5
    torch.testing.assert_close(optimizer.latents[0, :6], torch.full((6,), 0.1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_camera_can_be_placed_far_from_where_it_was_given(kind):
    optimizer, views = shake(optimizer_for(rig(), parameterisation=kind), 0.05), torch.tensor([4, 0])
    latents, poses = optimizer.latents.detach().clone(), optimizer.training_cameras().camera_to_worlds
    optimizer.latents.data[views, :6] = 0
    optimizer.place(views, poses[views])
    torch.testing.assert_close(optimizer.latents.data, latents, atol=1e-4, rtol=0)


def test_steps_stay_small_until_corrections_prove_large():
    def step_length(correction):
        optimizer = shake(optimizer_for(rig(12), share_lens="each", anchoring=0), correction)
        before = optimizer.latents[:, 6].detach().clone()
        optimizer.before_step(1)
        optimizer.latents.data[:, 6] += 1e-3
        optimizer.after_step(1e-3)
        return (optimizer.latents[:, 6].detach() - before).mean()

    assert 0 < step_length(0) < 2e-5
    assert step_length(0.05) == pytest.approx(1e-3, rel=1e-3)


@pytest.mark.parametrize(("hold", "progress", "is_held"), [(None, 0.01, True), (None, 0.05, False), (0, 0, False)])
def test_the_cameras_of_photos_wait_for_the_haze_to_clear(hold, progress, is_held):
    optimizer = optimizer_for(rig(12), hold=hold, anchoring=0)
    optimizer.before_step(progress)
    shake(optimizer).after_step(1e-3)
    assert optimizer.latents.eq(0).all() == is_held


@pytest.mark.parametrize(
    ("hold", "steps", "held"), [(None, 8000, 320), (None, 1000, 200), (None, 100, 30), (0.1, 100, 10)]
)
def test_a_short_run_holds_them_for_a_larger_part(hold, steps, held):
    optimizer = optimizer_for(rig(12), hold=hold)
    optimizer.expect_steps(steps)
    assert optimizer.recipe.hold * steps == pytest.approx(held)


@pytest.mark.parametrize(("progress", "rate"), [(0, 1), (0.19, 1), (0.6, 0.1), (1, 0.01)])
def test_a_lead_in_moves_poses_alone_at_the_full_rate_which_then_falls_all_the_way(progress, rate):
    optimizer = optimizer_for(rig(12), lead_in=0.2, hold=0)
    optimizer.before_step(progress)
    assert optimizer.rate(0.01**progress, 1) == pytest.approx(rate)
    shake(optimizer).after_step(1e-3)
    assert optimizer.latents[:, :6].ne(0).all() and optimizer.latents[0, 6:].eq(0).all() == (progress < 0.2)


def test_stereo_cameras_are_refused():
    with pytest.raises(UserError, match="perspective, fisheye and equirectangular"):
        optimizer_for(rig(model=CameraType.VR180_L))
