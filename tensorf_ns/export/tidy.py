"""Drops the floaters and inner shells of a mesh, and simplifies it. Vertices are [V, 3] and faces [F, 3]."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from core_ns.errors import UserError, nothing_to_export
from core_ns.system.console import say
from tensorf_ns.export.visibility import Visibility

_LARGEST_PATCH, _FEWEST_PATCHES = 4, 48
"""One vertex is tested for all that lie in a patch and face into the same octant. A patch is up to so many cubes wide,
and the mesh at least so many patches long. A rim a little wider than a patch stays around what is seen."""
_LARGEST_HOLE = 0.002
"""As a share of the seen vertices. An unseen patch up to this size is a pit or a crease, and stays."""
_SMALLEST_PIECE = 0.0005
"""As a share of all vertices. A loose piece below it is a floater."""
_SMOOTHING_STEPS, _RIPPLE = 4, 0.08
"""Neighbours whose cosine is within about so much of 1 are averaged: 23 degrees."""


def face_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """Vectors [F, 3] that are twice as long as their face's area."""
    a, b, c = (vertices.index_select(0, corners) for corners in faces.T)
    return torch.cross(b - a, c - a, dim=1)


def vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """Unit vectors [V, 3]: the mean normal of each vertex's faces, weighted by area."""
    areas, normals = face_normals(vertices, faces), torch.zeros_like(vertices)
    for corners in faces.T:
        normals.scatter_add_(0, corners[:, None].expand_as(areas), areas)
    normals[~normals.any(1), 2] = 1  # file formats want a unit vector even where the faces have no area
    return torch.nn.functional.normalize(normals, dim=1, eps=1e-30)


def smooth_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """`vertex_normals` without the field's ripples, which would show under a light. Sharp edges stay."""
    normals, starts, ends = vertex_normals(vertices, faces), faces.flatten(), faces.roll(1, 1).flatten()
    for _ in range(_SMOOTHING_STEPS):
        weights = (((normals[starts] * normals[ends]).sum(1, keepdim=True) - 1) / _RIPPLE).exp()
        normals = torch.nn.functional.normalize(normals.index_add(0, starts, weights * normals[ends]), dim=1)
    return normals


def seen_part(
    vertices: Tensor, faces: Tensor, visibility: Visibility, cube: float, lift: float
) -> tuple[Tensor, Tensor]:
    """The vertices and faces that a camera sees from `lift` above them, with a rim and without floaters."""
    normals = vertex_normals(vertices, faces)
    offsets = (vertices - vertices.amin(0)) / cube
    patch = min(max(round(float(offsets.max()) / _FEWEST_PATCHES), 1), _LARGEST_PATCH)
    cells = (offsets / patch).long() * 2 + (normals > 0)
    keys = (cells[:, 0] << 40) + (cells[:, 1] << 20) + cells[:, 2]
    _, tested, patches = np.unique(keys.numpy(), return_index=True, return_inverse=True)
    device = visibility.hits.device
    is_seen = visibility.see(vertices[tested].to(device), normals[tested].to(device), lift).cpu()[patches]

    is_kept = is_seen.clone()
    for _ in range(patch + 1):
        corners = is_kept.index_select(0, faces.flatten()).view(-1, 3)
        is_kept[faces[(corners[:, 0] ^ corners[:, 1]) | (corners[:, 1] ^ corners[:, 2])]] = True
    is_kept |= _piece_sizes(faces, ~is_kept) <= _LARGEST_HOLE * is_seen.sum()
    is_kept &= _piece_sizes(faces, is_kept, counted=is_seen) > _SMALLEST_PIECE * is_seen.sum()
    faces = faces[is_kept[faces].all(1)]
    if not len(faces):
        raise nothing_to_export(is_cropped=False)
    return used_part(vertices, faces)


def used_part(vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    """The same faces, with only the vertices that they use."""
    is_used = torch.zeros(len(vertices), dtype=torch.bool).index_fill_(0, faces.flatten(), True)
    return vertices[is_used], (is_used.cumsum(0) - 1)[faces]


def _piece_sizes(faces: Tensor, is_member: Tensor, counted: Tensor | None = None) -> Tensor:
    """For each vertex, how many `counted` ones (or any) it is joined to through members."""
    starts, ends = faces.flatten(), faces.roll(1, 1).flatten()
    # Each inner edge is listed once in each direction.
    is_link = is_member[starts] & is_member[ends] & (starts < ends)
    links = starts[is_link].numpy(), ends[is_link].numpy()
    graph = coo_array((np.ones(len(links[0]), bool), links), (len(is_member),) * 2)
    labels = torch.from_numpy(connected_components(graph, directed=False)[1]).long()
    return labels.bincount(None if counted is None else counted.double())[labels]


def simplified(vertices: Tensor, faces: Tensor, max_faces: int) -> tuple[Tensor, Tensor]:
    """The vertices and at most `max_faces` faces of a mesh of much the same shape."""
    from fast_simplification import simplify

    if len(faces) <= max_faces:
        return vertices, faces
    say(f"Simplifying {len(faces):,} faces")
    # The library's thresholds are absolute, and let it collapse at once whatever is small. They suit edges of about 1.
    unit = float((vertices[faces[:, 0]] - vertices[faces[:, 1]]).norm(dim=1).mean())
    points, triangles = vertices.numpy() / unit, faces.numpy()
    while (before := len(triangles)) > max_faces:
        points, triangles = simplify(points, triangles, target_count=max_faces)
        if not 0 < len(triangles) < before:
            raise UserError(f"This mesh needs at least {before:,} faces. Allow more, or lower the resolution.")
    return torch.from_numpy(unit * points).float(), torch.from_numpy(triangles).long()
