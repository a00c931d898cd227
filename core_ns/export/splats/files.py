"""Splats as the PLY of 3D Gaussian Splatting, and as Niantic's SPZ."""

import gzip
import math
import struct
from pathlib import Path

import torch
from torch import Tensor

from core_ns.export.splats.cloud import Splats

Y_DOWN = torch.tensor([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
Y_UP = torch.tensor([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
UPRIGHT = {".ply": Y_DOWN, ".spz": Y_UP}
"""From a frame whose z is up to the one that each format's viewers expect: right-down-forward, and right-up-back."""

_SPZ_VERSION = 3
"""Version 4 holds the same numbers in Zstandard streams, which fewer viewers read."""
_SPZ_COLOUR_SCALE = 0.15
_SPZ_HARMONIC_STEP = 4
"""In 128ths. The format allows any step, and the usual 8 and 16 show as noise on shiny things."""


def write_splats(splats: Splats, path: Path) -> None:
    """Writes splats whose z is up so that they stand upright, in the format that `path` ends in."""
    suffix = path.suffix.lower()
    path.write_bytes(ENCODERS[suffix](splats.moved(UPRIGHT[suffix])))


def encode_ply(splats: Splats) -> bytes:
    """A binary PLY of the splats as they lie."""
    splats = splats.to("cpu")

    def numbered(prefix: str, columns: Tensor) -> dict[str, Tensor]:
        return {f"{prefix}_{index}": column for index, column in enumerate(columns.T)}

    columns = dict(zip(("x", "y", "z"), splats.means.T, strict=True))
    columns |= dict.fromkeys(("nx", "ny", "nz"), torch.zeros(len(splats)))
    columns |= numbered("f_dc", splats.harmonics[:, 0]) | numbered("f_rest", splats.harmonics[:, 1:].mT.flatten(1))
    columns |= {"opacity": splats.opacity_logits} | numbered("scale", splats.log_scales)
    columns |= numbered("rot", torch.nn.functional.normalize(splats.rotations, dim=1))
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(splats)}",
        *(f"property float {name}" for name in columns),
        "end_header\n",
    ]
    return "\n".join(header).encode() + torch.stack(list(columns.values()), 1).numpy().tobytes()


def encode_spz(splats: Splats) -> bytes:
    """An SPZ file of the splats as they lie."""
    splats = splats.to("cpu")
    # Positions have 24 bits with their sign, and get all the fraction that the farthest leaves room for.
    fractional_bits = min(23 - math.frexp(1.001 * float(splats.means.abs().max()))[1], 20)
    positions = (splats.means.double() * 2**fractional_bits).round().int().contiguous()
    steps = (splats.harmonics[:, 1:] * (128 / _SPZ_HARMONIC_STEP)).round()
    streams = (
        positions.view(torch.uint8).view(-1, 4)[:, :3],
        _to_bytes(255 * splats.opacity_logits.sigmoid()),
        _to_bytes(255 * (_SPZ_COLOUR_SCALE * splats.harmonics[:, 0] + 0.5)),
        _to_bytes(16 * (splats.log_scales + 10)),
        _smallest_three(splats.rotations),
        _to_bytes(128 + _SPZ_HARMONIC_STEP * steps),
    )
    header = struct.pack("<4sIIBBxx", b"NGSP", _SPZ_VERSION, len(splats), splats.degree, fractional_bits)
    return gzip.compress(header + b"".join(stream.numpy().tobytes() for stream in streams), compresslevel=4, mtime=0)


ENCODERS = {".ply": encode_ply, ".spz": encode_spz}


def _to_bytes(values: Tensor) -> Tensor:
    return values.round().clamp(0, 255).byte()


def _smallest_three(rotations: Tensor) -> Tensor:
    """Bytes [N, 4] that hold which of x, y, z and w is largest, and then a sign and 9 bits for each of the others."""
    quaternions = torch.nn.functional.normalize(rotations.roll(-1, 1), dim=1)
    largest = quaternions.abs().argmax(1, keepdim=True)
    quaternions = quaternions * quaternions.gather(1, largest).sign()
    others = quaternions[torch.arange(4) != largest].view(-1, 3)
    codes = (others < 0) * 512 + (others.abs() * (511 * math.sqrt(2))).round().clamp(max=511).long()
    words = (largest[:, 0] << 30) + (codes << torch.tensor([20, 10, 0])).sum(1)
    return words[:, None].view(torch.uint8)[:, :4]
