"""Mends the edges at which simplifying has pinched a closed surface. Vertices are [V, 3] and faces [F, 3].

Corner c of the flattened faces also names the half-edge from it to its face's next corner.
"""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from tensorf_ns.export.tidy import used_part

_PARTING = 0.02
"""Each copy of a split vertex moves by this share toward its own faces, so that no reader welds them again."""
_MOST_ROUNDS = 200


def manifold(vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    """The same surface with exactly two faces at each edge. Every half-edge must have an opposite one."""
    corners, generator = faces.numpy().ravel(), np.random.default_rng(0)
    following = np.arange(len(corners)).reshape(-1, 3)[:, [1, 2, 0]].ravel()
    sources = np.arange(len(vertices))
    for _ in range(_MOST_ROUNDS):
        # Where more than two faces meet, any pairing will do that gives one end of the edge two separate fans.
        starts, ends, ties = corners, corners[following], generator.random(len(corners))
        forward, backward = np.lexsort((ties, ends, starts)), np.lexsort((ties, starts, ends))
        links = coo_array((np.ones(len(ties), bool), (forward, following[backward])), (len(ties),) * 2)
        count, fans = connected_components(links, directed=False)
        split = np.empty(count, np.int64)
        split[fans] = sources[corners]
        corners, sources = fans.astype(np.int64), split
        if len(np.unique(corners << 32 | corners[following])) == len(corners):
            break
    triangles = torch.from_numpy(corners).view(-1, 3)
    points, degrees = vertices[sources], triangles.flatten().bincount()
    centres = points[triangles].mean(1).repeat_interleave(3, 0)
    means = torch.zeros_like(points).index_add_(0, triangles.flatten(), centres) / degrees[:, None]
    is_split = torch.from_numpy(np.bincount(sources)[sources] > 1)
    points[is_split] = points.lerp(means, _PARTING)[is_split]
    # Two faces back to back enclose nothing.
    return used_part(points, triangles[(degrees[triangles] > 2).any(1)])
