import numpy as np
import pytest
import torch

from core_ns.data.pixels import ErrorSampler, PixelStore

SIZES = torch.tensor([[13, 21], [30, 9]])


def store_of(images):
    return PixelStore(SIZES, images[0].shape[2], images.__getitem__)


def hits(sampler, batches):
    """How often each pixel is drawn, with every draw divided by its probabilities."""
    counts = torch.zeros(2, 30, 21)
    for _ in range(batches):
        pixels, _, _, probabilities = sampler.draw()
        counts.index_put_(pixels.unbind(1), 1 / probabilities, accumulate=True)
    return counts


def test_images_of_mixed_sizes_give_back_their_pixels():
    images = [np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8) for size in SIZES.tolist()]
    pixels, _, places, _ = ErrorSampler(SIZES, None, 500).draw()
    assert store_of(images).pixels[places].tolist() == [images[i][y, x].tolist() for i, y, x in pixels.tolist()]


def test_every_unmasked_pixel_is_drawn_evenly_and_no_other():
    torch.manual_seed(0)
    masks = [np.random.default_rng(1).random((*size, 1)) < 0.6 for size in SIZES.tolist()]
    masks[1][:16] = False
    counts = hits(ErrorSampler(SIZES, store_of(masks), 20_000), 10)
    is_open = torch.zeros_like(counts, dtype=torch.bool)
    is_open[0, :13, :21], is_open[1, :30, :9] = (torch.from_numpy(mask[..., 0]) for mask in masks)
    assert torch.equal(counts > 0, is_open)
    assert counts[is_open].std() < 0.1 * counts[is_open].mean()


def test_draws_follow_the_error_and_their_probabilities_say_by_how_much():
    torch.manual_seed(0)
    sampler = ErrorSampler(SIZES, None, 5000)
    for _ in range(32):
        pixels, tiles, *_ = sampler.draw()
        sampler.report(tiles, torch.where(pixels[:, 0] == 0, 1e-2, 1e-4))
    assert (sampler.draw()[0][:, 0] == 0).float().mean() > 0.8
    counts = hits(sampler, 20)
    assert counts[0, :13, :21].mean().item() == pytest.approx(counts[1, :30, :9].mean().item(), rel=0.05)


def test_the_samplers_memory_stops_growing_and_its_draws_stay_even():
    torch.manual_seed(0)
    sampler = ErrorSampler(torch.tensor([[1000, 1500]]).repeat(2000, 1), None, 20_000)
    assert sampler.state()["errors"].shape[1] < 1_600_000
    shares = sampler.draw()[0] / torch.tensor([2000, 1000, 1500])
    assert shares.max() < 1
    torch.testing.assert_close(shares.mean(0), torch.full((3,), 0.5), atol=0.02, rtol=0)
