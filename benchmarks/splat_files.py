"""Reads PLY and SPZ files of splats by their specifications, with none of the writers' code."""

import gzip
import math
import struct

import numpy as np
import torch

from core_ns.export.splats.cloud import Splats


def ply_columns(content: bytes) -> np.ndarray:
    header, _, body = content.partition(b"end_header\n")
    lines = [line.split() for line in header.decode().splitlines()]
    assert lines[:2] == [["ply"], ["format", "binary_little_endian", "1.0"]]
    kinds = [(line[2], {"float": "<f4", "uchar": "u1"}[line[1]]) for line in lines if line[0] == "property"]
    columns = np.frombuffer(body, kinds)
    assert ["element", "vertex", str(len(columns))] in lines
    return columns


def read_ply(content: bytes) -> Splats:
    columns = ply_columns(content)

    def take(*prefixes: str) -> torch.Tensor:
        names = [name for name in columns.dtype.names or () if name.startswith(prefixes)]
        return torch.tensor(np.array([columns[name] for name in names], np.float32).reshape(-1, len(columns)).T)

    rest = take("f_rest")
    harmonics = torch.cat([take("f_dc")[:, None], rest.reshape(len(rest), 3, rest.shape[1] // 3).mT], 1)
    return Splats(take("x", "y", "z"), take("scale"), take("rot"), take("opacity")[:, 0], harmonics)


def read_spz(content: bytes) -> Splats:
    content = gzip.decompress(content)
    magic, version, count, degree, fractional_bits, flags, reserved = struct.unpack_from("<IIIBBBB", content)
    assert (magic, version, flags, reserved) == (0x5053474E, 3, 0, 0)
    widths = [9, 1, 3, 3, 4, 3 * degree * (degree + 2)]
    streams = torch.tensor(np.frombuffer(content, np.uint8, offset=16)).long().split([count * each for each in widths])
    positions, alphas, colours, scales, rotations, harmonics = streams
    fixed = positions.view(count, 3, 3) @ torch.tensor([1, 1 << 8, 1 << 16])
    words = (rotations.view(count, 4) @ torch.tensor([1, 1 << 8, 1 << 16, 1 << 24]))[:, None]
    codes = words >> torch.tensor([20, 10, 0])
    others, xyzw = (1 - 2 * (codes >> 9 & 1)) * (codes & 511) / 511 / math.sqrt(2), torch.empty(count, 4)
    is_largest = torch.arange(4) == words >> 30
    xyzw[is_largest], xyzw[~is_largest] = (1 - others.square().sum(1)).sqrt(), others.flatten()
    base, rest = (colours / 255 - 0.5) / 0.15, (harmonics - 128) / 128
    return Splats(
        (fixed - (fixed >> 23 << 24)) / 2**fractional_bits,
        scales.view(count, 3) / 16 - 10,
        xyzw.roll(1, 1),
        (alphas / 255).logit(1e-6),
        torch.cat([base.view(count, 1, 3), rest.view(count, widths[-1] // 3, 3)], 1),
    )
