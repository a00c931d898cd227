"""ns-tensorf pack and view, and what opens a packed file."""

import base64
import io
import json
import os
import pickle
import random
import shutil
import struct
import zlib
from dataclasses import fields
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from scipy.spatial import KDTree

import fastfields
from core_ns.demo.generate import write_demo_capture
from core_ns.runs.opening import open_run, open_scene
from core_ns.runs.packed import container
from core_ns.viewing import ns_viewer
from tensorf_ns.config import TensoRFModelConfig
from tensorf_ns.export.packing import images
from tensorf_ns.export.packing.stored import Settings
from tests.commands.browser import generated_command, needs_chromium, press, scene_pixels, viewer_page, wait_until
from tests.commands.in_process import assert_refused, succeed
from tests.commands.plan import SMALL_MODEL
from tests.runs import train

MEGABYTES = 0.15
HEADER_BYTES = 16


def psnr(first, second):
    return -10 * np.log10(np.square(first - second).mean())


def likeness(scene, other):
    """The PSNR between two scenes' pictures from a held-out camera."""
    camera = scene.held_out_cameras[0]
    return psnr(scene.render(camera).rgb, other.render(camera).rgb)


def pack(run, output, *flags):
    succeed("ns-tensorf pack", "--load-config", run, "--output", output, *flags)
    return output


@pytest.fixture(scope="module")
def packed(trained, tmp_path_factory):
    return pack(trained, tmp_path_factory.mktemp("packed") / "my scène.ffscene", "--megabytes", MEGABYTES)


def content_of(path):
    return msgspec.msgpack.decode(path.read_bytes()[HEADER_BYTES:])


def forged(content, path, version=1):
    """A file whose checksum is right."""
    body = content if isinstance(content, bytes) else msgspec.msgpack.encode(content)
    path.write_bytes(b"FFSCENE\n" + struct.pack("<II", version, zlib.crc32(body)) + body)
    return path


def test_a_packed_file_fills_its_size_and_is_the_same_scene(trained, packed):
    assert 0.93 * MEGABYTES * 1e6 < packed.stat().st_size <= MEGABYTES * 1e6
    run, scene = fastfields.load(trained), fastfields.load(packed)
    assert likeness(run, scene) > 36
    assert len(scene.cameras) == len(run.cameras) and len(scene.held_out_cameras) == len(run.held_out_cameras)
    for ours, theirs in zip(scene.cameras + scene.held_out_cameras, run.cameras + run.held_out_cameras, strict=True):
        assert np.array_equal(ours.camera_to_world, theirs.camera_to_world)
        assert (ours.width, ours.fx, ours.cy, ours.distortion) == (
            theirs.width,
            theirs.fx,
            theirs.cy,
            theirs.distortion,
        )
    assert np.array_equal(scene.center, run.center) and scene.radius == run.radius


def test_it_holds_no_text_but_the_formats_own(packed):
    def texts(value):
        if isinstance(value, dict | list):
            return {text for each in (value.values() if isinstance(value, dict) else value) for text in texts(each)}
        return {value} if isinstance(value, str) else set()

    content = content_of(packed)
    assert texts(content) == {"vm", "mlp"}
    assert set(content["views"]) == {
        "training",
        "held_out",
        "cameras",
        "masks",
        "transform",
        "scale",
        "box",
        "is_cut_out",
    }
    assert not {"exif", "xmp"} & set(Image.open(io.BytesIO(content["density"]["planes"][0]["gains"])).info)


def test_every_setting_that_a_picture_depends_on_is_stored():
    """A new setting of the model goes into `Settings`, or into this list if drawing has no need of it."""
    unneeded = {
        *("resolution", "start_resolution", "grow_at", "shrink", "sampler", "step_size", "exposure", "momentum"),
        *("_target", "lpips", "eval_num_rays_per_chunk", "enable_collider", "collider_params", "loss_coefficients"),
        *("prompt", "deferred_shading"),
    }
    names = {each.name for each in fields(TensoRFModelConfig) if not each.name.endswith("_weight")}
    assert names - unneeded == set(Settings.__struct_fields__)


