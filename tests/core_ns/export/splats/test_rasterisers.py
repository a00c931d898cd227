"""Our CPU kernels against gsplat, forward and backward."""

from dataclasses import replace

import gsplat.rendering
import nerfacc
import pytest
import torch
from gsplat.cuda import _torch_impl

from core_ns.errors import UserError
from core_ns.export.splats import drawing
from core_ns.export.splats.cloud import DIRECTIONAL, MEAN, OPACITY, SCALE
from core_ns.export.splats.cpu import CpuRasteriser
from core_ns.export.splats.cuda import GsplatRasteriser
from core_ns.export.splats.harmonics import basis
from core_ns.export.splats.optimizer import STATE, Target
from tests.core_ns.export.splats.examples import random_pinhole, random_splats

RATES = torch.linspace(0.01, 0.03, DIRECTIONAL + 1)
BACKGROUND = torch.tensor([0.2, 0.9, 0.5])


@pytest.fixture
def gsplat_in_pytorch(monkeypatch):
    """`gsplat.rasterization` on gsplat's own PyTorch functions. Only its list of pairs and nerfacc's scan need CUDA."""

    def project(means, _, quats, scales, *view, eps2d, near_plane, **__):
        assert {each.dtype for each in (means, quats, scales, *view[:2])} == {torch.float32}  # all that CUDA takes
        covariances = _torch_impl._quat_scale_to_covar_preci(quats, scales, compute_preci=False)[0]
        return _torch_impl._fully_fused_projection(means, covariances, *view, eps2d=eps2d, near_plane=near_plane)

    def order(means2d, radii, depths, *_, **__):
        return None, None, depths[0].argsort()[depths[0].sort()[0] > 0.01]

    def weights(alphas, ray_indices, n_rays):
        alphas = (alphas * (alphas >= 1 / 255)).view(n_rays, -1)
        return nerfacc.volrend.render_weight_from_alpha(alphas)[0].flatten(), None

    def blend(means2d, conics, colours, opacities, width, height, _, __, splats, **___):
        pixels, splats = torch.cartesian_prod(torch.arange(width * height), splats).T
        return _torch_impl.accumulate(means2d, conics, opacities, colours, splats, pixels, 0 * pixels, width, height)

    monkeypatch.setattr(gsplat.rendering, "fully_fused_projection", project)
    monkeypatch.setattr(gsplat.rendering, "isect_tiles", order)
    monkeypatch.setattr(gsplat.rendering, "isect_offset_encode", lambda *_: None)
    monkeypatch.setattr(gsplat.rendering, "rasterize_to_pixels", blend)
    monkeypatch.setattr(nerfacc, "render_weight_from_alpha", weights)


