"""Solids with an exact ray intersection and an exact signed distance. Arrays are [3, N]; directions have length 1."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.floating]
Span = tuple[Array, Array]
"""Where rays enter and leave. A miss leaves before it enters, or is NaN."""


def dot(a: Array, b: Array) -> Array:
    """[3, N] and [3, N] to [N]"""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def column(vector: ArrayLike) -> Array:
    """A constant that broadcasts against [3, N]."""
    return np.asarray(vector, dtype=np.float32)[:, None]


class Shape(ABC):
    """A convex solid, described in its own frame: centred, with `axis` as z and turned by `turn` radians about it."""

    def __init__(self, center: ArrayLike, bounding_radius: float, axis: ArrayLike = (0, 0, 1), turn: float = 0) -> None:
        self.center = column(center)
        self.bounding_radius = bounding_radius
        z = np.asarray(axis) / np.linalg.norm(axis)
        x = np.cross(np.eye(3)[np.abs(z).argmin()], z)
        x = (np.cos(turn) * x + np.sin(turn) * np.cross(z, x)) / np.linalg.norm(x)
        self.to_own = np.array([x, np.cross(z, x), z], dtype=np.float32)

    def own_points(self, points: Array) -> Array:
        """World points in the shape's frame."""
        return self.to_own @ (points - self.center)

    def intersect(self, origins: Array, directions: Array) -> Array:
        """The distance at which each ray enters, or infinity."""
        with np.errstate(divide="ignore", invalid="ignore"):
            enter, leave = self._span(self.own_points(origins), self.to_own @ directions)
            return np.where((enter > 0) & (enter < leave), enter, np.inf)

    def signed_distance(self, points: Array) -> Array:
        """Negative inside."""
        excess = self._excess(self.own_points(points))
        return np.linalg.norm(np.maximum(excess, 0), axis=0) + np.minimum(excess.max(axis=0), 0)

    def normals(self, points: Array) -> Array:
        """Outward unit normals at points on the surface."""
        normals = self.to_own.T @ self._outward(self.own_points(points))
        return normals / np.sqrt(dot(normals, normals))

    @abstractmethod
    def _span(self, origins: Array, directions: Array) -> Span: ...

    @abstractmethod
    def _excess(self, points: Array) -> Array:
        """[K, N]: how far the points lie beyond each of the shape's K perpendicular limits."""

    @abstractmethod
    def _outward(self, points: Array) -> Array: ...


def _round_span(origins: Array, directions: Array, radius: float) -> Span:
    """Through a ball, or through a disc when given two coordinates."""
    speed = (directions * directions).sum(axis=0)
    middle = -(origins * directions).sum(axis=0) / speed
    half = np.sqrt((radius**2 - ((origins + middle * directions) ** 2).sum(axis=0)) / speed)
    return middle - half, middle + half


def _slab_span(origins: Array, directions: Array, half_size: Array | float) -> Span:
    first, second = (-half_size - origins) / directions, (half_size - origins) / directions
    return np.minimum(first, second), np.maximum(first, second)


def _nonzero(directions: Array) -> Array:
    return np.where(directions == 0, np.float32(1e-12), directions)


class Sphere(Shape):
    """A ball. Its axis only turns its texture."""

    def __init__(self, center: ArrayLike, radius: float, axis: ArrayLike = (0, 0, 1)) -> None:
        super().__init__(center, radius, axis)
        self.radius = radius

    def _span(self, origins: Array, directions: Array) -> Span:
        return _round_span(origins, directions, self.radius)

    def _excess(self, points: Array) -> Array:
        return np.linalg.norm(points, axis=0, keepdims=True) - self.radius

    def _outward(self, points: Array) -> Array:
        return points


class Cylinder(Shape):
    """A rod or disc with flat ends."""

    def __init__(self, start: ArrayLike, end: ArrayLike, radius: float) -> None:
        axis = np.subtract(end, start)
        self.radius, self.half_length = radius, float(np.linalg.norm(axis)) / 2
        super().__init__(np.add(start, end) / 2, float(np.hypot(radius, self.half_length)), axis)

    def _span(self, origins: Array, directions: Array) -> Span:
        directions = _nonzero(directions)
        side = _round_span(origins[:2], directions[:2], self.radius)
        ends = _slab_span(origins[2], directions[2], self.half_length)
        return np.maximum(side[0], ends[0]), np.minimum(side[1], ends[1])

    def _excess(self, points: Array) -> Array:
        return np.stack([np.sqrt(points[0] ** 2 + points[1] ** 2) - self.radius, np.abs(points[2]) - self.half_length])

    def _outward(self, points: Array) -> Array:
        side, ends = self._excess(points)
        return points * np.stack([side > ends, side > ends, side <= ends])


class Block(Shape):
    """An upright box."""

    def __init__(self, center: ArrayLike, half_size: ArrayLike, turn: float = 0) -> None:
        # An upright shape's own x starts along the world's -y.
        super().__init__(center, float(np.linalg.norm(half_size)), turn=turn + np.pi / 2)
        self.half_size = column(half_size)

    def _span(self, origins: Array, directions: Array) -> Span:
        enter, leave = _slab_span(origins, _nonzero(directions), self.half_size)
        return enter.max(axis=0), leave.min(axis=0)

    def _excess(self, points: Array) -> Array:
        return np.abs(points) - self.half_size

    def _outward(self, points: Array) -> Array:
        excess = self._excess(points)
        return np.sign(points) * (excess == excess.max(axis=0))


class Ground(Shape):
    """All that lies below a height."""

    def __init__(self, height: float) -> None:
        super().__init__((0, 0, height), np.inf)

    def _span(self, origins: Array, directions: Array) -> Span:
        return -origins[2] / directions[2], np.full_like(directions[2], np.inf)

    def _excess(self, points: Array) -> Array:
        return points[2:]

    def _outward(self, points: Array) -> Array:
        return np.broadcast_to(column((0, 0, 1)), points.shape)
