"""The fit finds known splats again, and splitting keeps their picture."""

from dataclasses import replace

import torch

from core_ns.export.splats.cpu import CpuRasteriser
from core_ns.export.splats.fitting import fit_splats
from core_ns.export.splats.growth import regrow
from core_ns.export.splats.optimizer import ERROR, STATE, Target
from core_ns.viewing.metrics import psnr
from tests.core_ns.export.splats.examples import random_pinhole, random_splats


def picture(splats, camera):
    return CpuRasteriser(splats.as_rows()).draw(camera).clamp(0, 1)


def target_of(splats, camera):
    """Its left half is wrong, and has no weight."""
    colour, alpha = picture(splats, camera).split([3, 1], -1)
    pixels = torch.cat([(colour / alpha.clamp(min=1e-3)).clamp(0, 1), alpha, torch.ones_like(alpha)], -1)
    pixels[:, : camera.width // 2] = torch.tensor([1.0, 0, 1, 1, 0])
    return Target(camera, (255 * pixels).round().byte())


def test_the_fit_keeps_to_its_budget_and_its_masks_and_draws_new_views():
    truth = random_splats(150, degree=0, size=-2.3)
    seeds = replace(truth, harmonics=torch.zeros(150, 1, 3), opacity_logits=torch.zeros(150))
    targets, camera = [target_of(truth, random_pinhole(seed)) for seed in range(30)], random_pinhole(99)
    fitted = fit_splats(seeds, targets[:25], targets[25:], 0.48, 200, 400)
    assert 150 < len(fitted) <= 200
    assert (
        psnr(picture(fitted, camera), picture(truth, camera)) > psnr(picture(seeds, camera), picture(truth, camera)) + 6
    )


def test_the_splats_with_most_error_are_split_in_place():
    splats, state, camera = random_splats(100), torch.zeros(100, STATE), random_pinhole(0)
    state[:, ERROR], is_kept = torch.arange(100), torch.arange(100) != 99
    rows, _ = regrow(splats.as_rows(), state, is_kept, 110)
    grown = type(splats).from_rows(rows)
    assert len(grown) == 110 and torch.equal(rows[:88], splats.as_rows()[:88])
    torch.testing.assert_close(grown.means[88:].view(11, 2, 3).mean(1), splats.means[88:99])
    assert psnr(picture(grown, camera), picture(splats[:99], camera)) > 30
