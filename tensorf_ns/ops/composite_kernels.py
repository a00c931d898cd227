"""Fused bodies of compositing. A work item is one ray, unless it says otherwise."""

import math

from core_ns.kernels.language import WIDTH, Floats, Ints, Work, broadcast, inline, load, round_down, store
from core_ns.kernels.launch import kernel
from tensorf_ns.ops.activation import decay, softplus
from tensorf_ns.ops.lookup_kernels import LEAST_SHARE
from tensorf_ns.ops.march_kernels import OPAQUE_DEPTH
from tensorf_ns.ops.sites import read_vector

CLOSING_DEPTH = OPAQUE_DEPTH - 1e-3  # a little less, so that rounding never leaves open a ray that the march ended
_CLOSING_TRANSMITTANCE = math.exp(-CLOSING_DEPTH)
GROUP = 16


@inline
def _gap(points: Floats, sample: int, first: int) -> float:
    """The distance from the ray's previous sample."""
    a, b = read_vector(points, sample), read_vector(points, max(sample - 1, first))
    x, y, z = a[0] - b[0], a[1] - b[1], a[2] - b[2]
    return math.sqrt(x * x + y * y + z * z)


@kernel(lanes=True, grain=256)
def activate(
    work: Work,
    count: int,
    features: Floats,
    shift: float,
    scale: float,
    has_lengths: bool,
    lengths: Floats,
    passing_shares: Floats,
    depth_derivatives: Floats,
) -> None:
    """For `GROUP` samples: the share of light that passes each, and the derivative of its optical depth."""
    for at in range(work.item * GROUP + work.lane, min((work.item + 1) * GROUP, count), WIDTH):
        own_scale = scale * load(lengths, at, count - at) if has_lengths else broadcast(scale)
        value, derivative = softplus(load(features, at, count - at) + shift)
        store(passing_shares, at, count - at, decay(own_scale * value))
        store(depth_derivatives, at, count - at, own_scale * derivative)


@kernel(grain=128)
def weigh(work: Work, starts: Ints, points: Floats, weights: Floats, opacities: Floats, distortions: Floats) -> None:
    """`weights` come in as the passing shares."""
    first = starts[work.item]
    transmittance, leverage, distortion = 1.0, 0.0, 0.0
    for sample in range(first, starts[work.item + 1]):
        passing = transmittance * weights[sample]
        passing = 0.0 if passing <= _CLOSING_TRANSMITTANCE else passing
        weights[sample] = transmittance - passing
        leverage += (1.0 - transmittance) * _gap(points, sample, first)
        distortion += 2.0 * (transmittance - passing) * leverage
        transmittance = passing
    opacities[work.item], distortions[work.item] = 1.0 - transmittance, distortion


@kernel(grain=128)
def weigh_backward(
    work: Work,
    starts: Ints,
    points: Floats,
    weights: Floats,
    depth_derivatives: Floats,
    opacities: Floats,
    weight_grads: Floats,
    opacity_grads: Floats,
    distortion_grads: Floats,
    feature_grads: Floats,
) -> None:
    first, end, opacity = starts[work.item], starts[work.item + 1], opacities[work.item]
    # Walking backwards: `behind` is the weight past this sample, and `later` the gradient that all of it carries.
    behind, later = 0.0, 0.0
    # The distortion loss has twice the weighted distance to all samples as its gradient. First, the last sample's.
    leverage, before = 0.0, 0.0
    for sample in range(first, end):
        leverage += before * _gap(points, sample, first)
        before += weights[sample]
    for sample in range(end - 1, first - 1, -1):
        grad = weight_grads[sample] + opacity_grads[work.item] + 2.0 * distortion_grads[work.item] * leverage
        feature_grads[sample] = depth_derivatives[sample] * (grad * (1.0 - opacity + behind) - later)
        later += grad * weights[sample]
        behind += weights[sample]
        leverage += (2.0 * behind - opacity) * _gap(points, sample, first)


