"""Format 2 of the MPI export, read by docs/formats.md alone."""

import gzip
import json
import math
import zipfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import grid_sample

from core_ns.viewing.metrics import psnr


def read_stack(folder, stack):
    """[layers, channels, height, width]"""
    rows, columns = (math.ceil((stack[side] - 1) / 15) for side in ("height", "width"))
    bits = np.unpackbits(np.frombuffer(gzip.decompress((folder / stack["tiles"]).read_bytes()), np.uint8))
    sheets = torch.tensor(np.stack([np.atleast_3d(Image.open(folder / name)) for name in stack["images"]])) / 255
    tiles = sheets.unfold(1, 16, 16).unfold(2, 16, 16).unflatten(0, (-1, stack["sheets"])).flatten(1, 3)
    tiles = tiles.transpose(0, 1).flatten(1, 2)
    layers = torch.zeros(stack["layers"], tiles.shape[1], 15 * rows + 1, 15 * columns + 1)
    in_use = np.argwhere(bits[: len(layers) * rows * columns].reshape(-1, rows, columns))
    for tile, (layer, row, column) in zip(tiles, in_use, strict=False):
        layers[layer, :, 15 * row : 15 * row + 16, 15 * column : 15 * column + 16] = tile
    return layers[:, :, : stack["height"], : stack["width"]]


def sample(layer, shares, align_corners=False):
    return grid_sample(layer[None], 2 * shares[None] - 1, padding_mode="border", align_corners=align_corners)[0]


def render(folder):
    """[H, W, 3]: the view from the greatest position of the range."""
    description = json.loads((folder / "mpi.json").read_text())
    camera, view, planes = (description[key] for key in ("camera", "view", "planes"))
    alpha, colour, gloss = (read_stack(folder, description[key]) for key in ("alpha", "colour", "gloss"))
    position = torch.tensor(view["range"][1]) * torch.tensor([1, -1])
    pixels = torch.stack(torch.meshgrid(*map(torch.arange, view["size"]), indexing="xy"), -1) + 0.5
    tangents = (pixels - torch.tensor(view["centre"])) / view["focal"] - view["focus_disparity"] * position
    size, focal, centre = (
        torch.tensor([camera[x], camera[y]]) for x, y in (("width", "height"), ("fx", "fy"), ("cx", "cy"))
    )
    cone, table = (torch.tensor(description["basis"][key]) for key in ("cone", "table"))
    parallax = position * planes[0]["disparity"] * focal / size
    functions = sample(table.movedim(2, 0), ((parallax - cone[0]) / (cone[1] - cone[0]))[None, None], True)
    picture = torch.zeros(3, *pixels.shape[:2])
    for number, plane in reversed(list(enumerate(planes))):
        shares = ((tangents + position * plane["disparity"]) * focal + centre) / size
        coefficients = sample(gloss[plane["gloss"]], shares).unflatten(0, (-1, 3)) - 128 / 255
        own = sample(colour[plane["colour"]], shares) + (coefficients * functions[:, None]).sum(0)
        opacity = sample(alpha[number], shares)[:1] if plane["disparity"] else torch.ones(1)
        picture = picture.lerp(own, opacity * (opacity >= description["cutoffs"]["alpha"]))
    return picture.movedim(0, 2).clamp(0, 1)


def test_a_stored_export_gives_its_checkpoints_picture(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("planes_2.zip")) as archive:
        archive.extractall(tmp_path)
    assert psnr(render(tmp_path), torch.tensor(np.array(Image.open(tmp_path / "checkpoint.png"))) / 255) > 36
