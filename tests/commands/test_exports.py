import json
import shutil
from types import SimpleNamespace

import numpy as np
import open3d
import pytest
import torch
import trimesh
from nerfstudio.scripts import exporter
from PIL import Image
from scipy.spatial import KDTree

from benchmarks.camera_noise import read_frames
from benchmarks.probes.mesh import Target, distance_to_demo, overlap, rays_of
from core_ns.demo.generate import write_demo_capture
from core_ns.demo.scene import DemoScene
from core_ns.errors import UserError
from core_ns.export import adapter
from core_ns.runs.opening import open_scene
from core_ns.space.crop import Crop
from tensorf_ns.commands import mesh
from tests.commands.plan import SMALL_MODEL
from tests.commands.processes import started
from tests.runs import train

VOXEL = 0.04
"""Of the shared run, in the capture's units."""
FEW_POINTS = {"num_points": 20_000, "num_rays_per_batch": 8192}
SMALL_TEXTURE = {"num_pixels_per_side": 256, "target_num_faces": 3000}
NOWHERE = {"obb_center": (9.0, 9.0, 9.0), "obb_rotation": (0.0, 0.0, 0.0), "obb_scale": (0.1, 0.1, 0.1)}


def to_input(run):
    return open_scene(run).to_input_frame.numpy()


def colour_error(target, capture):
    """Between the mesh and a test photo, where both show something."""
    frame = read_frames(capture)[1][0]
    photo, rays = np.asarray(Image.open(frame["file_path"])), rays_of(frame)
    is_both = np.isfinite(target.cast(rays)["t_hit"]) & (photo[..., 3] == 255)
    return np.abs(target.picture(rays)[: len(photo)] / 255 - photo[..., :3] / 255)[is_both].mean()


def true_normals(scene, points):
    grads = np.stack(
        [scene.signed_distance(points + step) - scene.signed_distance(points - step) for step in 1e-3 * np.eye(3)], 1
    )
    return grads / np.linalg.norm(grads, axis=1, keepdims=True).clip(1e-12)


def test_the_command_meshes_a_moved_run(capture, trained, tmp_path):
    shutil.copytree(trained, tmp_path / "moved")
    flags = ("--load-config", "moved/config.yml", "--output", "new/scène.PLY")
    with started(tmp_path, "ns-tensorf", "mesh", *flags) as command:
        assert command.exit_status() == 0, command.output
    target = Target(trimesh.load_mesh(tmp_path / "new/scène.PLY", process=False))
    training, test = read_frames(capture)
    assert distance_to_demo(target, training) < VOXEL
    assert overlap(target, test) > 0.85
    assert colour_error(target, capture) < 0.1
    surface = target.mesh
    assert np.median(surface.edges_unique_length) > VOXEL / 5  # no finer than the field can fill
    assert np.median((surface.vertex_normals * true_normals(DemoScene("orbit"), surface.vertices)).sum(1)) > 0.8
    # No inner shell: hardly a vertex lies deep inside a solid.
    assert (DemoScene("orbit").signed_distance(surface.vertices) < -3 * VOXEL).mean() < 0.01


