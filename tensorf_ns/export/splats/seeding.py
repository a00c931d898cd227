"""The first splats: discs where the field's rays end, and more of them at the pictures' edges."""

from __future__ import annotations

import math

import torch
from nerfstudio.cameras.rays import RayBundle
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize

from core_ns.export.splats.cloud import Splats
from core_ns.export.splats.harmonics import CONSTANT
from core_ns.export.splats.optimizer import Target
from core_ns.runs.scene import Scene
from core_ns.viewing.lazy import render_in_chunks
from tensorf_ns.export.splats.targets import rays_of

_EDGE_PIXELS = 100_000
"""Edges are looked for among about so many pixels of a picture."""
_FLOOR = 0.5
"""A pixel without any edge is as likely to be seeded as this part of the mean edge makes it."""
_NEIGHBOURS = 3
_SIZE, _FLATNESS, _OPACITY = 0.5, 0.3, 0.7
"""A disc's radius over the distance to its neighbours, its thickness over its radius, and its opacity."""
_PIXEL_RADII = 0.3, 12.0
"""The least and greatest radius in the pixels of the picture that seeded it."""


def seed_splats(scene: Scene, targets: list[Target], count: int, degree: int) -> Splats:
    """At most `count` splats on the scene's device. There are none where no picture shows anything."""
    generator = torch.Generator().manual_seed(0)
    sizes = [target.camera.width * target.camera.height for target in targets]
    pictures = [
        each.thinned(math.ceil(math.sqrt(size / _EDGE_PIXELS)), 0, 0) for each, size in zip(targets, sizes, strict=True)
    ]
    chances = [_chances(picture) for picture in pictures]
    shares = torch.tensor(
        [0.0] + [float(chance.sum()) * each.camera.stride**2 for chance, each in zip(chances, pictures, strict=True)]
    )
    counts = (count * shares.double().cumsum(0) / shares.double().sum().clamp(min=1e-9)).round().long().diff().tolist()
    found = [
        _seed_picture(scene, picture, torch.multinomial(chance.flatten(), wanted, True, generator=generator), generator)
        for picture, chance, wanted in zip(pictures, chances, counts, strict=True)
        if wanted
    ]
    means, normals, colours, pixel_sizes = torch.cat([torch.zeros(0, 10), *found]).split([3, 3, 3, 1], 1)
    gaps = KDTree(means.numpy()).query(means.numpy(), _NEIGHBOURS + 1, workers=torch.get_num_threads())[0][:, 1:]
    radii = _SIZE * torch.from_numpy(gaps).float().mean(1, keepdim=True)
    radii = radii.clamp(*(pixels * pixel_sizes for pixels in _PIXEL_RADII))
    # The shortest turn from z to the normal, or to its opposite, which gives the same disc.
    x, y, z = torch.where(normals[:, 2:] < 0, -normals, normals).unbind(1)
    harmonics = torch.zeros(len(means), (degree + 1) ** 2, 3)
    harmonics[:, 0] = (colours.clamp(0, 1) - 0.5) / CONSTANT
    return Splats(
        means,
        (radii * torch.tensor([1, 1, _FLATNESS])).log(),
        normalize(torch.stack([1 + z, -y, x, torch.zeros_like(z)], 1), dim=1),
        torch.full((len(means),), _OPACITY).logit(),
        harmonics,
    ).to(scene.device)


def _chances(picture: Target) -> Tensor:
    """How likely each pixel [H, W] is to get a seed, unnormalised."""
    pixels = picture.pixels / 255
    presence = pixels[..., 3] * pixels[..., 4]
    grey = pixels[..., :3] @ torch.full((3,), 1 / 3)
    edges = grey.diff(dim=0, append=grey[-1:]).abs() + grey.diff(dim=1, append=grey[:, -1:]).abs()
    edges = edges.sqrt()
    return presence * (edges + _FLOOR * (presence * edges).sum() / presence.sum().clamp(min=1) + 1e-3)


def _seed_picture(scene: Scene, picture: Target, places: Tensor, generator: torch.Generator) -> Tensor:
    """[M, 10]: point, normal, colour and the size of a pixel, for those of the flat `places` that show the field."""
    camera, places = picture.camera, places.sort().values
    pixels = torch.stack([torch.zeros_like(places), places // camera.width, places % camera.width], 1)
    rays = rays_of(scene, camera.as_table(), pixels)
    jitter = (torch.rand(len(places), 2, generator=generator) - 0.5) / camera.fx @ camera.pose[:, :2].T
    rays.directions = normalize(rays.directions + jitter.to(scene.device), dim=1)
    outputs = render_in_chunks(scene.model, rays, "accumulation", "depth", "normals")
    is_hit = outputs["accumulation"][:, 0] > 0.5
    depths, normals = outputs["depth"], normalize(2 * outputs["normals"] - 1, dim=1)
    # The model's depth has one limit for all rays of a camera, and a sky at that distance would shift as one moves.
    if (is_far := is_hit & (depths[:, 0] == depths.max())).sum() > 1:
        depths[is_far] += _farther(scene, rays[is_far], depths[is_far])
        normals[is_far] = rays.directions[is_far]
    colours = (picture.pixels.flatten(0, 1)[places, :3] / 255 / torch.tensor(picture.gains)).to(scene.device)
    seeds = [rays.origins + depths * rays.directions, normals, colours, depths / (camera.fx * camera.stride)]
    return torch.cat(seeds, 1)[is_hit].cpu()


def _farther(scene: Scene, rays: RayBundle, depths: Tensor) -> Tensor:
    """How far [R, 1] the rays go on past `depths`."""
    rays.origins = rays.origins + depths * rays.directions
    return render_in_chunks(scene.model, rays, "depth")["depth"]
