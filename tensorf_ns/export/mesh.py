"""From a scene to a coloured mesh, in the model's frame. Nothing here writes a file."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from core_ns.errors import UserError
from core_ns.export.atlas import rasterise, unwrap
from core_ns.export.mesh import Mesh
from core_ns.export.texturing import Seen, as_bytes, bake_texture, surface_colours
from core_ns.runs.scene import Scene
from core_ns.system.console import say
from core_ns.system.memory import require_memory
from tensorf_ns.export.cropping import is_object
from tensorf_ns.export.sky import Sky
from tensorf_ns.export.solid import close, on_floor
from tensorf_ns.export.surface import Fineness, Grid, density_grid, isosurface
from tensorf_ns.export.tidy import face_normals, seen_part, simplified, smooth_normals, used_part, vertex_normals
from tensorf_ns.export.topology import manifold
from tensorf_ns.export.visibility import Visibility
from tensorf_ns.model import TensoRFModel

RESOLUTIONS = 8, 2048
TEXTURE_SIZES = 64, 8192
_FEWEST_FACES, _MOST_TEXTURED_FACES = 4, 500_000
_DENSE, _LIGHT = Fineness(512, per_voxel=3), Fineness(384, per_voxel=2)
LIGHT_FACES, _FEWEST_LIGHT_FACES, _LIGHT_SHARE = 60_000, 10_000, 0.1
"""By default a light mesh keeps this share of its faces, within these bounds."""
_LIGHT_VERTICES = 56_000
"""With their faces they take 2 MB of a GLB."""
USUAL_TEXTURE_SIZE, _SMALLEST_USUAL_SIZE = 2048, 256
_TEXELS_PER_VOXEL = 3
_BARELY_SEEN, _UNSEEN_SCALE = 0.1, 0.15
"""What no camera saw has a smooth colour, and gets this share of the texels to a unit of length."""
_BYTES_PER_TEXEL = 80
_REACH = 2.0
"""How far the field's surface may be from the mesh's: in cubes, or in the field's voxels if those are larger."""


@torch.no_grad()
def dense_mesh(scene: Scene, resolution: int | None = None, max_faces: int | None = None) -> Mesh:
    """The surface that the training cameras see, with vertex colours.

    Args:
        scene: Of a TensoRF method.
        resolution: Cubes along the longest side. By default 512, or fewer where the field is too coarse for that.
        max_faces: Simplifies the mesh to at most so many triangles.
    """
    _check(scene, resolution, max_faces)
    visibility = Visibility(scene)
    grid, vertices, faces = _seen_surface(scene, visibility, Fineness(resolution) if resolution else _DENSE)
    vertices, faces = simplified(vertices, faces, max_faces or len(faces))
    normals = vertex_normals(vertices, faces)
    colours = surface_colours(scene, vertices.to(scene.device), normals.to(scene.device), _reach(grid, visibility))
    return Mesh(vertices.numpy(), faces.numpy(), normals.numpy(), as_bytes(colours))


@torch.no_grad()
def light_mesh(
    scene: Scene, resolution: int | None = None, max_faces: int | None = None, texture_size: int | None = None
) -> Mesh:
    """A simplified surface with a texture. That of an object is closed, and flat where it stands.

    Args:
        scene: Of a TensoRF method.
        resolution: Cubes along the longest side before it is simplified. By default 384, or fewer for a coarse field.
        max_faces: The most triangles. By default up to 60,000.
        texture_size: Texels along each side. By default 2048, or fewer for a coarse field.
    """
    _check(scene, resolution, max_faces)
    _check_texture(max_faces, texture_size)
    visibility, fineness = Visibility(scene), Fineness(resolution) if resolution else _LIGHT
    seen = None
    if is_object(scene):
        grid, seen = _closed_grid(visibility, fineness)
        surface = isosurface(grid, scene.model.field.part is not None)
    else:
        grid, vertices, faces = _seen_surface(scene, visibility, fineness)
        surface = vertices, faces
    count = max_faces or _usual_face_count(len(surface[1]))
    while True:
        surface = simplified(*surface, count)
        vertices, faces, scales = (*surface, None) if seen is None else _finish_closed(grid, *surface, seen)
        area = float(face_normals(vertices, faces).norm(dim=1).sum()) / 2
        side = texture_size or _usual_texture_size(area / visibility.voxel**2)
        say(f"Laying {len(faces):,} faces out in a texture of {side} x {side}")
        coordinates, normals = unwrap(vertices, faces, side, scales), smooth_normals(vertices, faces)
        mesh = Mesh(vertices.numpy(), faces.numpy(), normals.numpy(), coordinates=coordinates.numpy())
        # A rough surface has many seams, and each takes vertices of its own.
        if (excess := len(mesh.split_at_seams()[0].vertices) / _LIGHT_VERTICES) <= 1 or max_faces:
            break
        count = int(0.95 * count / excess)
    atlas = rasterise(vertices, faces, normals, coordinates, side).to(scene.device)
    return replace(mesh, texture=bake_texture(scene, atlas, _reach(grid, visibility), seen))


