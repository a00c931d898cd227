"""Image quality scores. Images are [H, W, 3] floats in [0, 1]."""

from __future__ import annotations

import os
from typing import Any

import torch
from nerfstudio.utils import colormaps
from torch import Tensor
from torch.nn.functional import conv2d

from core_ns.viewing.lazy import LazyOutputs
from core_ns.viewing.lpips import lpips

SSIM_WINDOW = 11
SSIM_SIGMA = 1.5
SSIM_C1 = 0.01**2
SSIM_C2 = 0.03**2


def psnr(a: Tensor, b: Tensor) -> Tensor:
    """Peak signal-to-noise ratio in dB of two tensors of any one shape. Equal ones score 100, which JSON can hold."""
    return -10 * (a - b).square().mean().clamp_min(1e-10).log10()


def ssim(a: Tensor, b: Tensor, mask: Tensor | None = None) -> Tensor:
    """Structural similarity (Wang et al. 2004), averaged over the 11x11 Gaussian windows that fit in the image.

    The window shrinks to fit a smaller image. With a boolean mask [H, W], windows count by the share of them in it.
    """
    similarity = torch.stack([_ssim_map(a[..., c], b[..., c]) for c in range(a.shape[-1])]).mean(0)
    if mask is None:
        return similarity.mean()
    weight = _blur(mask[..., None].to(a.dtype))[0]
    return (similarity * weight).sum() / weight.sum()


@torch.no_grad()
def image_metrics(
    prediction: Tensor, truth: Tensor, mask: Tensor | None = None, with_lpips: bool = False
) -> dict[str, float]:
    """PSNR and SSIM, and LPIPS when asked for here or by FASTFIELDS_LPIPS=1 (ns-eval takes no model flags).

    Pixels where the mask ([H, W] or [H, W, 1]) is zero do not count, unless that leaves none.
    """
    truth = truth.to(prediction)
    prediction = prediction.clamp(0, 1)
    kept = mask.to(truth.device).reshape(truth.shape[:2]).bool() if mask is not None and mask.any() else None
    if kept is None:
        scores = {"psnr": psnr(prediction, truth)}
    else:
        scores = {"psnr": psnr(prediction[kept], truth[kept])}
        # Windows reach across the mask's edge, so both images must agree behind it.
        prediction, truth = prediction * kept[..., None], truth * kept[..., None]
    # On the CPU, since a GPU's convolutions may round to TF32, which is too coarse for a variance.
    scores["ssim"] = ssim(prediction.cpu(), truth.cpu(), None if kept is None else kept.cpu())
    if with_lpips or os.environ.get("FASTFIELDS_LPIPS") == "1":
        scores["lpips"] = lpips(prediction, truth, kept)
    return {name: float(score) for name, score in scores.items()}


def score_view(
    outputs: dict[str, Tensor], batch: dict[str, Tensor], with_lpips: bool = False
) -> tuple[dict[str, float], Any]:
    """The scores and pictures of a rendered view, as a model's `get_image_metrics_and_images` returns them."""
    truth = batch["image"].to(outputs["rgb"].device)
    images = LazyOutputs(
        img=lambda: torch.cat([truth, outputs["rgb"]], 1),
        accumulation=lambda: colormaps.apply_colormap(outputs["accumulation"]),
        depth=lambda: colormaps.apply_depth_colormap(outputs["depth"], accumulation=outputs["accumulation"]),
    )
    return image_metrics(outputs["rgb"], truth, batch.get("mask"), with_lpips), images


def _ssim_map(a: Tensor, b: Tensor) -> Tensor:
    mean_a, mean_b, mean_squares, mean_product = _blur(torch.stack([a, b, a * a + b * b, a * b], dim=-1))
    product_of_means = mean_a * mean_b
    squares_of_means = mean_a.square() + mean_b.square()
    luminance = (2 * product_of_means + SSIM_C1) / (squares_of_means + SSIM_C1)
    structure = (2 * (mean_product - product_of_means) + SSIM_C2) / (mean_squares - squares_of_means + SSIM_C2)
    return luminance * structure


def _blur(maps: Tensor) -> Tensor:
    """[H, W, C] -> [C, H - 10, W - 10], one axis at a time. Channels last is the fast layout on a CPU."""
    height, width, channels = maps.shape
    blurred = maps[None].permute(0, 3, 1, 2)
    for rows, columns in ((min(SSIM_WINDOW, height), 1), (1, min(SSIM_WINDOW, width))):
        taps = rows * columns
        offsets = torch.arange(taps, dtype=maps.dtype, device=maps.device) - (taps - 1) / 2
        window = torch.softmax(-offsets.square() / (2 * SSIM_SIGMA**2), dim=0)
        blurred = conv2d(blurred, window.view(1, 1, rows, columns).repeat(channels, 1, 1, 1), groups=channels)
    return blurred[0].contiguous()
