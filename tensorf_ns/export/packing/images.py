"""Lines and planes as grey images, and back.

A plane's channels are mixed and scaled so that an error of one step, in any texel and any channel, harms the pictures
alike. An image codec that minimises the squared error then spends its bytes where they count.
"""

from __future__ import annotations

import io
import math
from dataclasses import dataclass
from typing import Annotated

import torch
from msgspec import Meta
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, interpolate, pad

from core_ns.runs.packed.container import Damaged, Record, deflate, inflate, read_grey

_BLOCK = 4
"""Texels along the side of one pixel of a plane's gains."""
_LEVELS_PER_OCTAVE = 24
_TILE_MULTIPLE = 8
"""Tiles are padded to this, so that the codec's smaller blocks hold one channel each."""
_MOST_HEIGHT, _MOST_PIXELS = 2**14, 2**24
"""Of one image, well within what decoders accept."""

_GAIN_POWER, _GAIN_FLOOR, _MOST_GAIN = 0.45, 0.01, 5.0
"""Theory asks for the root of the sensitivity. These hedge against the noise of its estimate, and against new views."""
_GAIN_QUALITY = 55
_LEAST_EIGENVALUE = 1e-4
_TIERS = (97, 1.9), (88, 4.9), (60, 14.0)
"""AVIF qualities, each with its quantiser's step in grey levels. A channel takes the last one whose range it fits in,
since a step of few levels adds the error of rounding to 8 bits."""
_COARSE_TIER = 88, 1.0
"""For a channel that fits in none. What it leaves is then coded like any other channel."""
_MOST_PARTLY_FILLED = 2 * (len(_TIERS) + 1)
"""Of a plane's images: the last of each tier, for the strong channels and for the weak ones."""
_THOROUGH, _QUICK = 6, 8
"""AVIF speeds. The quick one gives nearly the same size, and a tenth more error."""
_STRONG_SHARE = 0.3
_BOOST_POWER, _MOST_BOOST = 0.6, 2.0
"""A codec drops faint detail, which shrinks each channel. Pictures suffer more from that than from noise."""
_BAND, _BANDS_PER_PROBE = 16, 4
_LINE_STEP = 1.8
"""Plain rounding trades bytes for error as AVIF does at a step that is this many times as large."""


class Tiles(Record, frozen=True):
    count: Annotated[int, Meta(ge=1)]
    image: bytes
    mixing: bytes


class Plane(Record, frozen=True):
    mean: bytes
    gains: bytes
    tiles: Annotated[list[Tiles], Meta(max_length=2048)]


class Line(Record, frozen=True):
    image: bytes
    ranges: bytes


def decode_plane(plane: Plane, values: Tensor) -> None:
    """Fills `values` [rows, columns, rank]."""
    rows, columns, rank = values.shape
    height, width = _padded(rows), _padded(columns)
    counts, per_image = [tiles.count for tiles in plane.tiles], _tiles_per_image(height, width)
    # Each image takes a pass over the whole plane, so many small ones would make opening slow.
    most_images = 2 * rank // per_image + _MOST_PARTLY_FILLED
    if sum(counts) > 2 * rank or max(counts, default=0) > per_image or len(counts) > most_images:
        raise Damaged("a plane has too many tiles")
    flat = values.view(-1, rank).zero_()
    for tiles in plane.tiles:
        mixing = torch.from_numpy(inflate(tiles.mixing, "<f2", (tiles.count, rank), "a plane's weights"))
        flat.addmm_(_levels(tiles.image, tiles.count, rows, columns).flatten(1).T, mixing.float())
    mean = torch.from_numpy(inflate(plane.mean, "<f4", (rank,), "a plane's means"))
    torch.addcdiv(mean, values, _decode_gains(plane.gains, rows, columns)[..., None], out=values)


def _padded(side: int) -> int:
    return side + -side % _TILE_MULTIPLE