def test_a_mesh_of_a_packed_file_lies_on_that_of_its_run(trained, packed, tmp_path):
    renamed = shutil.copy(packed, tmp_path / "attachment.bin")
    succeed("ns-tensorf mesh", "--load-config", renamed, "--output", tmp_path / "mesh.ply", "--resolution", 48)
    ours, run = trimesh.load(tmp_path / "mesh.ply").vertices, fastfields.load(trained)
    theirs = run.mesh(resolution=48).vertices
    for first, second in ((ours, theirs), (theirs, ours)):
        assert np.quantile(KDTree(first).query(second)[0], 0.98) < 2 * run.radius / 48


def test_a_crop_box_is_kept_and_what_lies_outside_is_not_stored(trained, tmp_path):
    box = "--obb-center", 0.5, 0, 0, "--obb-scale", 1, 2, 2
    field = open_scene(pack(trained, tmp_path / "half.ffscene", "--megabytes", 0.08, *box)).model.field
    whole = open_scene(trained).model.field
    points = torch.rand(20_000, 3, generator=torch.Generator().manual_seed(0)) * 2 - 1
    is_solid, is_inside = whole.features_at(points) > whole.feature_at(0.5), points[:, 0] > 0
    assert (field.features_at(points[is_solid & is_inside]) > field.feature_at(0.1)).float().mean() > 0.5
    assert (field.features_at(points[~is_inside]) < field.feature_at(0.01)).all()

    def correlation(columns):
        """Of the plane across z, whose columns run along x."""
        planes = (each.appearance.layout.split(each.appearance.values.data)[5][:, columns] for each in (field, whole))
        return torch.stack([(plane - plane.mean((0, 1))).flatten() for plane in planes]).corrcoef()[0, 1]

    quarter = field.size[0] // 4
    assert abs(correlation(slice(quarter))) < 0.15 and correlation(slice(-2 * quarter, -quarter)) > 0.5


def test_refined_cameras_are_stored_as_they_are_drawn(brief_camp_run, tmp_path):
    pipeline = open_run(brief_camp_run[1])
    pipeline.model.camera_optimizer.latents.data.fill_(0.01)
    run = fastfields.Scene(pipeline.scene(), None)
    run.pack(path := tmp_path / "camp.ffscene", 0.1)
    scene = fastfields.load(path)
    assert not np.array_equal(run.cameras[1].position, fastfields.load(brief_camp_run[1]).cameras[1].position)
    assert np.array_equal(scene.cameras[1].camera_to_world, run.cameras[1].camera_to_world)
    assert scene.cameras[1].fx == run.cameras[1].fx and likeness(run, scene) > 40
    assert_refused("Name the run instead", tmp_path, "ns-camp cameras", "--load-config", path, "--output-dir", tmp_path)


def test_cp_with_harmonics_and_masks_is_packed(tmp_path):
    capture = write_demo_capture(tmp_path / "capture", "forward", num_views=6, size=(24, 18))
    Image.fromarray(np.tile(np.arange(24) >= 6, (18, 1))).save(capture / "mask.png")
    content = json.loads((poses := capture / "transforms.json").read_text())
    poses.write_text(json.dumps(content | {"frames": [each | {"mask_path": "mask.png"} for each in content["frames"]]}))
    ranks = "--pipeline.model.density-rank", 5, "--pipeline.model.appearance-rank", 7, "--pipeline.model.head", "sh"
    run = train("tensorf-cp", tmp_path / "runs", "--data", capture, "--max-num-iterations", 20, *SMALL_MODEL, *ranks)
    path = pack(run, tmp_path / "cp.ffscene")
    assert path.stat().st_size < 10_000 and likeness(fastfields.load(run), fastfields.load(path)) > 45
    assert np.array_equal(open_scene(path).mask(2), open_scene(run).mask(2)) and not open_scene(path).mask(2).all()


