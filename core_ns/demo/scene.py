"""The demo scene: an orrery on a tiled dial, with thin rods, texture and highlights. z is up."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from core_ns.demo import textures
from core_ns.demo.shapes import Array, Block, Cylinder, Ground, Shape, Sphere, column, dot
from core_ns.demo.textures import CORAL, CREAM, GOLD, LEAF, NAVY, TEAL, Texture

DemoKind = Literal["orbit", "forward", "unbounded"]

FLOOR = -0.72
TABLE = -0.58
TO_SUN = column(np.array([0.45, -0.5, 0.74]) / np.linalg.norm([0.45, -0.5, 0.74]))


@dataclass(frozen=True)
class Part:
    """A solid and its look."""

    shape: Shape
    texture: Texture
    gloss: float = 0.0


class DemoScene:
    """The scene of one kind of demo capture, in that capture's own frame and units."""

    def __init__(self, kind: DemoKind = "orbit") -> None:
        self.has_sky = kind != "orbit"
        self.parts = _orrery() + {"orbit": [], "forward": _courtyard(), "unbounded": _park()}[kind]

    def signed_distance(self, points: ArrayLike) -> Array:
        """[..., 3] to [...]: the exact distance to the surface outside the solids, and negative inside."""
        flat = np.reshape(points, (-1, 3)).T
        distances = np.full(flat.shape[1], np.inf)
        for part in self.parts:
            distances = np.minimum(distances, part.shape.signed_distance(flat))
        return distances.reshape(np.shape(points)[:-1])

    def ray_distance(self, origins: ArrayLike, directions: ArrayLike) -> Array:
        """[..., 3] to [...]: how far unit `directions` run to the first surface, or infinity."""
        starts, headings = np.broadcast_arrays(origins, directions)
        return self.trace(starts.reshape(-1, 3).T, headings.reshape(-1, 3).T)[0].reshape(starts.shape[:-1])

    def trace(self, origins: Array, directions: Array) -> tuple[Array, NDArray[np.int8]]:
        """For rays [3, N], the distance to the first hit and the index of its part, or infinity and -1."""
        nearest = np.full(directions.shape[1], np.inf, dtype=directions.dtype)
        indices = np.full(directions.shape[1], -1, dtype=np.int8)
        # One product tests every ray against every bounding sphere: |(c - o) x d|^2 as a polynomial in c.
        along = dot(origins, directions)
        closest = origins - along * directions
        centers = np.concatenate([part.shape.center for part in self.parts], axis=1).T
        misses = dot(closest, closest) - 2 * centers @ closest - (centers @ directions) ** 2
        for index, part in enumerate(self.parts):
            limit = part.shape.bounding_radius**2 - float(centers[index] @ centers[index]) + 1e-4
            rays = np.flatnonzero(misses[index] < limit)
            distances = part.shape.intersect(origins.take(rays, axis=1), directions.take(rays, axis=1))
            closer = distances < nearest[rays]
            nearest[rays[closer]], indices[rays[closer]] = distances[closer], index
        return nearest, indices

    def shade(self, origins: Array, directions: Array) -> Array:
        """For rays [3, N], colours [4, N] premultiplied by their alpha."""
        distances, indices = self.trace(origins, directions)
        colors = np.zeros((4, len(indices)), dtype=np.float32)
        if self.has_sky:
            colors[:3], colors[3] = textures.sky(directions), 1
        # Sorted by part, so that each part's hits are one slice.
        hits = np.argsort(indices, kind="stable")[np.count_nonzero(indices < 0) :]
        views = directions.take(hits, axis=1)
        points = origins.take(hits, axis=1) + distances[hits] * views
        normals, albedo, gloss = np.empty_like(points), np.empty_like(points), np.empty_like(points[0])
        limits = np.searchsorted(indices[hits], np.arange(len(self.parts) + 1))
        for part, (start, end) in zip(self.parts, pairwise(limits), strict=True):
            own = points[:, start:end]
            normals[:, start:end] = part.shape.normals(own)
            albedo[:, start:end] = part.texture(part.shape.own_points(own))
            gloss[start:end] = part.gloss

        is_lit = self.trace(points + 2e-3 * normals, np.repeat(TO_SUN, len(hits), axis=1))[1] < 0
        light = 0.56 + 0.12 * normals[2] + 0.45 * is_lit * np.maximum(dot(normals, TO_SUN), 0)
        mirrored = views - 2 * dot(views, normals) * normals
        highlight = is_lit * gloss * np.exp(30 * (dot(mirrored, TO_SUN) - 1))
        colors[:3, hits], colors[3, hits] = np.clip(albedo * light + highlight, 0, 1), 1
        return colors


