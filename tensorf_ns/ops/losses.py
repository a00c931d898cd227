"""What training minimises, apart from the penalties on the factors, which `regularize` differentiates itself."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from core_ns.kernels.launch import count_parts, has_kernels
from tensorf_ns.ops import loss_kernels as kernels
from tensorf_ns.ops.loss_kernels import ERROR, GAIN_PENALTY, TERMS, UNBIASING
from tensorf_ns.ops.march import Samples


@dataclass(frozen=True)
class Prediction:
    """What the field gives for R rays with S samples."""

    colours: Tensor
    """[R, 3], of the matter alone."""
    opacities: Tensor
    """[R]"""
    distortions: Tensor
    """[R]"""
    weights: Tensor
    """[S]"""
    samples: Samples
    background: Tensor
    """[R, 3] or [3]"""
    log_gains: Tensor | None
    """[N, 3], the exposure of each training image, if that is fitted."""
    images: Tensor | None
    """[R], which only the gains need."""

    def rgb(self) -> Tensor:
        """[R, 3]"""
        colours = self.colours
        if self.log_gains is not None and self.images is not None:
            colours = colours * (self.log_gains - self.log_gains.mean(0)).exp().index_select(0, self.images)
        return torch.lerp(self.background, colours, self.opacities[:, None])


@dataclass(frozen=True)
class Truth:
    """What R rays should show."""

    pixels: Tensor
    """[R, 3] or [R, 4]"""
    probabilities: Tensor
    """[R], with which they were drawn."""
    is_unsure: Tensor | None
    """[R, 1]. Such a pixel is judged in front of the photos' own `backdrop`, where it may be opaque or not."""
    backdrop: Tensor
    """[3]"""

    def squared_errors(self, rgb: Tensor, opacities: Tensor, background: Tensor) -> Tensor:
        """[R], of colours [R, 3] with these opacities [R] in front of this background."""
        truth = self.pixels
        if truth.shape[1] == 4:
            truth = torch.lerp(background, truth[:, :3], truth[:, 3:])
        if self.is_unsure is not None:
            truth = truth + self.is_unsure * (1 - opacities[:, None]) * (background - self.backdrop)
        return (rgb - truth).square().mean(1)

    def shares(self) -> Tensor:
        """Each ray's weight [R] in the loss."""
        shares = self.probabilities**-UNBIASING
        return shares / shares.sum()

    def psnr(self, squared_errors: Tensor) -> Tensor:
        """As if the pixels had been drawn evenly."""
        evenness = 1 / self.probabilities
        return -10 * torch.log10(squared_errors.detach() @ evenness / evenness.sum())


class FloaterPenalties(NamedTuple):
    distortion_weight: float
    near_weight: float
    near_zone: float
    """Matter within this distance of a camera is penalised, more the closer it is."""


class Losses(NamedTuple):
    rgb_loss: Tensor
    distortion_loss: Tensor
    near_loss: Tensor
    exposure_loss: Tensor
    psnr: Tensor
    squared_errors: Tensor
    """[R]"""


def losses(prediction: Prediction, truth: Truth, penalties: FloaterPenalties) -> Losses:
    """The losses of a batch, and then two measures of it that have no gradient."""
    if has_kernels(prediction.colours):
        inputs = prediction.colours, prediction.opacities, prediction.distortions, prediction.weights
        return Losses(*_Losses.apply(*inputs, prediction.log_gains, prediction, truth, penalties))
    errors, shares = truth.squared_errors(prediction.rgb(), prediction.opacities, prediction.background), truth.shares()
    closeness = (1 - prediction.samples.distances / penalties.near_zone).relu()
    return Losses(
        errors @ shares,
        penalties.distortion_weight * (prediction.distortions @ shares),
        penalties.near_weight * (prediction.weights @ closeness) / len(shares),
        errors.new_zeros(()) if prediction.log_gains is None else GAIN_PENALTY * prediction.log_gains.square().mean(),
        truth.psnr(errors),
        errors.detach(),
    )


class _Losses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        *_, log_gains, prediction, truth, penalties = arguments
        colours, samples, count = prediction.colours.detach().contiguous(), prediction.samples, len(truth.pixels)
        images, unsure = 0 if log_gains is None else len(log_gains), truth.is_unsure
        # A kernel needs a tensor even where a flag tells it to read none.
        gains = (
            (log_gains, log_gains.mean(0), prediction.images.contiguous())
            if images
            else (colours, colours, samples.starts)
        )
        ctx.arguments = (
            *(count, colours, prediction.opacities.detach(), prediction.background, prediction.background.ndim == 2),
            *(images, *gains, truth.pixels.contiguous(), truth.pixels.shape[1], truth.backdrop),
            *(unsure is not None, (colours if unsure is None else unsure.contiguous()).view(torch.uint8)),
            *(samples.starts, samples.distances, *penalties),
        )
        terms, results = colours.new_empty(TERMS * count + 5).split([TERMS * count, 5])
        ctx.terms = terms = terms.view(TERMS, count)
        kernels.ray_terms(count, *ctx.arguments, truth.probabilities, prediction.distortions, prediction.weights, terms)
        ctx.totals = terms.sum(1)
        kernels.finish(1, count, ctx.totals, *penalties[:2], images, gains[0], results)
        ctx.sizes = [3 * count, count, count, len(prediction.weights) if penalties.near_weight else 0, 3 * images]
        ctx.log_gains, outputs = gains[0], (*results.unbind(), terms[ERROR])
        ctx.mark_non_differentiable(*outputs[4:])
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        count, images, parts = ctx.sizes[1], ctx.sizes[4] // 3, count_parts(ctx.totals.device)
        sizes = [*ctx.sizes, parts * 3 * images, 1]
        *grads, gain_grads, own_gain_grads, zero = ctx.totals.new_zeros(sum(sizes)).split(sizes)
        scales = [zero if grad is None else grad for grad in upstream[:4]]
        kernels.ray_grads(count, *ctx.arguments, ctx.terms, ctx.totals, *scales[:3], *grads, own_gain_grads)
        kernels.gain_grads(3 if images else 0, images, ctx.log_gains, own_gain_grads, scales[3], gain_grads)
        of_weights, of_gains = grads[3] if ctx.sizes[3] else None, gain_grads.view(images, 3) if images else None
        return grads[0].view(count, 3), grads[1], grads[2], of_weights, of_gains, None, None, None