@pytest.mark.parametrize("peak", [3, 40, 3000])
def test_a_planes_error_is_near_its_step_whatever_its_range(peak):
    values = torch.randn(37, 21, 5, generator=torch.Generator().manual_seed(peak))
    values[10, 7] = peak
    plane = images.WhitenedPlane.of(values, torch.full((37, 21), 5.0), torch.eye(5))
    tiles = plane.weak.encode(0.1) + plane.strong.encode(0.1)
    images.decode_plane(msgspec.structs.replace(plane.flat, tiles=tiles), decoded := torch.empty_like(values))
    assert 0.02 < (decoded - values).std() < 0.1 and (decoded - values).abs().max() < 0.5 + peak / 500


def test_bad_requests_are_refused_and_lose_nothing(trained, packed, planes_run, capture, tmp_path):
    def refused(cause, run, output, *flags):
        assert_refused(cause, tmp_path, "ns-tensorf pack", "--load-config", run, "--output", tmp_path / output, *flags)

    (tmp_path / "mine.ffscene").write_text("mine")
    refused("would be lost", trained, "mine.ffscene")
    refused("must end in .ffscene", trained, "scene.zip")
    refused("must lie above 0", trained, "scene.ffscene", "--megabytes", "nan")
    refused("alone take 0.0", trained, "scene.ffscene", "--megabytes", 0.01)
    assert_refused("would change", packed.parent, "ns-tensorf pack", "--load-config", packed, "--output", packed)
    refused("can be packed", planes_run, "scene.ffscene")
    with pytest.raises(fastfields.UserError, match="neither its photos nor their names"):
        fastfields.load(packed, data=capture)
    with pytest.raises(fastfields.UserError, match="neither its photos nor their names"):
        open_scene(packed).views("train").get_numpy_image(0)
    with pytest.raises(fastfields.UserError, match="not trained on"):
        train("tensorf-vm", tmp_path / "runs", "--load-dir", packed)


def test_a_file_that_is_damaged_too_large_or_too_new_is_refused(packed, tmp_path):
    def refused(cause, content=None):
        if content is not None:
            path.write_bytes(content)
        assert_refused(cause, tmp_path / "out", "ns-tensorf view", path)

    path, whole = tmp_path / "scene.ffscene", packed.read_bytes()
    refused("cut short or changed", whole[:-1])
    refused("cut short or changed", whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:])
    refused("is no packed file", b"")
    refused("is no packed file", pickle.dumps(Path("scene")))
    os.truncate(path, container.MOST_BYTES + 1)
    refused("has at most 200")
    forged(content_of(packed), path, version=2)
    refused("Upgrade fastfields")


