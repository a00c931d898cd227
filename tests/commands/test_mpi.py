import json
import re
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.scripts.exporter import ExportPointCloud, ExportTSDFMesh
from nerfstudio.scripts.render import DatasetRender, SpiralRender
from PIL import Image

from core_ns.cameras.rays import frame_rays
from core_ns.demo.generate import write_demo_capture
from core_ns.demo.scene import DemoScene
from core_ns.errors import UserError
from core_ns.runs.opening import open_run
from core_ns.runs.scene import to_input_frame
from core_ns.viewing.metrics import psnr
from mpi_ns.depth.lifting import fit_to_sweep
from mpi_ns.fitting import geometry
from mpi_ns.fitting.photos import averaged
from tests.commands.browser import scene_pixels, viewer_page
from tests.commands.plan import PLANES_PLAN, PLANES_SIZE
from tests.commands.processes import started
from tests.runs import at_step, evaluate, load, run_folder, train

MODEL = "--pipeline.model."
ONE_PHOTO = ("--max-num-iterations", 3, f"{MODEL}planes", 32, f"{MODEL}basis-groups", 1, f"{MODEL}basis-stride", 1)


@pytest.fixture
def own_capture(facing_capture, tmp_path):
    return shutil.copytree(facing_capture, tmp_path / "capture")


def edit_frames(capture, change):
    content = json.loads((capture / "transforms.json").read_text())
    for frame in content["frames"]:
        change(frame)
    (capture / "transforms.json").write_text(json.dumps(content))


def assert_same_planes(*runs):
    for name in ("alpha", "colours", "coefficients"):
        assert torch.equal(*(load(run)["pipeline"]["_model.field._extra_state"][name] for run in runs))


def held_out_psnr(pipeline):
    views = pipeline.datamanager.fixed_indices_eval_dataloader
    return np.mean(
        [psnr(pipeline.model.get_outputs_for_camera(camera)["rgb"], batch["image"]) for camera, batch in views]
    )


def test_the_default_run_scores_well(planes_run):
    assert evaluate(planes_run)["psnr"] > 25


def test_every_photo_is_fitted_at_the_full_size_however_few_the_steps(facing_capture, tmp_path, monkeypatch):
    drawn, add_gradient = {}, geometry.add_photo_gradient

    def record(planes, window, *others):
        drawn.setdefault(planes.alpha.shape, set()).add(window.origin)
        return add_gradient(planes, window, *others)

    monkeypatch.setattr(geometry, "add_photo_gradient", record)
    run = train("mpi-fast", tmp_path, "--data", facing_capture, "--max-num-iterations", 6)
    field = open_run(run / "config.yml").model.field
    assert len(drawn[field.planes.alpha.shape]) == len(field.placement.views) > 12


def test_the_basis_carries_a_sheen_to_held_out_views(own_capture, tmp_path):
    def shine(frame):
        path, gain = own_capture / frame["file_path"], 0.8 + 0.3 * frame["transform_matrix"][0][3]
        Image.open(path).point(lambda level: gain * level).save(path)

    edit_frames(own_capture, shine)
    pipeline = open_run(train("mpi-fast", tmp_path / "outputs", "--data", own_capture, *PLANES_PLAN) / "config.yml")
    with_basis = held_out_psnr(pipeline)
    pipeline.model.field.remove_view_dependence()
    assert with_basis > held_out_psnr(pipeline) + 0.5


@pytest.mark.parametrize("scale", [1, 2])
def test_frames_and_single_rays_show_the_same(planes_run, scale):
    pipeline = open_run(planes_run / "config.yml")
    camera = pipeline.datamanager.train_dataset.cameras[:1]
    camera.rescale_output_resolution(scale)
    frame = pipeline.model.get_outputs_for_camera(camera)
    rays = pipeline.model.get_outputs_for_camera_ray_bundle(frame_rays(camera))
    assert 32 < psnr(frame["rgb"], rays["rgb"]) < 100
    assert (frame["depth"] / rays["depth"]).median() == pytest.approx(1, abs=0.01)