def _orrery() -> list[Part]:
    brass = textures.plain(GOLD)
    heart, tilt = np.array([0, 0, 0.3]), np.array([0.3, 0.15, 1])
    planet = Sphere(heart, 0.43, tilt)
    parts = [
        Part(Cylinder((0, 0, FLOOR), (0, 0, TABLE), 1.15), textures.dial, 0.12),
        Part(Cylinder((0, 0, TABLE), (0, 0, TABLE + 0.07), 0.22), brass, 0.6),
        Part(Cylinder((0, 0, TABLE), heart, 0.04), brass, 0.6),
        Part(planet, textures.globe, 0.6),
        Part(Cylinder(heart - 0.55 * tilt, heart + 0.62 * tilt, 0.016), brass, 0.6),
        Part(Sphere(heart + 0.62 * tilt, 0.05), textures.plain(CORAL), 0.7),
        Part(Block((-0.52, -0.52, TABLE + 0.18), (0.18, 0.18, 0.18), 0.4), textures.checks(CREAM, CORAL, 0.09), 0.1),
        Part(Sphere((0.55, -0.48, TABLE + 0.22), 0.22), textures.plain(CORAL), 0.9),
        Part(Cylinder((0.2, 0.72, TABLE), (0.2, 0.72, TABLE + 0.5), 0.15), textures.stripes(NAVY, CREAM, 0.07), 0.3),
        Part(Sphere((0.2, 0.72, TABLE + 0.6), 0.11), brass, 0.9),
    ]
    angles = np.linspace(0, 2 * np.pi, 19)
    ring = heart + 0.66 * np.column_stack([np.cos(angles), np.sin(angles)]) @ planet.to_own[:2]
    # Each piece overlaps the next, which closes the joints.
    parts += [Part(Cylinder(a - 0.02 * (b - a), b + 0.02 * (b - a), 0.02), brass, 0.6) for a, b in pairwise(ring)]
    parts += [Part(Cylinder(ring[i], ring[i + 9], 0.012), brass, 0.6) for i in (0, 3, 6)]
    moons = ((0.88, 0.2, 0.2, 0.12, LEAF), (-0.75, 0.45, 0.45, 0.14, GOLD), (0.0, -0.9, -0.1, 0.09, NAVY))
    for x, y, z, radius, color in moons:
        parts.append(Part(Cylinder((x, y, TABLE), (x, y, z), 0.016), textures.plain(NAVY), 0.4))
        parts.append(Part(Sphere((x, y, z), radius, (x, y, 1)), textures.stripes(color, CREAM, radius / 2.5), 0.7))
    return parts


def _topiary(x: float, y: float, size: float) -> list[Part]:
    crown = (x, y, FLOOR + 2.2 * size)
    return [
        Part(Cylinder((x, y, FLOOR), crown, 0.15 * size), textures.plain(textures.CLAY)),
        Part(Sphere(crown, size), textures.checks(LEAF, TEAL, size / 2)),
    ]


def _courtyard() -> list[Part]:
    wall = Part(Block((0, 3.1, 4), (12, 0.1, 5)), textures.bricks)
    return [Part(Ground(FLOOR), textures.paving), wall, *_topiary(-2, 1.8, 0.5), *_topiary(2.1, 2.1, 0.6)]


def _park() -> list[Part]:
    parts = [Part(Ground(FLOOR), textures.paving)]
    for number in range(7):
        angle, distance = 0.9 * number, 8 + 2 * (number % 3)
        parts += _topiary(distance * np.cos(angle), distance * np.sin(angle), 0.7 + 0.15 * (number % 4))
    return parts