def test_formats_frames_budget_and_crop(trained, tmp_path):
    def made(name, **flags):
        mesh(trained / "config.yml", tmp_path / name, resolution=40, **flags)
        return trimesh.load_mesh(tmp_path / name, process=False)

    ply, obj, glb = made("a.ply"), made("a.obj", dense=True), made("a.glb", dense=True)
    np.testing.assert_allclose(obj.bounds, ply.bounds, atol=1e-5)
    np.testing.assert_allclose(obj.visual.vertex_colors.mean(0), ply.visual.vertex_colors.mean(0), atol=1)
    np.testing.assert_allclose(glb.vertices, ply.vertices[:, [0, 2, 1]] * [1, 1, -1], atol=1e-5)
    linear = glb.visual.vertex_attributes["color"] / 65535
    np.testing.assert_allclose(linear ** (1 / 2.2), ply.visual.vertex_colors / 255, atol=0.1)
    assert glb.visual.material.metallicFactor == 0
    np.testing.assert_allclose(
        made("b.ply", frame="model").apply_transform(to_input(trained)).bounds, ply.bounds, atol=1e-5
    )
    assert 400 < len(made("c.ply", max_faces=500).faces) <= 500
    crop = {"obb_center": (0.0, 0.0, 0.2), "obb_rotation": (0.0, 0.0, np.pi / 2), "obb_scale": (0.2, 2.0, 0.4)}
    extents = made("d.ply", frame="model", crop=Crop(**crop)).extents
    assert extents[0] > 0.5 and extents[1] < 0.22 and extents[2] < 0.42


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("a.stl", {}, "must end in"),
        ("a.ply", {"resolution": 10**6}, "must lie between"),
        ("a.ply", {"crop": Crop(obb_center=(0, 0, 0))}, "needs --obb-scale"),
        ("a.ply", {"crop": Crop(**NOWHERE)}, "no surface in the box"),
        ("a.glb", {"crop": Crop(**NOWHERE)}, "no surface in the box"),
        ("a.glb", {"height": -1}, "height in metres"),
        ("a.glb", {"height": float("nan")}, "height in metres"),
        ("a.glb", {"height": 1, "frame": "model"}, "takes no --height"),
        ("a.glb", {"texture_size": 10**6}, "must lie between"),
        ("a.obj", {"max_faces": 10**7}, "at most 500,000 faces"),
        ("a.ply", {"texture_size": 512}, "takes no --texture-size"),
        ("old.ply/b.ply", {}, "Cannot write"),
        ("old.ply", {}, "would be lost"),
    ],
)
def test_a_refused_mesh_leaves_the_old_file(trained, name, flags, cause, tmp_path):
    (tmp_path / "old.ply").write_text("old")
    with pytest.raises(UserError, match=cause):
        mesh(trained / "config.yml", tmp_path / name, **flags)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.ply": "old"}


@pytest.mark.parametrize(
    ("kind", "method", "lens"),
    [
        ("orbit", None, None),
        ("forward", "tensorf-vm", "pinhole"),
        ("unbounded", "tensorf-camp", "fisheye"),
        ("orbit", "tensorf-cp", "distorted"),
    ],
)
def test_each_space_and_method_gives_points_with_normals_a_mesh_and_cameras(kind, method, lens, request, tmp_path):
    if method:
        capture = write_demo_capture(tmp_path / "capture", kind, size=(64, 48), camera_model=lens)
        run = train(method, tmp_path / "outputs", "--data", capture, "--max-num-iterations", 250, *SMALL_MODEL)
    else:
        run = request.getfixturevalue("trained")
    exporter.ExportPointCloud(run / "config.yml", tmp_path, save_world_frame=True, **FEW_POINTS).main()
    cloud, scene = open3d.io.read_point_cloud(str(tmp_path / "point_cloud.ply")), DemoScene(kind)
    points, normals = np.asarray(cloud.points), np.asarray(cloud.normalize_normals().normals)
    assert np.median(np.abs(scene.signed_distance(points))) < 0.2
    assert np.quantile(np.abs(scene.signed_distance(points)), 0.97) < 2  # the sky would be far from all
    # A forward-facing voxel is ten times as deep as wide here: over one of the capture's units at the far wall.
    least_cosine, most_error, most_seen_error = (0.55, 0.4, 0.2) if kind == "forward" else (0.9, 0.1, 0.1)
    assert np.median((normals * true_normals(scene, points)).sum(1)) > least_cosine
    mesh(run / "config.yml", tmp_path / "mesh.ply", resolution=48)
    vertices = trimesh.load_mesh(tmp_path / "mesh.ply").vertices
    errors = np.abs(scene.signed_distance(vertices))
    assert np.median(errors) < most_error
    assert np.median(errors[KDTree(vertices).query(points)[1]]) < most_seen_error
    if kind == "orbit":  # no rim of unseen surface
        assert np.quantile(errors, 0.9) < 2 * VOXEL
    exporter.ExportTSDFMesh(run / "config.yml", tmp_path, resolution=32, **SMALL_TEXTURE).main()
    assert len(trimesh.load_mesh(tmp_path / "mesh.obj").faces) > 500
    assert np.asarray(Image.open(tmp_path / "material_0.png")).std() > 20
    exporter.ExportCameraPoses(run / "config.yml", tmp_path).main()
    assert len(json.loads((tmp_path / "transforms_train.json").read_text())) > 10


