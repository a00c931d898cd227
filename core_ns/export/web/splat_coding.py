"""Codes splats for a page: each as finely as it shows in the pictures. docs/formats.md gives the layout."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from core_ns.export.splats.cloud import Splats, morton_order
from core_ns.export.splats.drawing import rasteriser_for
from core_ns.export.splats.optimizer import COVERAGE, LOWEST, STATE, Target
from core_ns.export.splats.pinhole import DILATION, Pinhole

_SURVEY_SIDE = 400
_OPPONENTS = normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]), dim=1)
"""From red, green and blue to a lightness and two colour differences, which are mostly near zero."""

# Each step as a multiple of a splat's own. They make equal errors in the picture.
_POSITION_STEP, _SCALE_STEP, _ROTATION_STEP, _OPACITY_STEP, _HARMONIC_STEP = 1.0, 2.0, 0.55, 4.0, 1.0
_STEP_PER_ERROR = 4.2
"""Measured: rounding to a step errs by far less than the step, and neighbours' errors partly cancel."""
_COARSEST, _FINEST = 0.25, 1 / 256
_ROUNDING = 0.38
"""Below one half, so that more of the directional harmonics become zero, which costs least."""
_MOST_CELLS = 2**29


@dataclass(frozen=True)
class Survey:
    """How splats show in some pictures."""

    coverage: Tensor
    """[N]: each splat's mean share of a picture."""
    sizes: Tensor
    """[N]: the standard deviation across it, with the blur of the closest camera's pixels."""


def survey(splats: Splats, cameras: list[Pinhole]) -> Survey:
    """How the `cameras` see splats. All is on the CPU, but for the splats themselves."""
    rows = splats.as_rows()
    rasteriser, pixels = rasteriser_for(rows, rows.new_zeros(len(rows), STATE)), 0
    means, pixel_sizes = splats.means.cpu(), torch.tensor(math.inf)
    for camera in cameras:
        stride = math.ceil(max(camera.width, camera.height) / _SURVEY_SIDE)
        white = torch.tensor(255, dtype=torch.uint8).expand(camera.height, camera.width, 5)
        # A step that moves nothing still tallies the coverage.
        rasteriser.step(Target(camera, white).thinned(stride, 0, 0), torch.ones(3), torch.zeros(len(LOWEST)))
        pixels += camera.width * camera.height
        pixel_sizes = pixel_sizes.minimum((means - camera.pose[:, 3]).norm(dim=1) / camera.fx)
    across = splats.log_scales.cpu().median(1).values.exp()
    return Survey(rasteriser.contents()[1][:, COVERAGE].cpu() / pixels, across.hypot(DILATION**0.5 * pixel_sizes))


@dataclass(frozen=True)
class CodedSplats:
    groups: Tensor
    """[G, 3]: the number of splats in each run, and the base-2 logarithms of their step and of their position's."""
    codes: Tensor
    """[columns, N], int32: position, scale, rotation, opacity, and then each harmonic's three opponents."""
    offsets: Tensor
    units: Tensor
    """[columns - 3] each. A value past the position is its offset, plus its code times its unit and its step."""

    def description(self) -> dict[str, Any]:
        return {name: getattr(self, name).tolist() for name in ("groups", "offsets", "units")}

    def file(self) -> bytes:
        """The codes as a gzip file, with each position as its difference from the one before."""
        # Noise holds few repeats but runs of zeros, and each column gets Huffman codes of its own.
        packer, parts = zlib.compressobj(wbits=31, memLevel=5, strategy=zlib.Z_RLE), []
        for column, codes in enumerate(self.codes.numpy()):
            parts += [packer.compress(_varints(np.diff(codes, prepend=0) if column < 3 else codes))]
            parts += [packer.flush(zlib.Z_BLOCK)]
        return b"".join([*parts, packer.flush()])

    def decoded(self) -> Splats:
        """The splats as the page has them."""
        steps, position_steps = (2.0 ** self.groups[:, 1:]).repeat_interleave(self.groups[:, 0], 0).split(1, 1)
        scales, turns, opacities, harmonics = (self.offsets + self.codes[3:].T * self.units * steps).tensor_split(
            [3, 6, 7], 1
        )
        rotations = normalize(torch.cat([1 - turns.square().sum(1, keepdim=True), 2 * turns], 1), dim=1)
        harmonics = harmonics.unflatten(1, (-1, 3)) @ _OPPONENTS
        return Splats(self.codes[:3].T * position_steps, scales, rotations, opacities[:, 0], harmonics)


def code_splats(splats: Splats, seen: Survey, error: float) -> CodedSplats:
    """Splats on the CPU, rounded so that pictures of them have about this root mean square `error`."""
    weights = seen.coverage * splats.opacity_logits.sigmoid()
    steps = (_STEP_PER_ERROR * error / (len(splats) * weights).sqrt()).clamp(_FINEST, _COARSEST)
    position_steps = (_POSITION_STEP * steps * seen.sizes).maximum(splats.means.abs().amax(1) * 2 / _MOST_CELLS)
    levels = torch.stack([steps, position_steps], 1).log2().round().long()
    order = morton_order(splats.means)
    order = order[(1024 * levels[order, 0] + levels[order, 1]).argsort(stable=True)]
    splats, levels = splats[order], levels[order]
    kinds, counts = levels.unique_consecutive(dim=0, return_counts=True)

    # The stereographic projection of the quaternion with w >= 0: three numbers of nearly even worth.
    rotations = normalize(splats.rotations, dim=1) * torch.where(splats.rotations[:, :1] < 0, -1, 1)
    turns, harmonics = rotations[:, 1:] / (1 + rotations[:, :1]), (splats.harmonics @ _OPPONENTS.T).flatten(1)
    values = torch.cat([splats.log_scales, turns, splats.opacity_logits[:, None], harmonics], 1)
    units = [_SCALE_STEP] * 3 + [_ROTATION_STEP] * 3 + [_OPACITY_STEP] + [_HARMONIC_STEP] * harmonics.shape[1]
    offsets, is_directional = values[:: 1 + len(values) // 4096].median(0).values, torch.arange(len(units)) >= 10
    offsets[is_directional] = 0
    values = values.sub_(offsets).div_(torch.tensor(units)).div_(2.0 ** levels[:, :1])
    values = values.add_(values.sign().mul_(torch.where(is_directional, _ROUNDING, 0.5))).int()
    codes = torch.cat([(splats.means / 2.0 ** levels[:, 1:]).round().int().T, values.T])
    return CodedSplats(torch.column_stack([counts, kinds]), codes, offsets, torch.tensor(units))


def _varints(values: np.ndarray) -> bytes:
    """Signed integers as in Protocol Buffers: zigzag, and then seven bits a byte from the lowest."""
    folded = np.where(values < 0, -2 * values - 1, 2 * values)
    rests = folded[:, None] >> np.arange(0, max(int(folded.max()).bit_length(), 1), 7, dtype=folded.dtype)
    is_used = rests > 0
    is_used[:, 0] = True
    return (rests & 127 | (rests > 127) << 7)[is_used].astype(np.uint8).tobytes()