FORGERIES = {
    "settings._target": ("tensorf_ns.model:TensoRFModel", "unknown field"),
    "settings.\x1b[2J": (1, r"unknown field `\\x1b"),
    "settings.decomposition": ("cp", "wrong number of planes"),
    "settings.hidden_width": (63, "do not fit its settings"),
    "settings.density_rank": (15, "wrong size"),
    "size": ([8192, 8192, 8192], "too large for a packed file"),
    "field.step": (1e-9, "field.step"),
    "field.space.near": (float("nan"), "near"),
    "field.space.to_canonical": ([0.0] * 12, "flat or endless"),
    "views.training": (49_000, "cameras have the wrong size"),
    "views.transform": ([0.0] * 12, "frame or its box"),
    "occupancy": (zlib.compress(bytes(10**7)), "wrong size"),
    "head": ({"appearance_matrix.weight": {"shape": [16384, 2048], "values": b""}}, "head is too large"),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_values_that_no_packed_file_has_are_refused(packed, tmp_path, name):
    (*parents, key), (value, cause) = name.split("."), FORGERIES[name]
    parent = content = content_of(packed)
    for each in parents:
        parent = parent[each]
    parent[key] = value
    with pytest.raises(fastfields.UserError, match=cause):
        fastfields.load(forged(content, tmp_path / "scene.ffscene"))


@pytest.mark.parametrize(("shape", "cause"), [([], "shape"), ([512] * 3, "too many voxels"), ([9, 1, 1], "wrong size")])
def test_a_subjects_mask_must_have_its_shape(packed, tmp_path, shape, cause):
    part = {"axes": np.eye(3).tolist(), "center": [0, 0, 0], "sides": [1, 1, 1], "planes": [[1, 0, 0, 1]]}
    content = content_of(packed)
    content["field"]["part"] = part | {"shape": shape, "mask": base64.b64encode(zlib.compress(bytes(1))).decode()}
    with pytest.raises(fastfields.UserError, match=cause):
        fastfields.load(forged(content, tmp_path / "scene.ffscene"))


def test_a_plane_of_many_small_images_is_refused_before_any_is_decoded():
    with pytest.raises(container.Damaged, match="too many tiles"):
        images.decode_plane(images.Plane(b"", b"", [images.Tiles(1, b"", b"")] * 20), torch.empty(8, 8, 16))


def test_cameras_that_would_be_refused_on_opening_are_refused_on_packing(trained, tmp_path):
    scene = open_scene(trained)
    scene.cameras.fx[1] = 1e9
    with pytest.raises(fastfields.UserError, match="a camera is not valid"):
        fastfields.Scene(scene, None).pack(tmp_path / "scene.ffscene")
    assert not list(tmp_path.iterdir())


def test_its_page_bears_its_own_name_and_not_its_folders(packed, tmp_path, capfd):
    succeed("ns-tensorf export", "--load-config", packed, "--output-dir", tmp_path, "--max-splats", 200, "--steps", 2)
    page = (tmp_path / "index.html").read_text()
    assert "<title>my scène</title>" in page and packed.parent.name not in page
    assert "--data" not in capfd.readouterr().out  # which a packed file does not take


def test_changed_bytes_under_a_right_checksum_are_refused_or_drawn(tmp_path):
    generator, refusals = random.Random(0), 0
    whole = (Path(__file__).parents[1] / "stored" / "version_1.ffscene").read_bytes()[HEADER_BYTES:]
    for _ in range(60):
        body = bytearray(whole)
        body[generator.randrange(generator.choice([2000, len(body)]))] = generator.randrange(256)
        try:
            scene = fastfields.load(forged(bytes(body), tmp_path / "scene.ffscene"))
        except fastfields.UserError as error:
            refusals += str(error).isprintable()
        else:
            assert scene.render(scene.cameras[0].resized(8)).rgb.shape == (8, 8, 3)
    assert refusals > 20


@needs_chromium
def test_the_viewer_shows_a_packed_file_and_offers_what_opens_it(packed, monkeypatch):
    def visit(*arguments):
        viewer = viewer_class(*arguments)
        try:
            assert viewer.viser_server.get_host() == "127.0.0.1"
            with viewer_page(f"http://127.0.0.1:{viewer.viser_server.get_port()}") as page:
                wait_until(lambda: (np.ptp(scene_pixels(page), axis=-1) > 0.3).mean() > 0.02)
                press(page, "Export", "tab")
                commands.append(generated_command(page))
                assert page.get_by_text("Packed file").count() and not page.get_by_text("Point cloud").count()
        finally:
            viewer.close()
        raise SystemExit

    viewer_class, commands = ns_viewer.FastViewer, []
    monkeypatch.setattr(ns_viewer, "FastViewer", visit)
    succeed("ns-tensorf view", packed)
    output = packed.parent / "exports" / packed.stem
    assert commands[0][2:4] == ["--load-config", str(packed)] and Path(commands[0][5]).parent == output
