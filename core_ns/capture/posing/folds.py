"""Finds the pairs that look alike but show different places, as two sides of a can with one label do.

Such a pair passes every test of two views. It shows only in a cycle: the turn that it claims is far from the sum of the
turns along the pairs that are surer than it.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from core_ns.capture.posing.graph import Pair

Matrix = NDArray[np.float64]

# A fold is off by a quarter turn or more. Smaller faults are left to rotation averaging.
TOLERANCE_DEGREES = 25
DRIFT = 0.15
"""The share of a path's turning by which its sum may be off, mostly through a focal length that is not yet exact."""
DEGREES_PER_HOP = 1


def consistent_pairs(rotations: Mapping[Pair, Matrix]) -> list[Pair]:
    """The pairs that agree with those before them. `rotations` go from a pair's first camera to its second."""
    edges: dict[int, dict[int, tuple[float, Matrix]]] = defaultdict(dict)
    kept = []
    for (first, second), rotation in rotations.items():
        if path := _shortest_path(edges, first, second):
            length, along = path
            if degrees_of(along.T @ rotation) > TOLERANCE_DEGREES + DRIFT * min(length, 360):
                continue
        cost = degrees_of(rotation) + DEGREES_PER_HOP
        edges[first][second], edges[second][first] = (cost, rotation), (cost, rotation.T)
        kept.append((first, second))
    return kept


def degrees_of(rotation: Matrix) -> float:
    return float(np.degrees(np.arccos(np.clip((np.trace(rotation) - 1) / 2, -1, 1))))


def _shortest_path(
    edges: dict[int, dict[int, tuple[float, Matrix]]], start: int, goal: int
) -> tuple[float, Matrix] | None:
    """Its length and its rotation, by Dijkstra's method. It ends within a few steps for most pairs."""
    reached: dict[int, Matrix] = {}
    queue = [(0.0, start, start)]
    while queue:
        length, view, before = heapq.heappop(queue)
        if view in reached:
            continue
        reached[view] = np.eye(3) if view == start else edges[before][view][1] @ reached[before]
        if view == goal:
            return length, reached[view]
        for other, (cost, _) in edges[view].items():
            if other not in reached:
                heapq.heappush(queue, (length + cost, other, view))
    return None
