import json
import struct

import numpy as np
import pytest
import trimesh
from scipy.ndimage import map_coordinates

import fastfields
from benchmarks.camera_noise import read_frames
from benchmarks.probes import glb
from benchmarks.probes.mesh import Target, distance_to_demo, overlap
from core_ns.errors import UserError
from tensorf_ns.commands import mesh
from tests.commands.browser import needs_chromium
from tests.commands.test_exports import VOXEL, colour_error

SMALL = {"resolution": 32, "max_faces": 1000, "texture_size": 128}


@pytest.fixture(scope="module")
def model(trained, tmp_path_factory):
    mesh(trained, path := tmp_path_factory.mktemp("glb") / "model.glb", height=0.25)
    return path


def loaded(path):
    return trimesh.load_mesh(path, process=False)


def welded(surface):
    return trimesh.Trimesh(surface.vertices, surface.faces)


def to_input_frame(path):
    content = path.read_bytes()
    tree = json.loads(content[20 : 20 + struct.unpack_from("<I", content, 12)[0]])
    return np.array(tree["nodes"][0]["extras"]["to_input_frame"])


def test_a_cut_out_is_closed_and_stands_on_the_origin_at_its_height(model):
    surface = welded(loaded(model))
    assert surface.is_volume
    low, high = surface.bounds
    np.testing.assert_allclose([low[1], high[1], low[0] + high[0], low[2] + high[2]], [0, 0.25, 0, 0], atol=1e-6)


def test_it_has_the_scenes_shape_and_colours(capture, model):
    target = Target(loaded(model).apply_transform(to_input_frame(model)))
    training, test = read_frames(capture)
    assert distance_to_demo(target, training) < VOXEL
    assert overlap(target, test) > 0.85
    assert colour_error(target, capture) < 0.1


def test_the_texture_agrees_across_seams(model):
    surface = loaded(model)
    texture = np.asarray(surface.visual.material.baseColorTexture.convert("L"), float)
    across, up = surface.visual.uv.T * len(texture)
    levels = map_coordinates(texture, [len(texture) - up - 0.5, across - 0.5], order=1, mode="nearest")
    order = np.lexsort(surface.vertices.T)
    is_twin = ~np.diff(surface.vertices[order], axis=0).any(1)
    steps = np.abs(np.diff(levels[order]))[is_twin]
    assert len(steps) > 200 and levels.std() > 20
    # No more than from one texel to the next.
    assert steps.mean() < np.hypot(*np.gradient(texture)).mean() and np.quantile(steps, 0.95) < 20


def test_khronos_finds_no_fault(trained, model, tmp_path):
    mesh(trained, tmp_path / "dense.glb", dense=True, resolution=32)
    assert glb.findings(glb.validate(model)) == glb.findings(glb.validate(tmp_path / "dense.glb")) == []


@needs_chromium
def test_three_js_draws_it_as_a_test_photo_shows_it(capture, model):
    with glb.three_js(model) as page:
        assert glb.psnr(page, read_frames(capture)[1][0]) > 19  # a run this brief gives 21


def test_a_glb_stands_by_default_in_the_captures_scale_and_an_obj_keeps_its_frame(
    capture, trained, tmp_path, monkeypatch
):
    scene = fastfields.load(trained)
    monkeypatch.setenv("HOME", str(tmp_path))
    scene.save_mesh("~/a.glb", **SMALL)
    scene.save_mesh(tmp_path / "my #1 scène.obj", **SMALL)
    standing, obj = loaded(tmp_path / "a.glb"), loaded(tmp_path / "my #1 scène.obj")
    assert len(obj.faces) <= 1000 and obj.visual.material.image.size == (128, 128)
    assert standing.bounds[0, 1] == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(standing.extents[[0, 2, 1]], obj.extents, atol=1e-5)
    for surface in (obj, scene.mesh(32, 1000, textured=True)):
        np.testing.assert_allclose(surface.bounds, obj.bounds, atol=1e-5)
        assert colour_error(Target(surface), capture) < 0.12


def test_an_obj_replaces_only_its_own_texture(trained, tmp_path):
    (tmp_path / "a.png").write_text("mine")
    with pytest.raises(UserError, match=r"a\.png is not known"):
        mesh(trained, tmp_path / "a.obj", **SMALL)
    mesh(trained, tmp_path / "b.obj", **SMALL)
    assert {path.name for path in tmp_path.glob("b.*")} == {"b.obj", "b.mtl", "b.png"}
    mesh(trained, tmp_path / "b.obj", dense=True, resolution=16)
    assert {path.name for path in tmp_path.glob("?.*")} == {"a.png", "b.obj"}


def test_a_rough_mesh_loses_faces_until_its_vertices_fit(trained, monkeypatch):
    monkeypatch.setattr("tensorf_ns.export.mesh._LIGHT_VERTICES", 1000)
    assert 500 < len(fastfields.load(trained).mesh(32, textured=True).vertices) <= 1000