def random_target(camera, seed):
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.randint(256, (camera.height // 8 + 1, camera.width // 8 + 1, 5), generator=generator).byte()
    pixels = coarse.repeat_interleave(8, 0).repeat_interleave(8, 1)[: camera.height, : camera.width]
    return Target(camera, pixels.contiguous(), (0.9, 1.0, 1.2))


def exact_cpu_rasteriser(rows, state=None):
    rasteriser = CpuRasteriser(rows, state)
    rasteriser.least_transmittance = 0.0
    return rasteriser


def relative_errors(found, wanted):
    """Of each column."""
    return (found.cpu() - wanted.cpu()).norm(dim=0) / wanted.cpu().norm(dim=0)


@pytest.mark.parametrize(("seed", "degree", "stride"), [(0, 3, 1), (1, 0, 1), (2, 1, 2)])
def test_pictures_gradients_and_steps_are_gsplats(gsplat_in_pytorch, seed, degree, stride):
    rows = random_splats(203, degree, seed).as_rows()
    ours, theirs = (kind(rows, torch.zeros(len(rows), STATE)) for kind in (exact_cpu_rasteriser, GsplatRasteriser))
    for view in (seed, seed + 10):
        target = random_target(random_pinhole(view), view).thinned(stride, stride - 1, 0)
        differences = (ours.draw(target.camera) - theirs.draw(target.camera)).abs()
        assert differences.mean() < 2e-5 and differences.max() < 1.01 / 255  # a splat's rim may fall on either side
        for rasteriser in (ours, theirs):
            rasteriser.step(target, BACKGROUND, RATES)
        # The state holds the gradients, as Adam's moments.
        assert relative_errors(ours.contents()[1], theirs.contents()[1]).max() < 5e-3
        assert relative_errors(ours.contents()[0] - rows, theirs.contents()[0] - rows).max() < 2e-2


def test_gsplat_is_chosen_where_it_runs(gsplat_in_pytorch):
    assert drawing.has_gsplat.__wrapped__(torch.device("cpu"))


def test_the_harmonics_are_gsplats():
    directions = torch.nn.functional.normalize(torch.randn(50, 3, generator=torch.Generator().manual_seed(0)), dim=1)
    torch.testing.assert_close(basis(directions, 16), _torch_impl._eval_sh_bases_fast(16, directions))


def test_skipping_what_is_hidden_changes_no_pixel_by_a_level():
    rows, camera = random_splats(20_000).as_rows(), random_pinhole(3)
    skipping, exact = CpuRasteriser(rows).draw(camera), exact_cpu_rasteriser(rows).draw(camera)
    assert 0 < (skipping - exact).abs().max() < 1 / 255


def test_a_thinned_camera_draws_the_same_pixels():
    rasteriser, camera = exact_cpu_rasteriser(random_splats(300).as_rows()), random_pinhole(4)
    assert (rasteriser.draw(camera.thinned(3, 2, 1)) - rasteriser.draw(camera)[2::3, 1::3]).abs().mean() < 2e-3


def test_a_step_is_the_same_on_any_number_of_threads():
    rows, target, threads, results = random_splats(2000).as_rows(), random_target(random_pinhole(5), 5), [1, 3], []
    before = torch.get_num_threads()
    try:
        for count in threads:
            torch.set_num_threads(count)
            rasteriser = CpuRasteriser(rows, torch.zeros(len(rows), STATE))
            rasteriser.step(target, BACKGROUND, RATES)
            results.append(rasteriser.contents()[0])
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*results)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf"), 1e30, -1e30])
def test_wild_numbers_index_nothing(value):
    rows, camera = random_splats(100).as_rows(), random_pinhole(6)
    wild = rows[:11].clone()
    wild.diagonal().fill_(value)
    wild[SCALE : OPACITY + 1, MEAN:SCALE] = 2 * camera.pose[:, 3]
    rasteriser = CpuRasteriser(torch.cat([wild, rows]), torch.zeros(111, STATE))
    assert torch.equal(rasteriser.draw(camera), CpuRasteriser(rows).draw(camera))
    wild[SCALE : OPACITY + 1, MEAN:SCALE] = 0
    rasteriser = CpuRasteriser(wild, torch.zeros(11, STATE))
    rasteriser.step(random_target(camera, 0), BACKGROUND, RATES)
    assert rasteriser.draw(camera).shape == (camera.height, camera.width, 4)


def test_a_picture_too_long_for_the_kernels_is_refused():
    with pytest.raises(UserError, match="at most 32,768 pixels a side"):
        CpuRasteriser(random_splats(10).as_rows()).draw(replace(random_pinhole(0), width=200_000))


def test_no_splats_draw_nothing():
    assert not CpuRasteriser(random_splats(0).as_rows()).draw(random_pinhole(0)).any()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gsplat_on_cuda_draws_and_fits_as_the_cpu_does():
    """Where gsplat cannot be compiled, it checks that the CPU takes over, and is then skipped."""
    rows, state = random_splats(500).as_rows(), torch.zeros(500, STATE)
    ours, theirs = exact_cpu_rasteriser(rows, state), drawing.rasteriser_for(rows.cuda(), state.cuda())
    target = random_target(random_pinhole(0), 0)
    # gsplat leaves out tiles beyond three standard deviations, and the splat that makes a pixel opaque.
    assert (ours.draw(target.camera) - theirs.draw(target.camera).cpu()).abs().mean() < 1e-3
    for rasteriser in (ours, theirs):
        rasteriser.step(target, BACKGROUND, RATES)
    assert relative_errors(ours.contents()[1], theirs.contents()[1]).max() < 0.1
    if isinstance(theirs, CpuRasteriser):
        pytest.skip("gsplat could not be compiled, and the CPU stood in for it")
