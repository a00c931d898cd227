from dataclasses import replace
from functools import partial

import pytest
import torch

from mpi_ns.ops import tiles
from mpi_ns.ops.gradients import dense_gradient, sparse_gradient
from mpi_ns.ops.planes import Planes
from mpi_ns.ops.rays import render_rays
from mpi_ns.ops.resample import resample
from mpi_ns.ops.spans import Window, _clear_rows, add_photo_gradient, render_window, safe_limits
from mpi_ns.ops.view_dependence import ViewDependence, add_coefficient_gradient, residual_colours
from tests.backends import FUSED, IS_SIMULATED, assert_matches_definition, run_on

HEIGHT, WIDTH = 24, 48
ORIGINS = [(0.0, 0.0, 0.0), (0.13, -0.1, -0.12), (0.1, 0.2, 0.3)]


def some_planes(count=7, groups=3):
    """With empty tiles, faint texels and opaque ones."""
    is_used = tiles.texel_mask(torch.rand(count, HEIGHT // 8, WIDTH // 16) < 0.5)
    alpha = (1.3 * torch.rand(count, HEIGHT, WIDTH) ** 2).clamp(max=0.99) * is_used
    return Planes(torch.eye(3, 4), alpha, torch.rand(groups, 3, HEIGHT, WIDTH), tiles.live_tiles(alpha))


def some_view_dependence(channels=32, groups=2):
    live = torch.ones(groups, 1, 1, dtype=torch.uint8)
    cone = torch.tensor([[-0.21, -0.17], [0.19, 0.23]])
    return ViewDependence(torch.randn(groups, 8, 16, channels) / 10, torch.randn(5, 5, channels), cone, live)


def window_for(origin):
    left, top, right, bottom = safe_limits(origin, HEIGHT, WIDTH)
    return Window(origin, (left, top), min(int(bottom - top) + 1, 3 if IS_SIMULATED else HEIGHT), int(right - left) + 1)


def sparse_gradients(planes):
    return sparse_gradient(tiles.live_in_groups(planes.live, len(planes.colours)), 3), sparse_gradient(planes.live, 1)


def kept_values(colours, alpha):
    return colours.values[colours.indices(3)], alpha.values[alpha.indices(1)]


def photo_for(window):
    photo = torch.randint(256, (4, window.rows, window.stride), dtype=torch.uint8)
    photo[3] = 255 * (photo[3] > 40)
    photo[3, :, window.columns :] = 0
    return photo


@pytest.mark.parametrize(("count", "channels"), [(0, 16), (20, 0), (20, 32)])
def test_rays_that_hit_miss_start_inside_or_are_cropped(count, channels):
    def compute():
        planes, view_dependence = some_planes(), some_view_dependence(channels)
        origins = torch.randn(count, 3) * torch.tensor([0.2, 0.2, 0.9])
        directions = torch.rand(count, 3) * 1.4 - 0.2
        limits = (torch.rand(count, 2) * 9 - 1).sort(1).values
        return *render_rays(planes, view_dependence, origins, directions), *render_rays(
            planes, view_dependence, origins, directions, limits
        )

    assert_matches_definition(compute)


def test_two_planes_by_hand():
    def compute():
        alpha = torch.zeros(3, 8, 16)
        alpha[1, :, 8:] = 0.75
        colours = torch.eye(3).view(3, 3, 1, 1).repeat(1, 1, 8, 16)
        planes = Planes(torch.eye(3, 4), alpha, colours, tiles.live_tiles(alpha))
        # Both rays end at 0.3 of the width, and the second crosses the middle plane at 0.3 + 0.6 / 2.
        origins, directions = torch.tensor([[0.0, 0, 0], [0.6, 0, 0]]), torch.tensor([[0.3, 0.5, 1]] * 2)
        return render_rays(planes, some_view_dependence(0), origins, directions)[0].flatten().tolist()

    assert run_on(FUSED, compute) == pytest.approx([0, 0, 1, 0, 0.75, 0.25])


def test_rays_of_nan_stay_inside_the_tables():
    def compute():
        rays = torch.tensor([[torch.nan] * 3, [1e30, -1e30, 1], [0, 0, 0]])
        return render_rays(some_planes(), some_view_dependence(), rays, rays.flip(0))[1]

    assert run_on(FUSED, compute).le(1).all()


@pytest.mark.parametrize("origin", ORIGINS)
def test_a_window(origin):
    assert_matches_definition(lambda: render_window(some_planes(), torch.randn(2, 3, 8, 16), window_for(origin)), 1e-3)


def test_a_window_that_skips_rows():
    def compute():
        window = replace(window_for(ORIGINS[1]), rows=3 if IS_SIMULATED else 9, row_step=1.7)
        return render_window(some_planes(), torch.randn(2, 3, 8, 16), window)

    assert_matches_definition(compute, 1e-3)


@pytest.mark.parametrize("origin", ORIGINS)
def test_a_photos_gradient(origin):
    def compute():
        planes, window = some_planes(), window_for(origin)
        gradients = sparse_gradients(planes)
        return add_photo_gradient(planes, window, photo_for(window), *gradients, 0.3), *kept_values(*gradients)

    assert_matches_definition(compute, 1e-3)


def test_a_dense_gradient_of_the_colours_alone():
    def compute():
        planes, window = some_planes(), window_for(ORIGINS[1])
        values = torch.ones_like(planes.colours)
        return add_photo_gradient(planes, window, photo_for(window), dense_gradient(values)), values

    assert_matches_definition(compute, 1e-3)


@pytest.mark.skipif(FUSED != "cpu", reason="CUDA adds in any order")
@pytest.mark.parametrize("origin", [*ORIGINS, (0.2, 0.2, 0.4)])
@pytest.mark.parametrize("groups", [1, 7])
def test_stripes_that_threads_take_at_once_share_no_texel(origin, groups):
    alpha = torch.full((7, 160, 32), 0.1)
    planes = Planes(torch.eye(3, 4), alpha, torch.full((groups, 3, 160, 32), 0.5), tiles.live_tiles(alpha))
    left, top, _, bottom = safe_limits(origin, 160, 32)
    window = Window(origin, (left, top), int(bottom - top) + 1, 1)
    clear, touched = _clear_rows(planes, window), []
    for row in (0, clear + 1):
        photo, values = torch.zeros(4, window.rows, window.stride), torch.zeros_like(planes.colours)
        photo[3, row, 0] = 255
        add_photo_gradient(planes, window, photo, dense_gradient(values))
        touched.append(values.any(3))
    assert touched[0].any() and touched[1].any() and not (touched[0] & touched[1]).any()


@pytest.mark.skipif(FUSED != "cpu", reason="CUDA adds in any order")
def test_the_gradient_is_the_same_on_any_number_of_threads():
    def compute():
        planes, window = some_planes(), window_for(ORIGINS[1])
        gradients = sparse_gradients(planes)
        add_photo_gradient(planes, window, photo_for(window), *gradients, 0.3)
        return kept_values(*gradients)

    threads, results = torch.get_num_threads(), []
    for count in (1, 5, threads):
        torch.set_num_threads(count)
        results.append(run_on("cpu", compute))
    torch.testing.assert_close(results[0], results[1], rtol=0, atol=0)


@pytest.mark.parametrize("grads", [3, 4])
def test_residual_colours_and_their_gradient(grads):
    def compute():
        view_dependence = some_view_dependence(16)
        view_dependence.live[0] = 0
        gradient = torch.ones_like(view_dependence.coefficients)
        add_coefficient_gradient(view_dependence, ORIGINS[1], torch.randn(2, grads, 8, 16), gradient)
        return residual_colours(view_dependence, ORIGINS[1]), gradient

    assert_matches_definition(compute)


@pytest.mark.parametrize("is_alpha", [False, True])
def test_tiles_are_found_smoothed_and_updated(is_alpha):
    def compute():
        planes = some_planes(count=2, groups=1)
        values, gradient = (planes.colours, planes.alpha[:, None])[is_alpha], sparse_gradients(planes)[is_alpha]
        gradient.values.normal_()
        squares = torch.rand(len(gradient.tiles), values.shape[1], 16)
        smoothing, rule = tiles.Smoothing(0.3, 0.2, 0.01), tiles.Update(0.7, 0.5, 0.1, 1e-3, is_alpha)
        tiles.smooth_and_update(values, gradient, squares, smoothing, rule)
        return planes.live, values, gradient.values, squares

    assert_matches_definition(compute)


@pytest.mark.parametrize("resampling", ["lanczos", "bicubic"])
def test_resampling_inside_outside_and_at_nan(resampling):
    def compute():
        places = torch.rand(2, 4, 5) * 14 - 2
        places[:, 0, 0] = torch.nan
        return resample(torch.rand(4, 9, 11), places, resampling)

    assert_matches_definition(compute)


def test_bicubic_resampling_is_pytorchs_and_lanczos_keeps_a_fine_wave_better():
    wave, places = torch.arange(32.0).mul(2).sin().expand(4, 32, 32), 8 + 16 * torch.rand(2, 1, 50)
    lanczos, bicubic = (run_on("torch", partial(resample, wave, places, each))[0] for each in ("lanczos", "bicubic"))
    grid = (places.movedim(0, 2)[None] + 0.5) / 16 - 1
    stock = torch.nn.functional.grid_sample(wave[None], grid, "bicubic", align_corners=False)[0, 0]
    torch.testing.assert_close(bicubic, stock, rtol=0, atol=0.01)
    exact = places[0].mul(2).sin()
    assert (lanczos - exact).abs().max() < (bicubic - exact).abs().max() / 2