@pytest.mark.parametrize(
    ("route", "flags"),
    [
        ("ExportTSDFMesh", {"resolution": 64, "downscale_factor": 1}),
        ("ExportPoissonMesh", FEW_POINTS),
        ("ExportTSDFMesh", {"resolution": 64, "downscale_factor": 1, "unwrap_method": "custom"}),
    ],
)
def test_textured_meshes(capture, trained, route, flags, tmp_path):
    getattr(exporter, route)(trained / "config.yml", tmp_path, **flags, **SMALL_TEXTURE).main()
    target = Target(trimesh.load_mesh(tmp_path / "mesh.obj", process=False).apply_transform(to_input(trained)))
    assert distance_to_demo(target, read_frames(capture)[0]) < 2 * VOXEL
    assert colour_error(target, capture) < 0.1


def test_a_cloud_of_far_more_points_than_pixels_keeps_them_all(trained, tmp_path):
    crop = NOWHERE | {"obb_center": (0.0, 0.0, 0.0), "obb_scale": (0.1, 0.1, 2.0)}
    exporter.ExportPointCloud(trained / "config.yml", tmp_path, num_points=20_000, **crop).main()
    points = np.asarray(open3d.io.read_point_cloud(str(tmp_path / "point_cloud.ply")).points)
    assert len(np.unique(points, axis=0)) > 19_000


def test_the_fusion_takes_nerfstudios_flags_and_colours_its_own_mesh(capture, trained, tmp_path):
    flags = {"resolution": [40, 48, 56], "downscale_factor": 1, "refine_mesh_using_initial_aabb_estimate": True}
    exporter.ExportTSDFMesh(trained / "config.yml", tmp_path, texture_method="tsdf", **flags).main()
    target = Target(trimesh.load_mesh(tmp_path / "tsdf_mesh.ply", process=False).apply_transform(to_input(trained)))
    assert distance_to_demo(target, read_frames(capture)[0]) < 2 * VOXEL
    assert colour_error(target, capture) < 0.1
    far_away = {"bounding_box_min": (9, 9, 9), "bounding_box_max": (10, 10, 10), "resolution": 8}
    with pytest.raises(UserError, match="no surface in the box"):
        exporter.ExportTSDFMesh(trained / "config.yml", tmp_path, **far_away).main()


def test_an_empty_crop_ends_the_point_cloud(trained, tmp_path):
    with pytest.raises(UserError, match="no surface in the box"):
        exporter.ExportPointCloud(trained / "config.yml", tmp_path, num_rays_per_batch=256, **NOWHERE).main()


def test_a_nearly_empty_crop_is_refused():
    crop = adapter._WatchedCrop(None, wanted=10**6)
    with pytest.raises(UserError, match="would take hours"):
        for _ in range(100):
            crop.within(torch.zeros(3, 3))


@pytest.mark.skipif(torch.cuda.is_available(), reason="it runs")
def test_marching_cubes_on_a_cpu_names_our_command(trained, tmp_path):
    with pytest.raises(UserError, match="ns-tensorf mesh"):
        exporter.ExportMarchingCubesMesh(trained / "config.yml", tmp_path).main()


def test_other_methods_keep_the_stock_exporters():
    module, ours, other = SimpleNamespace(export=lambda pipeline: "stock"), torch.nn.Module(), torch.nn.Module()
    adapter._flags_of[ours] = None
    adapter._wrap(module, "export", lambda stock, pipeline: "ours")
    assert (module.export(ours), module.export(pipeline=ours), module.export(other)) == ("ours", "ours", "stock")


def test_the_distance_for_marching_cubes_is_zero_at_the_surface_and_never_too_large(trained):
    model = open_scene(trained).model
    points = 1.6 * torch.rand(20_000, 3, generator=torch.Generator().manual_seed(0)) - 0.8
    found = 1.5 * model.field.forward_geonetwork(points)[:, 0].numpy()
    exact = DemoScene("orbit").signed_distance(1.5 * points.numpy())
    assert model.config.sdf_field and (found > 0.015).any()
    assert (found[exact > 2 * VOXEL] > 0).mean() > 0.97
    assert (found[(exact < -VOXEL / 2) & (exact > -1.5 * VOXEL)] < 0).mean() > 0.6
    assert (found < np.abs(exact) + VOXEL).all()