def _check(scene: Scene, resolution: int | None, max_faces: int | None) -> None:
    if not isinstance(scene.model, TensoRFModel):
        raise UserError("This run has no TensoRF field. ns-export poisson serves other methods.")
    if resolution is not None and not RESOLUTIONS[0] <= resolution <= RESOLUTIONS[1]:
        raise UserError(f"The resolution must lie between {RESOLUTIONS[0]} and {RESOLUTIONS[1]}, not {resolution}.")
    if max_faces is not None and max_faces < _FEWEST_FACES:
        raise UserError(f"A mesh needs at least {_FEWEST_FACES} faces, not {max_faces}.")


def _check_texture(max_faces: int | None, side: int | None) -> None:
    if (max_faces or 0) > _MOST_TEXTURED_FACES:
        raise UserError(
            f"A textured mesh has at most {_MOST_TEXTURED_FACES:,} faces, not {max_faces:,}. A dense one has no limit."
        )
    if side is None:
        return
    if not TEXTURE_SIZES[0] <= side <= TEXTURE_SIZES[1]:
        raise UserError(f"The texture's size must lie between {TEXTURE_SIZES[0]} and {TEXTURE_SIZES[1]}, not {side}.")
    require_memory(_BYTES_PER_TEXEL * side**2, f"A texture of {side} x {side}", "Lower --texture-size.")


def _usual_face_count(dense_faces: int) -> int:
    return min(max(round(_LIGHT_SHARE * dense_faces), _FEWEST_LIGHT_FACES), LIGHT_FACES)


def _usual_texture_size(square_voxels: float) -> int:
    side = 2 ** math.ceil(math.log2(max(_TEXELS_PER_VOXEL * math.sqrt(square_voxels), _SMALLEST_USUAL_SIZE)))
    return min(side, USUAL_TEXTURE_SIZE)


def _reach(grid: Grid, visibility: Visibility) -> float:
    return _REACH * max(grid.cube, visibility.voxel)


def _seen_surface(scene: Scene, visibility: Visibility, fineness: Fineness) -> tuple[Grid, Tensor, Tensor]:
    """The grid, and the vertices and faces of its surface that the cameras see."""
    visibility.ignore(Sky(scene).holds)
    grid = density_grid(visibility, fineness)
    vertices, faces = isosurface(grid, visibility.field.part is not None)
    say(f"Keeping what the cameras see of {len(faces):,} faces")
    return grid, *seen_part(vertices, faces, visibility, grid.cube, _reach(grid, visibility))


def _closed_grid(visibility: Visibility, fineness: Fineness) -> tuple[Grid, Seen]:
    visibility.aim()
    grid = density_grid(visibility, fineness, has_floor=True)
    say("Closing what the cameras did not see")
    return close(grid, visibility.hits, visibility.directions)


def _finish_closed(grid: Grid, vertices: Tensor, faces: Tensor, seen: Seen) -> tuple[Tensor, Tensor, Tensor]:
    """The vertices and faces of a simplified closed surface, made watertight, and each vertex's scale in the texture.

    Faces that no camera saw get vertices of their own. So an object's flat underside meets its sides at a crease.
    """
    vertices, faces = manifold(on_floor(grid, vertices), faces)
    if not len(faces):
        raise UserError("So few faces cannot close this object. Allow more.")
    corners = vertices[faces]
    probes = corners.lerp(corners.mean(1, keepdim=True), 0.5)
    is_unseen = seen(probes.flatten(0, 1)).view(-1, 3).mean(1) < _BARELY_SEEN
    scales = torch.tensor([1, _UNSEEN_SCALE]).repeat_interleave(len(vertices))
    doubled = torch.column_stack([vertices.repeat(2, 1), scales])
    doubled, faces = used_part(doubled, faces + len(vertices) * is_unseen[:, None])
    return doubled[:, :3].contiguous(), faces, doubled[:, 3]