@kernel(grain=128)
def choose(
    work: Work,
    starts: Ints,
    weights: Floats,
    opacities: Floats,
    offsets: Floats,
    quantum: float,
    importance_weights: Floats,
    counts: Ints,
) -> None:
    least = max(min(quantum, opacities[work.item]), LEAST_SHARE)
    credit, count = offsets[work.item], 0
    for sample in range(starts[work.item], starts[work.item + 1]):
        chance = min(weights[sample] / least, 1.0)
        credit += chance
        is_chosen = credit >= 1.0 and chance > 0.0
        importance_weights[sample] = 1.0 / chance if is_chosen else 0.0
        credit -= 1.0 if is_chosen else 0.0
        count += 1 if is_chosen else 0
    counts[work.item] = count


@kernel(grain=128)
def merge(
    work: Work,
    starts: Ints,
    chosen: Ints,
    weights: Floats,
    importance_weights: Floats,
    points: Floats,
    scales: Floats,
    quantum: float,
    new_importance_weights: Floats,
    shifts: Floats,
    counts: Ints,
) -> None:
    before, band, count, leader = 0.0, -1.0, 0, 0
    summed = x = y = z = 0.0
    for slot in range(starts[work.item], starts[work.item + 1]):
        sample = chosen[slot]
        share, point = weights[sample] * importance_weights[sample], read_vector(points, sample)
        last = read_vector(points, chosen[max(slot - 1, 0)])
        a, b, c = (point[0] - last[0]) * scales[0], (point[1] - last[1]) * scales[1], (point[2] - last[2]) * scales[2]
        own_band = round_down((before + 0.5 * share) / quantum)
        if own_band != band or a * a + b * b + c * c > 1.0:
            band, count, leader = own_band, count + 1, sample
            summed = x = y = z = 0.0
        before, summed = before + share, summed + share
        x, y, z, at = x + share * point[0], y + share * point[1], z + share * point[2], 3 * leader
        new_importance_weights[leader] = summed / weights[leader]
        shifts[at], shifts[at + 1], shifts[at + 2] = (
            x / summed - points[at],
            y / summed - points[at + 1],
            z / summed - points[at + 2],
        )
    counts[work.item] = count


@kernel(grain=128)
def list_chosen(work: Work, starts: Ints, importance_weights: Floats, chosen_starts: Ints, chosen: Ints) -> None:
    slot = chosen_starts[work.item]
    for sample in range(starts[work.item], starts[work.item + 1]):
        if importance_weights[sample] != 0.0:
            chosen[slot] = sample
            slot += 1


@kernel(grain=128)
def blend(
    work: Work,
    starts: Ints,
    chosen: Ints,
    weights: Floats,
    importance_weights: Floats,
    values: Floats,
    means: Floats,
    sums: Floats,
) -> None:
    x, y, z, summed = 0.0, 0.0, 0.0, LEAST_SHARE
    for slot in range(starts[work.item], starts[work.item + 1]):
        share, value = weights[chosen[slot]] * importance_weights[chosen[slot]], read_vector(values, slot)
        x, y, z, summed = x + share * value[0], y + share * value[1], z + share * value[2], summed + share
    at = 3 * work.item
    means[at], means[at + 1], means[at + 2], sums[work.item] = x / summed, y / summed, z / summed, summed


@kernel(grain=128)
def blend_backward(
    work: Work,
    starts: Ints,
    chosen: Ints,
    weights: Floats,
    importance_weights: Floats,
    values: Floats,
    means: Floats,
    sums: Floats,
    mean_grads: Floats,
    weight_grads: Floats,
    value_grads: Floats,
) -> None:
    (x, y, z), mean = read_vector(mean_grads, work.item), read_vector(means, work.item)
    for slot in range(starts[work.item], starts[work.item + 1]):
        sample, value, at = chosen[slot], read_vector(values, slot), 3 * slot
        gain = importance_weights[sample] / sums[work.item]
        weight_grads[sample] = gain * (x * (value[0] - mean[0]) + y * (value[1] - mean[1]) + z * (value[2] - mean[2]))
        share = gain * weights[sample]
        value_grads[at], value_grads[at + 1], value_grads[at + 2] = share * x, share * y, share * z


@kernel(grain=128)
def find_median(
    work: Work, starts: Ints, weights: Floats, opacities: Floats, distances: Floats, medians: Floats
) -> None:
    missing = 0.5 * opacities[work.item]
    for sample in range(starts[work.item], starts[work.item + 1]):
        if missing > 0.0:
            medians[work.item] = distances[sample]
        missing -= weights[sample]
