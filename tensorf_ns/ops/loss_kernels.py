"""Fused bodies of the training losses."""

import math
from typing import NamedTuple

from core_ns.kernels.language import Bytes, Floats, Ints, Work, add_one, f32, inline
from core_ns.kernels.launch import kernel

UNBIASING = 0.6
"""How much of the favour shown to high-error pixels the loss takes back. With 1 it is the plain mean squared error."""
GAIN_PENALTY = 0.1
"""Keeps the gains from taking what the field can explain, since held-out views have none."""

# The rows of `terms`, which are summed over the rays.
TERMS = 7
ERROR, SHARE, SHARED_ERROR, SHARED_DISTORTION, EVENNESS, EVEN_ERROR, NEARNESS = range(TERMS)


class Pixel(NamedTuple):
    values: Floats
    start: int
    has_alpha: bool
    is_unsure: bool
    backdrop: Floats


@inline
def _difference(colour: float, opacity: float, behind: float, truth: Pixel, channel: int) -> tuple[float, float]:
    """One channel's error, and its derivative in the opacity."""
    wanted = truth.values[truth.start + channel]
    if truth.has_alpha:
        wanted = behind + truth.values[truth.start + 3] * (wanted - behind)
    leeway = behind - truth.backdrop[channel] if truth.is_unsure else 0.0
    return behind + opacity * (colour - behind) - wanted - (1.0 - opacity) * leeway, colour - behind + leeway


@inline
def _gain(images: int, log_gains: Floats, mean: Floats, ray_images: Ints, ray: int, channel: int) -> float:
    return math.exp(log_gains[3 * ray_images[ray] + channel] - mean[channel]) if images else 1.0


@kernel(grain=256)
def ray_terms(
    work: Work,
    count: int,
    colours: Floats,
    opacities: Floats,
    background: Floats,
    has_own_background: bool,
    images: int,
    log_gains: Floats,
    mean_log_gain: Floats,
    ray_images: Ints,
    pixels: Floats,
    channels: int,
    backdrop: Floats,
    has_unsure: bool,
    is_unsure: Bytes,
    starts: Ints,
    distances: Floats,
    distortion_weight: float,
    near_weight: float,
    near_zone: float,
    probabilities: Floats,
    distortions: Floats,
    weights: Floats,
    terms: Floats,
) -> None:
    ray = work.item
    truth = Pixel(pixels, ray * channels, channels == 4, has_unsure and is_unsure[ray] != 0, backdrop)
    error = nearness = 0.0
    for channel in range(3):
        colour = colours[3 * ray + channel] * _gain(images, log_gains, mean_log_gain, ray_images, ray, channel)
        behind = background[3 * ray + channel if has_own_background else channel]
        difference = _difference(colour, opacities[ray], behind, truth, channel)[0]
        error += difference * difference * (1 / 3)
    sample = starts[ray]
    while near_weight != 0.0 and sample < starts[ray + 1] and distances[sample] < near_zone:
        nearness += weights[sample] * (1.0 - distances[sample] / near_zone)
        sample += 1
    share, evenness = math.exp(-UNBIASING * math.log(probabilities[ray])), 1.0 / probabilities[ray]
    terms[ERROR * count + ray], terms[NEARNESS * count + ray] = error, nearness
    terms[SHARE * count + ray], terms[SHARED_ERROR * count + ray] = share, share * error
    terms[SHARED_DISTORTION * count + ray] = share * distortions[ray]
    terms[EVENNESS * count + ray], terms[EVEN_ERROR * count + ray] = evenness, evenness * error


@kernel()
def finish(
    work: Work,
    count: int,
    totals: Floats,
    distortion_weight: float,
    near_weight: float,
    images: int,
    log_gains: Floats,
    results: Floats,
) -> None:
    """Writes the first five values of `Losses`."""
    squares = 0.0
    for at in range(3 * images):
        squares += log_gains[at] * log_gains[at]
    results[0] = totals[SHARED_ERROR] / totals[SHARE]
    results[1] = distortion_weight * totals[SHARED_DISTORTION] / totals[SHARE]
    results[2] = near_weight * totals[NEARNESS] / f32(count)
    results[3] = GAIN_PENALTY * squares / f32(max(3 * images, 1))
    results[4] = -10.0 * math.log10(totals[EVEN_ERROR] / totals[EVENNESS])


@kernel(grain=256)
def ray_grads(
    work: Work,
    count: int,
    colours: Floats,
    opacities: Floats,
    background: Floats,
    has_own_background: bool,
    images: int,
    log_gains: Floats,
    mean_log_gain: Floats,
    ray_images: Ints,
    pixels: Floats,
    channels: int,
    backdrop: Floats,
    has_unsure: bool,
    is_unsure: Bytes,
    starts: Ints,
    distances: Floats,
    distortion_weight: float,
    near_weight: float,
    near_zone: float,
    terms: Floats,
    totals: Floats,
    rgb_scale: Floats,
    distortion_scale: Floats,
    near_scale: Floats,
    colour_grads: Floats,
    opacity_grads: Floats,
    distortion_grads: Floats,
    weight_grads: Floats,
    own_gain_grads: Floats,
) -> None:
    ray = work.item
    truth = Pixel(pixels, ray * channels, channels == 4, has_unsure and is_unsure[ray] != 0, backdrop)
    share, opacity_grad = terms[SHARE * count + ray] / totals[SHARE], 0.0
    for channel in range(3):
        gain = _gain(images, log_gains, mean_log_gain, ray_images, ray, channel)
        colour, behind = (
            colours[3 * ray + channel] * gain,
            background[3 * ray + channel if has_own_background else channel],
        )
        difference, along_opacity = _difference(colour, opacities[ray], behind, truth, channel)
        grad = rgb_scale[0] * share * difference * (2 / 3)
        colour_grads[3 * ray + channel] = grad * opacities[ray] * gain
        opacity_grad += grad * along_opacity
        if images:
            add_one(
                own_gain_grads, 3 * (work.part * images + ray_images[ray]) + channel, grad * opacities[ray] * colour
            )
    opacity_grads[ray], distortion_grads[ray] = opacity_grad, distortion_scale[0] * distortion_weight * share
    sample = starts[ray]
    while near_weight != 0.0 and sample < starts[ray + 1] and distances[sample] < near_zone:
        weight_grads[sample] = near_scale[0] * near_weight / f32(count) * (1.0 - distances[sample] / near_zone)
        sample += 1


@kernel(grain=1)
def gain_grads(work: Work, images: int, log_gains: Floats, own_grads: Floats, scale: Floats, grads: Floats) -> None:
    """For one channel. The gains are taken against their mean, and so are their gradients."""
    mean = 0.0
    for at in range(work.item, 3 * images, 3):
        summed = 0.0
        for part in range(work.parts):
            summed += own_grads[3 * part * images + at]
        grads[at], mean = summed, mean + summed / f32(images)
    for at in range(work.item, 3 * images, 3):
        grads[at] += scale[0] * 2.0 * GAIN_PENALTY * log_gains[at] / f32(3 * images) - mean
