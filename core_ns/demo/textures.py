"""Colours as functions of a point [3, N] in a shape's own frame."""

from collections.abc import Callable

import numpy as np

from core_ns.demo.shapes import Array, column

Texture = Callable[[Array], Array]

CREAM = column((0.95, 0.90, 0.78))
TEAL = column((0.08, 0.47, 0.52))
NAVY = column((0.11, 0.19, 0.36))
CORAL = column((0.92, 0.30, 0.22))
GOLD = column((0.95, 0.68, 0.18))
OCEAN = column((0.12, 0.42, 0.82))
LEAF = column((0.36, 0.68, 0.30))
CLAY = column((0.74, 0.46, 0.34))
STONE = column((0.70, 0.68, 0.62))
SKY = column((0.35, 0.58, 0.92))
HAZE = column((0.84, 0.89, 0.95))


def mix(first: Array, second: Array, amount: Array) -> Array:
    """`first` where `amount` is 0 or less, `second` where it is 1 or more."""
    return first + (second - first) * np.clip(amount, 0, 1)


def _ripple(points: Array, frequency: float) -> Array:
    """Smooth and irregular, within about [-1, 1]."""
    x, y, z = points * frequency
    return (np.sin(x + 1.7 * np.sin(1.3 * y + z)) + np.sin(1.1 * y + 1.9 * np.sin(1.2 * z - 0.7 * x) + 1)) / 2


def plain(color: Array) -> Texture:
    """One colour."""
    return lambda points: color


def stripes(first: Array, second: Array, width: float) -> Texture:
    """Bands along z."""
    return lambda points: mix(first, second, 0.5 + 3 * np.sin(np.pi * points[2] / width))


def checks(first: Array, second: Array, size: float) -> Texture:
    """Alternating cubes."""
    return lambda points: mix(first, second, 0.5 + 12 * np.cos(np.pi * points / size).prod(axis=0))


def globe(points: Array) -> Array:
    """Seas, coasts and continents."""
    height = _ripple(points, 6) + 0.3 * _ripple(points, 19)
    return mix(mix(OCEAN, CREAM, 14 * (height - 0.05)), LEAF, 8 * (height - 0.2))


def dial(points: Array) -> Array:
    """Rings of tiles inside a dark rim."""
    radius, angle = np.sqrt(points[0] ** 2 + points[1] ** 2), np.arctan2(points[1], points[0])
    tiles = mix(CREAM, TEAL, 0.5 + 10 * radius * np.sin(10 * angle) * np.sin(np.pi * radius / 0.25))
    return mix(mix(tiles, GOLD, 80 * (radius - 0.99)), NAVY, 80 * (radius - 1.04))


def paving(points: Array) -> Array:
    """Mottled slabs that give way to grass, then to haze, before they can alias."""
    distance = np.sqrt(points[0] ** 2 + points[1] ** 2)
    slabs = mix(0.6 * STONE, STONE, 9 * np.abs(np.sin(np.pi * points[:2] / 0.8)).min(axis=0))
    mottle = 1 + 0.1 * _ripple(points, 4) / (1 + (distance / 8) ** 2)
    return mix(mottle * mix(slabs, 0.85 * LEAF, 4 * (distance - 3.2)), HAZE, 1 - 12 / np.maximum(distance, 12))


def bricks(points: Array) -> Array:
    """Courses of uneven bricks, facing y."""
    course = points[2] / 0.3
    along = points[0] / 0.7 + np.floor(course) / 2
    shade = 1 + 0.15 * np.sin(12.9 * np.floor(along) + 7.3 * np.floor(course)) + 0.06 * _ripple(points, 7)
    to_joint = np.minimum(0.3 * np.abs(np.sin(np.pi * course)), 0.7 * np.abs(np.sin(np.pi * along)))
    return mix(CREAM, shade * CLAY, 25 * to_joint - 0.6)


def sky(directions: Array) -> Array:
    """Haze at the horizon, and clouds above it."""
    clouds = 1.5 * _ripple(directions * column((1, 1, 3)), 4) - 0.4
    return mix(HAZE, mix(SKY, column((1, 1, 1)), clouds), 4 * directions[2])
