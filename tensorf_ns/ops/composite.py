"""From packed samples to rays: weights, the choice of samples to shade, and their blend."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from core_ns.kernels.buffers import starts_from_counts
from core_ns.kernels.launch import has_kernels
from tensorf_ns.ops import composite_kernels as kernels
from tensorf_ns.ops.composite_kernels import CLOSING_DEPTH
from tensorf_ns.ops.lookup_kernels import LEAST_SHARE
from tensorf_ns.ops.march import Samples, StepRule


@dataclass
class Choice:
    """The samples whose appearance is read."""

    starts: Tensor
    """[R + 1], into `indices`."""
    listed: Tensor
    """`indices`, and perhaps spare room after them."""
    importance_weights: Tensor
    """[S], one over the chance with which a sample was chosen, or 0 if it was not."""
    rays: Tensor
    """[S], each sample's ray."""

    @property
    def indices(self) -> Tensor:
        """[M], into the samples. This waits for the device."""
        return self.listed[: int(self.starts[-1])]

    def without_empty_rays(self) -> tuple[Choice, Tensor]:
        """The same choice over only the rays that have a chosen sample, and those rays. This waits for the device."""
        is_kept = self.starts.diff() > 0
        kept = is_kept.nonzero()[:, 0]
        starts = torch.cat([self.starts.index_select(0, kept), self.starts[-1:]])
        return replace(self, starts=starts, rays=(is_kept.cumsum(0) - 1).index_select(0, self.rays)), kept


def _running_sum(values: Tensor, samples: Samples) -> Tensor:
    """Sums along each ray up to and including each sample."""
    sums = torch.nn.functional.pad(values.double().cumsum(0), (1, 0))
    return (sums[1:] - sums[samples.starts[samples.rays]]).float()


def _ray_sum(values: Tensor, rays: Tensor, starts: Tensor) -> Tensor:
    return values.new_zeros(len(starts) - 1, *values.shape[1:]).index_add(0, rays, values)


def weigh(features: Tensor, rule: StepRule, samples: Samples) -> tuple[Tensor, Tensor, Tensor]:
    """Each sample's weight [S], and each ray's opacity [R] and distortion loss [R], from the density `features` [S].

    A weight is the transmittance that a sample takes. The one that makes its ray all but opaque takes all that is left.
    The distortion loss is the sum of w_i w_j |s_i - s_j| over all pairs, with s the distance in the unit cube.
    """
    points = samples.points.detach()
    if has_kernels(features):
        return _Weigh.apply(features.contiguous(), rule, samples.lengths, samples.starts, points.contiguous())
    optical_depths = rule.optical_depth(features) * samples.lengths
    optical_depths = optical_depths.clamp(max=2 * CLOSING_DEPTH)  # a huge one would swamp the sums
    depths = _running_sum(optical_depths, samples)
    transmittance, passing = (
        torch.exp(-depth) * (depth < CLOSING_DEPTH) for depth in (depths - optical_depths, depths)
    )
    weights = transmittance - passing
    gaps = (points - points.roll(1, 0)).norm(dim=1)  # a ray's first gap has no weight before it
    distortions = 2 * weights * _running_sum((_running_sum(weights, samples) - weights) * gaps, samples)
    return weights, _ray_sum(weights, samples.rays, samples.starts), _ray_sum(distortions, samples.rays, samples.starts)


@torch.no_grad()
def choose(weights: Tensor, opacities: Tensor, samples: Samples, offsets: Tensor, quantum: float) -> Choice:
    """Chooses every sample that weighs `quantum` or more, and lighter ones with the chance weight / quantum.

    The draw is systematic along the ray, from `offsets` [R] in (0, 1). So a ray that meets anything has a chosen
    sample, and however foggy it is, at most 1 / quantum of them.
    """
    if not has_kernels(weights):
        chances = (weights / opacities.clamp(LEAST_SHARE, quantum)[samples.rays]).clamp(max=1)
        credit = _running_sum(chances, samples) + offsets[samples.rays]
        is_chosen = (credit.floor() > (credit - chances).floor()) & (chances > 0)
        starts = starts_from_counts(_ray_sum(is_chosen.long(), samples.rays, samples.starts))
        return Choice(starts, is_chosen.nonzero()[:, 0], torch.where(is_chosen, 1 / chances, 0), samples.rays)
    choice, offsets = _unlisted(samples, torch.empty_like(weights)), offsets.contiguous()
    arguments = samples.starts, weights, opacities, offsets, quantum
    kernels.choose(len(opacities), *arguments, choice.importance_weights, choice.starts[1:])
    return _listed(samples, choice)


def _unlisted(samples: Samples, importance_weights: Tensor) -> Choice:
    """Room for every sample spares a wait for their number."""
    sizes = [len(samples.starts), len(samples.rays)]
    starts, listed = samples.starts.new_zeros(sum(sizes)).split(sizes)
    return Choice(starts, listed, importance_weights, samples.rays)