def _tiles_per_image(height: int, width: int) -> int:
    return max(min(_MOST_HEIGHT // height, _MOST_PIXELS // (height * width)), 1)


def _levels(image: bytes, count: int, rows: int, columns: int) -> Tensor:
    """An image's tiles [count, rows, columns], about zero."""
    height, width = _padded(rows), _padded(columns)
    pixels = torch.from_numpy(read_grey(image, "AVIF", count * height, width))
    return pixels.view(count, height, width)[:, :rows, :columns].float().sub_(128)


def _decode_gains(image: bytes, rows: int, columns: int) -> Tensor:
    levels = torch.from_numpy(read_grey(image, "AVIF", -(-rows // _BLOCK), -(-columns // _BLOCK)))
    return _enlarged((levels.float() - 128) / _LEVELS_PER_OCTAVE, rows, columns).exp2()


def _enlarged(blocks: Tensor, rows: int, columns: int) -> Tensor:
    return interpolate(blocks[None, None], scale_factor=_BLOCK, mode="bilinear")[0, 0, :rows, :columns]


def _avif(levels: Tensor, quality: int, speed: int) -> bytes:
    """Of `levels` [H, W] about zero. It keeps faint detail, and goes without the filters that smooth a photo."""
    options = {"tune": "psnr", "sharpness": "7", "enable-cdef": "0", "loopfilter-control": "0"}
    image = Image.fromarray(levels.add(128).round_().clamp_(0, 255).byte().numpy())
    image.save(file := io.BytesIO(), "AVIF", quality=quality, speed=speed, autotiling=False, advanced=options)
    return file.getvalue()


@dataclass(frozen=True)
class Channels:
    """Some mixtures of a plane's channels, whose squared errors add up to the mean squared error of the pictures."""

    values: Tensor
    """[count, rows, columns], zero where no ray reads."""
    mixing: Tensor
    """[count, rank]: back to the plane's own channels, times the gains."""

    def encode(self, step: float) -> list[Tiles]:
        """With a quantiser of about this `step`."""
        return _encode_channels(self.values / step, step * self.mixing, _THOROUGH)

    def probable_size(self, step: float) -> float:
        """Of `encode`, in bytes, from some bands of rows."""
        rows = self.values.shape[1]
        is_probed = (torch.arange(rows) // _BAND - 1) % _BANDS_PER_PROBE == 0
        is_probed |= rows < 2 * _BAND * _BANDS_PER_PROBE
        tiles = _encode_channels(self.values[:, is_probed] / step, step * self.mixing, _QUICK)
        return sum(len(each.image) * rows / int(is_probed.sum()) + len(each.mixing) for each in tiles)


@dataclass(frozen=True)
class WhitenedPlane:
    """A plane as its mean, plus its mixed channels divided by the gains."""

    strong: Channels
    """Those that vary most."""
    weak: Channels
    gains: Tensor
    """[rows, columns]"""
    flat: Plane
    """The record with the mean and the gains, and no tiles yet."""

    @classmethod
    def of(cls, values: Tensor, by_texel: Tensor, by_channel: Tensor) -> WhitenedPlane:
        """From `values` [rows, columns, rank], and how the pictures depend on them: see `Sensitivity`."""
        rows, columns, rank = values.shape
        tent = torch.tensor([0.25, 0.5, 0.25])
        blocks = pad(avg_pool2d(by_texel[None, None], _BLOCK, ceil_mode=True), (1, 1, 1, 1), mode="replicate")
        blocks = conv2d(blocks, tent.outer(tent)[None, None])[0, 0]
        is_read = blocks > 0
        usual = float(blocks.sum() / is_read.sum().clamp(min=1)) or 1.0
        wanted = (blocks / usual + _GAIN_FLOOR).pow(_GAIN_POWER).clamp(max=_MOST_GAIN)
        image = _avif(_LEVELS_PER_OCTAVE * wanted.log2(), _GAIN_QUALITY, _THOROUGH)
        gains = _decode_gains(image, rows, columns)

        weights, texels = (gains * (_enlarged(is_read.float(), rows, columns) > 0)).view(-1, 1), values.flatten(0, 1)
        mean = weights.square()[:, 0] @ texels / weights.square().sum().clamp(min=1e-12)
        scaled = (texels - mean).mul_(weights)
        shares, axes = torch.linalg.eigh(by_channel.double() / by_channel.trace().double().clamp(min=1e-300))
        whitening = axes * (usual * shares.clamp(min=_LEAST_EIGENVALUE / rank)).sqrt()
        # Any rotation keeps the errors alike. That of Karhunen and Loève gathers the values in few channels.
        forward = whitening @ torch.linalg.eigh(whitening.T @ (scaled.T @ scaled).double() @ whitening)[1].flip(1)
        channels, mixing = (forward.T.float() @ scaled.T).view(rank, rows, columns), forward.inverse().float()
        count = math.ceil(_STRONG_SHARE * rank)
        strong, weak = (Channels(channels[part], mixing[part]) for part in (slice(count), slice(count, None)))
        return cls(strong, weak, gains, Plane(deflate(mean.numpy().astype("<f4")), image, []))

    def strong_part(self) -> Tensor:
        """What the strong channels add to the plane's values [rows, columns, rank]."""
        return (self.strong.values.permute(1, 2, 0) / self.gains[..., None]) @ self.strong.mixing


def _encode_channels(channels: Tensor, mixing: Tensor, speed: int) -> list[Tiles]:
    """Codes `channels` [count, rows, columns] with a step of 1, and changes them as it goes."""
    _, rows, columns = channels.shape
    height, width = _padded(rows), _padded(columns)
    peaks, coded = channels.abs().amax((1, 2)), []

    def encode(chosen: Tensor, quality: int, levels_per_step: float, keeps_rest: bool = False) -> None:
        for group in chosen.nonzero()[:, 0].split(_tiles_per_image(height, width)) if chosen.any() else ():
            scales = (127 / peaks[group]).clamp(max=levels_per_step)
            wanted = channels[group].mul_(scales[:, None, None])
            image = _avif(pad(wanted, (0, width - columns, 0, height - rows)).flatten(0, 1), quality, speed)
            if keeps_rest:
                channels[group] -= _levels(image, len(group), rows, columns) / scales[:, None, None]
                peaks[group] = channels[group].abs().amax((1, 2))
            elif speed == _THOROUGH:
                kept = _levels(image, len(group), rows, columns).mul_(wanted).sum((1, 2)).clamp(min=1)
                scales /= (wanted.square_().sum((1, 2)) / kept).clamp(1, _MOST_BOOST).pow(_BOOST_POWER)
            weights = (mixing[group] / scales[:, None]).clamp(-6e4, 6e4)
            coded.append(Tiles(len(group), image, deflate(weights.numpy().astype("<f2"))))

    encode(peaks * _TIERS[0][1] > 127, *_COARSE_TIER, keeps_rest=True)
    tiers = torch.stack([peaks * levels_per_step <= 127 for _, levels_per_step in _TIERS[1:]]).sum(0)
    for tier, (quality, levels_per_step) in enumerate(_TIERS):
        encode((tiers == tier) & (peaks > 0.5), quality, levels_per_step)
    return coded


def encode_line(values: Tensor, sensitivity: Tensor, step: float) -> Line:
    """Rounds each channel of `values` [size, rank] as coarsely as its `sensitivity` [size, rank] allows at `step`."""
    read = sensitivity.any(1).nonzero()[:, 0]
    first, last = (max(int(read[0]) - _BLOCK, 0), int(read[-1]) + _BLOCK) if len(read) else (0, 0)
    values = values[torch.arange(len(values)).clamp(first, last)]  # so that what is cropped away is not stored
    lowest, highest = values.aminmax(dim=0)
    span = (highest - lowest).clamp(min=1e-6)
    steps = (_LINE_STEP * step * sensitivity[first : last + 1].mean(0).rsqrt()).clamp(span / 255, span)
    levels = ((values - lowest) / steps).round().byte()
    Image.fromarray(levels.T.contiguous().numpy()).save(file := io.BytesIO(), "PNG", optimize=True)
    return Line(file.getvalue(), deflate(torch.stack([lowest, steps]).numpy().astype("<f4")))


def decode_line(line: Line, values: Tensor) -> None:
    """Fills `values` [size, rank]."""
    size, rank = values.shape
    lowest, steps = torch.from_numpy(inflate(line.ranges, "<f4", (2, rank), "a line's ranges"))
    values.copy_(lowest + steps * torch.from_numpy(read_grey(line.image, "PNG", rank, size)).T)