def test_a_small_frame_aliases_no_more_than_single_rays(planes_run):
    pipeline = open_run(planes_run / "config.yml")
    model, camera = pipeline.model, pipeline.datamanager.train_dataset.cameras[:1]
    exact = averaged(model.get_outputs_for_camera(camera)["rgb"], (PLANES_SIZE[1] // 2, PLANES_SIZE[0] // 2))
    camera.rescale_output_resolution(0.5)
    frame, rays = model.get_outputs_for_camera(camera), model.get_outputs_for_camera_ray_bundle(frame_rays(camera))
    assert not torch.equal(frame["rgb"], rays["rgb"])
    assert psnr(frame["rgb"], exact) > psnr(rays["rgb"], exact) - 0.5


def test_far_outside_the_cone_colours_stay_sane_and_a_crop_cuts(planes_run):
    pipeline = open_run(planes_run / "config.yml")
    model, camera = pipeline.model, pipeline.datamanager.train_dataset.cameras[:1]
    cropped = model.get_outputs_for_camera(camera, OrientedBox.from_params((0.0,) * 3, (0.0,) * 3, (0.5, 0.5, 0.5)))
    assert 0 < cropped["accumulation"].mean() < 0.3
    camera.camera_to_worlds[0, :, 3] += 2 * camera.camera_to_worlds[0, :, 0]
    glossy = model.get_outputs_for_camera(camera)["rgb"]
    model.field.remove_view_dependence()
    assert (glossy - model.get_outputs_for_camera(camera)["rgb"]).abs().mean() < 0.03


def test_held_out_photos_change_nothing(own_capture, planes_run, tmp_path):
    for path in sorted((own_capture / "images").iterdir())[::8]:
        Image.new("RGB", PLANES_SIZE, "red").save(path)
    run = train("mpi-fast", tmp_path / "outputs", "--data", own_capture, *PLANES_PLAN)
    assert_same_planes(run, planes_run)


def test_masked_pixels_change_nothing(own_capture, tmp_path):
    mask, runs = Image.new("L", PLANES_SIZE, 255), []
    mask.paste(0, (11, 10, 22, 23))
    mask.save(own_capture / "mask.png")
    edit_frames(own_capture, lambda frame: frame.update(mask_path="mask.png"))
    for colour in ("magenta", "green"):
        for path in (own_capture / "images").iterdir():
            Image.composite(Image.open(path), Image.new("RGB", PLANES_SIZE, colour), mask).save(path)
        runs.append(train("mpi-fast", tmp_path / colour, "--data", own_capture, "--max-num-iterations", 12))
    assert_same_planes(*runs)


@pytest.mark.parametrize("lens", ["distorted", "fisheye"])
def test_other_lenses(lens, tmp_path):
    capture = write_demo_capture(tmp_path / "capture", "forward", size=PLANES_SIZE, camera_model=lens)
    assert evaluate(train("mpi-fast", tmp_path / "outputs", "--data", capture, *PLANES_PLAN))["psnr"] > 24


@pytest.mark.parametrize("step", [3, 25, 37])
def test_a_stopped_run_goes_on(facing_capture, planes_run, step, tmp_path):
    with at_step(step, lambda _: signal.raise_signal(signal.SIGTERM)), pytest.raises(SystemExit):
        train("mpi-fast", tmp_path / "first", "--data", facing_capture, *PLANES_PLAN)
    assert load(run_folder(tmp_path / "first"))["step"] == step
    resumed = train("mpi-fast", tmp_path / "second", "--load-dir", run_folder(tmp_path / "first"))
    assert evaluate(resumed)["psnr"] == pytest.approx(evaluate(planes_run)["psnr"], abs=0.2)


def test_the_documented_poster_line_beats_its_diffuse_form_with_each_basis(facing_capture, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "mpi.md").read_text("utf-8")
    flags = (
        "--data",
        facing_capture,
        *shlex.split(re.search(r"mpi-fast --data FOLDER (.*geometry sweep.*)", manual)[1]),
    )
    runs = {
        basis: train("mpi-fast", tmp_path / basis, *flags, f"{MODEL}basis", basis)
        for basis in ("none", "sh", "fourier")
    }
    diffuse, *others = (evaluate(run)["psnr"] for run in runs.values())
    assert 18 < diffuse < min(others) - 0.5
    field = open_run(runs["fourier"] / "config.yml").model.field
    assert (len(field.planes.alpha), len(field.planes.colours)) == (32, 1)
    assert field.coefficients.shape == (1, *field.planes.alpha.shape[1:], 8, 3)


@pytest.mark.parametrize("form", ["holes", "npy", "half size"])
def test_depth_files_give_the_references_depth(own_capture, form, tmp_path):
    exact = {}
    for path in sorted((own_capture / "depths").iterdir()):
        depth = exact[path.name] = np.array(Image.open(path))
        if form == "holes":
            Image.fromarray(depth * (np.random.default_rng(0).random(depth.shape) > 0.3)).save(path)
        elif form == "npy":
            np.save(path.with_suffix(".npy"), np.where(depth % 7, depth, np.nan)[..., None])
        else:
            Image.fromarray(depth[::2, ::2]).save(path)
    if form == "npy":
        edit_frames(own_capture, lambda frame: frame.update(depth_file_path=frame["depth_file_path"][:-3] + "npy"))
    run = train(
        "mpi-fast",
        tmp_path / "outputs",
        "--data",
        own_capture,
        f"{MODEL}geometry",
        "depth-files",
        f"{MODEL}basis",
        "none",
        *ONE_PHOTO,
    )
    pipeline = open_run(run / "config.yml")
    dataset, view = pipeline.datamanager.train_dataset, pipeline.model.field.placement.reference
    camera = dataset.cameras[view : view + 1]
    outputs = pipeline.model.get_outputs_for_camera_ray_bundle(rays := frame_rays(camera))
    depth = -outputs["depth"][..., 0] * (rays.directions @ camera.camera_to_worlds[0, :, 2])
    millimetres = 1000 * depth.numpy() / pipeline.datamanager.train_dataparser_outputs.dataparser_scale
    assert np.median(np.abs(millimetres / exact[dataset.image_filenames[view].name] - 1)) < 0.03
    assert psnr(outputs["rgb"], dataset[view]["image"]) > 50


@pytest.mark.parametrize(
    ("depth", "cause"),
    [
        (np.ones(PLANES_SIZE, np.uint16), "rotated"),
        (np.ones((48, 64, 3), np.uint8), "one number for each pixel"),
        (np.zeros((48, 64), np.uint16), "holds no depth"),
    ],
)
def test_wrong_depth_is_refused(own_capture, depth, cause, tmp_path):
    for path in (own_capture / "depths").iterdir():
        Image.fromarray(depth).save(path)
    with pytest.raises(UserError, match=cause):
        train("mpi-fast", tmp_path / "outputs", "--data", own_capture, f"{MODEL}geometry", "depth-files")
    assert not (tmp_path / "outputs").exists()


def test_a_monocular_model_from_a_folder(facing_capture, tmp_path):
    transformers = pytest.importorskip("transformers")
    backbone = transformers.Dinov2Config(
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=56,
        out_indices=[1, 2],
        reshape_hidden_states=False,
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=8,
        reassemble_factors=[2, 1],
        neck_hidden_sizes=[4, 4],
        fusion_hidden_size=4,
        head_hidden_size=4,
    )
    torch.manual_seed(0)
    transformers.DepthAnythingForDepthEstimation(config).save_pretrained(tmp_path / "model")
    transformers.DPTImageProcessor(size={"height": 56, "width": 56}).save_pretrained(tmp_path / "model")
    flags = ("--data", facing_capture, *ONE_PHOTO, f"{MODEL}geometry", "monocular", f"{MODEL}depth-model")
    assert evaluate(train("mpi-fast", tmp_path / "outputs", *flags, tmp_path / "model"))["psnr"] > 17
    with pytest.raises(UserError, match="depth model .* cannot be loaded"):
        train("mpi-fast", tmp_path / "refused", *flags, facing_capture)


@pytest.mark.parametrize("network", [lambda disparity: 40 * disparity + 3, lambda disparity: 7 / disparity])
def test_scale_and_shift_are_found_despite_a_sweeps_outliers(network):
    torch.manual_seed(0)
    disparity = torch.linspace(0.1, 0.9, 40).outer(torch.linspace(0.5, 1, 60))
    swept = torch.where(torch.rand(20, 30) < 0.3, torch.rand(20, 30), disparity[::2, ::2])
    assert (fit_to_sweep(network(disparity), swept, torch.ones(20, 30)) - disparity).abs().max() < 0.03


def test_an_orbit_is_refused_until_a_reference_view_is_named(tmp_path):
    capture = write_demo_capture(tmp_path / "capture", "unbounded", num_views=60, size=(32, 24))
    with pytest.raises(UserError, match=r"degrees away.*tensorf-vm.*reference-view frame_00001.png"):
        train("mpi-fast", tmp_path / "outputs", "--data", capture)
    with pytest.raises(UserError, match="held-out one cannot be the reference"):
        train("mpi-fast", tmp_path / "outputs", "--data", capture, f"{MODEL}reference-view", "frame_00008.png")
    assert not (tmp_path / "outputs").exists()
    run = train(
        "mpi-fast", tmp_path / "outputs", "--data", capture, *PLANES_PLAN, f"{MODEL}reference-view", "frame_00030"
    )
    pipeline = open_run(run / "config.yml")
    place, dataset = pipeline.model.field.placement, pipeline.datamanager.train_dataset
    assert 2 <= len(place.views) < 15
    picture = pipeline.model.get_outputs_for_camera(dataset.cameras[place.reference].reshape((1,)))["rgb"]
    assert psnr(picture, dataset[place.reference]["image"]) > 22


def test_around_a_reference_view_those_that_cannot_be_served_are_left_out(own_capture, tmp_path):
    def step_forward(frame):
        if frame["file_path"].endswith("00005.png"):
            frame["transform_matrix"][1][3] += 2.4

    edit_frames(own_capture, step_forward)
    flags = ("--data", own_capture, "--max-num-iterations", 1)
    with pytest.raises(UserError, match="too far into the scene"):
        train("mpi-fast", tmp_path / "outputs", *flags)
    run = train("mpi-fast", tmp_path / "outputs", *flags, f"{MODEL}reference-view", "frame_00001.png")
    views = load(run)["pipeline"]["_model.field._extra_state"]["placement"]["views"]
    assert len(views) > 8 and 4 not in views


def test_cameras_with_no_baseline_are_refused(own_capture, tmp_path):
    def gather(frame):
        pose = np.array(frame["transform_matrix"])
        pose[:3, 3] = [0, -3.8, 1] + 1e-4 * pose[:3, 3]
        frame["transform_matrix"] = pose.tolist()

    edit_frames(own_capture, gather)
    with pytest.raises(UserError, match="no baseline"):
        train("mpi-fast", tmp_path / "outputs", "--data", own_capture)


def test_renders_and_a_point_cloud(planes_run, tmp_path):
    config = planes_run / "config.yml"
    SpiralRender(config, tmp_path / "spiral", seconds=1, frame_rate=3, output_format="images").main()
    DatasetRender(config, tmp_path / "dataset").main()
    assert len(list((tmp_path / "spiral").iterdir())) == len(list((tmp_path / "dataset/test/depth").iterdir())) == 3
    ExportPointCloud(config, tmp_path, num_points=2000, num_rays_per_batch=2048).main()
    cloud = trimesh.load(tmp_path / "point_cloud.ply").apply_transform(
        to_input_frame(open_run(config).datamanager.train_dataparser_outputs).numpy()
    )
    assert np.median(np.abs(DemoScene("forward").signed_distance(cloud.vertices))) < 0.15
    ExportTSDFMesh(config, tmp_path, resolution=32, texture_method="tsdf").main()
    colours = trimesh.load_mesh(tmp_path / "tsdf_mesh.ply").visual.vertex_colors[:, :3]
    assert (np.ptp(colours, axis=1) > 10).mean() > 0.3  # not the grey of a vertex that found nothing


def test_with_no_data_the_viewer_shows_the_demo_scene_live(tmp_path):
    flags = ("--max-num-iterations", 100_000, "--pipeline.datamanager.downscale-factor", 4)
    with started(tmp_path, "ns-train", "mpi-fast", *flags) as command:
        with viewer_page(command.wait_for_text(r"Viewer at (\S+)")[1]) as page:
            command.wait_until(lambda: (np.ptp(scene_pixels(page), axis=-1) > 0.15).mean() > 0.3)
        command.process.send_signal(signal.SIGINT)
        assert command.exit_status() == 128 + signal.SIGINT