def _listed(samples: Samples, choice: Choice) -> Choice:
    """Completes a choice that has its importance weights, and each ray's count after a 0 in `starts`."""
    starts = choice.starts.cumsum_(0)
    kernels.list_chosen(len(starts) - 1, samples.starts, choice.importance_weights, starts, choice.listed)
    return choice


@torch.no_grad()
def merge(weights: Tensor, samples: Samples, choice: Choice, quantum: float, scales: Tensor) -> tuple[Choice, Tensor]:
    """Lets the first of each group of chosen samples stand for all of it, and gives its shift [S, 3] to their centre.

    A group lies in one band of `quantum` of its ray's weight. It also ends at a gap that is longer than 1 once the
    unit cube is stretched by `scales` [3].
    """
    points = samples.points.contiguous()
    importance_weights, shifts = torch.zeros_like(weights), torch.zeros_like(points)
    if has_kernels(weights):
        merged = _unlisted(samples, importance_weights)
        arguments = choice.starts, choice.listed, weights, choice.importance_weights, points, scales, quantum
        kernels.merge(len(choice.starts) - 1, *arguments, importance_weights, shifts, merged.starts[1:])
        return _listed(samples, merged), shifts
    chosen = choice.indices
    shares, points, rays = weights * choice.importance_weights, points[chosen], samples.rays[chosen]
    bands, shares = ((_running_sum(shares, samples) - shares / 2) / quantum).floor()[chosen], shares[chosen]
    is_first = (bands != bands.roll(1)) | (((points - points.roll(1, 0)) * scales).norm(dim=1) > 1)
    is_first |= torch.arange(len(rays), device=rays.device) == choice.starts[rays]
    groups, leaders = is_first.cumsum(0) - 1, chosen[is_first]
    moments = shares[:, None] * torch.nn.functional.pad(points, (0, 1), value=1)
    sums = moments.new_zeros(len(leaders), 4).index_add_(0, groups, moments)
    importance_weights[leaders] = sums[:, 3] / weights[leaders]
    starts = starts_from_counts(_ray_sum(is_first.long(), rays, choice.starts))
    shifts[leaders] = sums[:, :3] / sums[:, 3:] - points[is_first]
    return Choice(starts, leaders, importance_weights, samples.rays), shifts


def blend(weights: Tensor, values: Tensor, choice: Choice) -> Tensor:
    """Each ray's weighted mean [R, 3] of the chosen samples' `values` [M, 3]. It is 0 where none was chosen."""
    if has_kernels(weights):
        return _Blend.apply(weights, values.contiguous(), choice)
    shares, rays = (weights * choice.importance_weights)[choice.indices, None], choice.rays[choice.indices]
    return _ray_sum(shares * values, rays, choice.starts) / (_ray_sum(shares, rays, choice.starts) + LEAST_SHARE)


@torch.no_grad()
def median_distance(weights: Tensor, opacities: Tensor, samples: Samples) -> Tensor:
    """The distance [R] by which each ray has gathered half of its opacity, or 0 if it has none.

    Unlike the mean, it never lies in the air between two surfaces.
    """
    medians = torch.zeros_like(opacities)
    if has_kernels(weights):
        kernels.find_median(len(medians), samples.starts, weights, opacities, samples.distances, medians)
        return medians
    is_reached = _running_sum(weights, samples) - weights < opacities[samples.rays] / 2
    return medians.scatter_reduce(0, samples.rays, samples.distances * is_reached, "amax")


class _Weigh(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, features: Tensor, rule: StepRule, lengths: Tensor | float, starts: Tensor, points: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        count, sizes = len(starts) - 1, [len(features)] * 2 + [len(starts) - 1] * 2
        weights, depth_derivatives, opacities, distortions = features.new_empty(sum(sizes)).split(sizes)
        own = (rule.scale, True, lengths) if isinstance(lengths, Tensor) else (rule.scale * lengths, False, features)
        groups = -(-len(features) // kernels.GROUP)
        kernels.activate(groups, len(features), features, rule.shift, *own, weights, depth_derivatives)
        kernels.weigh(count, starts, points, weights, opacities, distortions)
        ctx.save_for_backward(starts, points, weights, depth_derivatives, opacities)
        return weights, opacities, distortions

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        _, _, weights, _, opacities = ctx.saved_tensors
        upstream = (grad.contiguous() for grad in grads)
        result = torch.empty_like(weights)
        kernels.weigh_backward(len(opacities), *ctx.saved_tensors, *upstream, result)
        return result, None, None, None, None


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, values: Tensor, choice: Choice) -> Tensor:
        count = len(choice.starts) - 1
        means, sums = values.new_empty(count, 3), values.new_empty(count)
        arguments = choice.starts, choice.listed, weights, choice.importance_weights, values, means, sums
        kernels.blend(count, *arguments)
        ctx.save_for_backward(*arguments)
        return means

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        _, _, weights, _, values, _, _ = arguments = ctx.saved_tensors
        weight_grads, value_grads = torch.zeros_like(weights), torch.empty_like(values)
        kernels.blend_backward(len(upstream), *arguments, upstream.contiguous(), weight_grads, value_grads)
        return weight_grads, value_grads, None
