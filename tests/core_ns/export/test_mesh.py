from dataclasses import replace

import numpy as np
import torch
import trimesh
from scipy.ndimage import gaussian_filter

from core_ns.export.atlas import rasterise, unwrap
from core_ns.export.gltf import write_glb
from core_ns.export.mesh import Mesh

BALL = trimesh.creation.icosphere(3)
PLAIN = Mesh(np.array(BALL.vertices), np.array(BALL.faces), np.array(BALL.vertex_normals))
VERTICES, FACES = torch.tensor(PLAIN.vertices).float(), torch.tensor(PLAIN.faces)


def test_a_glb_keeps_every_level_of_its_vertex_colours(tmp_path):
    levels = np.arange(3 * len(VERTICES)).astype(np.uint8).reshape(-1, 3)
    write_glb(tmp_path / "a.glb", replace(PLAIN, colours=levels), {})
    linear = trimesh.load_mesh(tmp_path / "a.glb", process=False).visual.vertex_attributes["color"][:, :3] / 65535
    srgb = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    np.testing.assert_array_equal((255 * srgb).round(), levels)


def test_a_glbs_texture_gives_way_to_its_size(tmp_path):
    texture = gaussian_filter(np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8), (1, 1, 0))
    mesh = replace(PLAIN, coordinates=unwrap(VERTICES, FACES, 256).numpy(), texture=texture)
    write_glb(path := tmp_path / "a.glb", mesh, {})
    most_bytes = path.stat().st_size - 10_000
    write_glb(path, mesh, {}, most_bytes)
    assert 0.7 * most_bytes < path.stat().st_size <= most_bytes


def test_the_texel_under_any_point_of_a_face_lies_at_that_point():
    side = 256
    atlas = rasterise(VERTICES, FACES, VERTICES, unwrap(VERTICES, FACES, side), side)
    shares = torch.rand(len(FACES), 3, 1, generator=torch.Generator().manual_seed(0)) ** 4
    shares /= shares.sum(1, keepdim=True)
    columns, rows = (side * (atlas.coordinates * shares).sum(1)).long().T
    errors = (atlas.points[atlas.sources[rows, columns]] - (VERTICES[FACES] * shares).sum(1)).norm(dim=1)
    assert errors.max() < 1.5 * (BALL.area / len(atlas.points)) ** 0.5


def test_a_mirrored_mesh_winds_outward_and_keeps_its_texture_in_place():
    mesh = replace(PLAIN, coordinates=PLAIN.vertices[PLAIN.faces][..., 1:]).moved(np.diag([-2.0, 2, 2, 1]))
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume > 0
    np.testing.assert_allclose(mesh.normals, mesh.vertices / 2, atol=0.02)
    np.testing.assert_allclose(mesh.coordinates, mesh.vertices[mesh.faces][..., 1:] / 2)
