"""CamP through nerfstudio's commands and ours, on the demo scene with perturbed cameras."""

import json
import shutil
import signal

import numpy as np
import pytest
import torch
import trimesh
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.scripts.exporter import ExportPointCloud
from nerfstudio.scripts.render import DatasetRender
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from PIL import Image
from scipy.spatial.transform import Rotation

from benchmarks.camera_noise import BARF_NOISE, Noise, camera_errors, write_noisy_capture
from camp_ns.commands import cameras as export_cameras
from camp_ns.nerfacto import NerfactoCampModel
from camp_ns.relocation import relocated_poses
from core_ns.demo.generate import write_demo_capture
from core_ns.demo.scene import DemoScene
from core_ns.errors import UserError
from core_ns.runs.opening import open_run, open_scene
from core_ns.training.progress import Report
from core_ns.viewing.metrics import psnr
from tests.commands.browser import opened_viewer, wait_until
from tests.commands.plan import SMALL_MODEL
from tests.commands.processes import started
from tests.core_ns.captures import editing
from tests.runs import at_step, evaluate, model_tensors, run_folder, train

BAD_VIEW = 5
SMALL_NERFACTO = (
    *("--pipeline.model.log2-hashmap-size", 10, "--pipeline.model.num-nerf-samples-per-ray", 4),
    *("--pipeline.datamanager.train-num-rays-per-batch", 64, "--max-num-iterations", 4),
)


@pytest.fixture(scope="module")
def noisy(capture, tmp_path_factory):
    """Every training camera is a few pixels out, and one shows the far side of the scene."""
    folder = write_noisy_capture(tmp_path_factory.mktemp("noisy"), capture, Noise(0.15, 0.15, 0.02, 0.05))
    content = json.loads((folder / "transforms.json").read_text())
    frame = content["frames"][BAD_VIEW]
    frame["transform_matrix"] = (np.diag([-1, -1, 1, 1]) @ frame["transform_matrix"]).tolist()
    (folder / "transforms.json").write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="module")
def run(noisy, tmp_path_factory):
    return train(
        "tensorf-camp", tmp_path_factory.mktemp("camp"), "--data", noisy, "--max-num-iterations", 800, *SMALL_MODEL
    )


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    """The real command's folder and output, on a copy of the run in another place."""
    folder = tmp_path_factory.mktemp("export")
    shutil.copytree(run, folder / "moved")
    with started(folder, "ns-camp", "cameras", "--load-config", "moved/config.yml", "--output-dir", "out") as command:
        assert command.exit_status() == 0, command.output
    return folder / "out", command.output


def test_the_cameras_recover_and_the_one_that_cannot_is_named(capture, noisy, exported):
    folder, output = exported
    before, after = (camera_errors(each / "transforms.json", capture, [BAD_VIEW]) for each in (noisy, folder))
    for error in ("rotation_degrees", "position", "focal_pixels"):
        assert after[error] < before[error] / 2, error
    assert [line.rpartition("/")[2] for line in output.splitlines() if "Fits badly" in line] == [f"r_{BAD_VIEW}.png"]
    assert np.asarray(Image.open(folder / "camera_changes.png")).std() > 10


def test_cameras_recover_from_fourteen_degrees_out(capture, tmp_path):
    noisy = write_noisy_capture(tmp_path / "noisy", capture, BARF_NOISE)
    run = train("tensorf-camp", tmp_path / "outputs", "--data", noisy, "--max-num-iterations", 800, *SMALL_MODEL)
    assert open_run(run / "config.yml").growth_delay() > 0
    export_cameras(run / "config.yml", tmp_path / "out")
    before, after = (camera_errors(each / "transforms.json", capture) for each in (noisy, tmp_path / "out"))
    assert before["rotation_degrees"] > 12 and after["rotation_degrees"] < 1


def test_good_cameras_start_as_given_with_no_lead_in(capture, tmp_path):
    pipeline = open_run(train("tensorf-camp", tmp_path, "--data", capture, "--max-num-iterations", 1) / "config.yml")
    assert pipeline.config.model.camera_optimizer.lead_in == 0
    assert pipeline.model.camera_optimizer.latents.abs().max() < 2e-5


def test_stock_methods_get_the_training_rays_and_seed_points_from_the_export(run, exported):
    parser = NerfstudioDataParserConfig(
        data=exported[0], orientation_method="none", center_method="none", auto_scale_poses=False, load_3D_points=True
    ).setup()
    stock, datamanager = parser.get_dataparser_outputs("train"), open_run(run / "config.yml").datamanager
    ours, (rays, batch) = datamanager.train_dataparser_outputs, datamanager.next_train(0)
    order = torch.tensor([stock.image_filenames.index(path) for path in ours.image_filenames])
    assert parser.get_dataparser_outputs("test").image_filenames == datamanager.eval_dataset.image_filenames

    expected = stock.cameras.generate_rays(order[batch["indices"][:, :1]], batch["indices"][:, 1:] + 0.5)
    turn, shift = ours.dataparser_transform.float().split([3, 1], dim=1)
    torch.testing.assert_close(ours.dataparser_scale * (expected.origins @ turn.T + shift.T), rays.origins)
    torch.testing.assert_close(expected.directions @ turn.T, rays.directions)
    distances = DemoScene("orbit").signed_distance(stock.metadata["points3D_xyz"].numpy())
    assert len(distances) > 5000 and np.median(np.abs(distances)) < 0.08


def test_eval_scores_held_out_views_before_and_after_fitting_their_cameras(run):
    scores = evaluate(run)
    assert scores["psnr_refined"] > max(scores["psnr"], 23)
    assert scores["ssim_refined"] > scores["ssim"]


def test_a_held_out_camera_is_fitted_from_far_out(run):
    pipeline = open_run(run / "config.yml")
    dataset = pipeline.datamanager.eval_dataset
    camera, batch = dataset.cameras[:1], dataset[0]

    def score(camera):
        return psnr(pipeline.model.get_outputs_for_camera(camera)["rgb"], batch["image"])

    best = score(pipeline.model.fitted(camera, batch))
    camera.camera_to_worlds = camera.camera_to_worlds + torch.tensor([0, 0, 0, 0.1])
    assert score(camera) < best - 4
    assert score(pipeline.model.fitted(camera, batch)) > best - 0.3


def test_a_training_camera_that_is_stuck_far_from_its_pose_is_relocated(run):
    pipeline = open_run(run / "config.yml")
    optimizer, view = pipeline.model.camera_optimizer, 2
    right = optimizer.training_cameras().camera_to_worlds[view]
    optimizer.latents.data[view, :3] += torch.tensor([0.04, -0.04, 0.04])
    wrong = optimizer.training_cameras().camera_to_worlds[view]
    poses = relocated_poses(pipeline.model, pipeline.datamanager.train_dataset)

    def degrees(pose):
        return np.degrees(Rotation.from_matrix(right[:, :3].T @ pose[:, :3]).magnitude())

    assert degrees(wrong) > 18 and degrees(poses[view]) < 2
    assert poses.keys() <= {view, BAD_VIEW}


def test_training_views_are_rendered_from_their_refined_cameras(run, tmp_path):
    names = ["rgb", "gt-rgb"]
    DatasetRender(run / "config.yml", tmp_path, "png", split="train", rendered_output_names=names).main()
    pictures = (sorted((tmp_path / "train" / name).iterdir()) for name in names)
    drawn, truth = ([torch.tensor(np.asarray(Image.open(path)) / 255) for path in paths] for paths in pictures)
    assert np.median([psnr(*pair) for pair in zip(drawn, truth, strict=True)]) > 25


def test_an_export_never_replaces_a_capture_and_needs_refined_cameras(run, noisy, trained, tmp_path):
    (tmp_path / "transforms.json").write_text("{}")
    for folder in (noisy, tmp_path):
        with pytest.raises(UserError, match="holds a capture"):
            export_cameras(run / "config.yml", folder)
    with pytest.raises(UserError, match="refined no cameras"):
        export_cameras(trained / "config.yml", tmp_path / "out")
    with pytest.raises(UserError, match="no run at"):
        export_cameras(tmp_path / "config.yml", tmp_path / "out")


def test_a_resumed_run_keeps_its_corrections(noisy, tmp_path):
    flags = ("--data", noisy, "--max-num-iterations", 80, *SMALL_MODEL)
    unbroken = model_tensors(train("tensorf-camp", tmp_path / "whole", *flags))
    with at_step(40, lambda _: signal.raise_signal(signal.SIGTERM)), pytest.raises(SystemExit):
        train("tensorf-camp", tmp_path / "half", *flags)
    resumed = model_tensors(train("tensorf-camp", tmp_path / "rest", "--load-dir", run_folder(tmp_path / "half")))
    name = "_model.camera_optimizer.latents"
    assert unbroken[name].abs().max() > 1e-3 and torch.equal(resumed[name], unbroken[name])


def test_the_viewers_frustums_stand_at_the_refined_poses(run):
    pipeline = open_run(run / "config.yml")
    given = pipeline.datamanager.train_dataset.cameras.camera_to_worlds[:, :, 3].numpy()
    latents = pipeline.model.camera_optimizer.latents
    with opened_viewer(pipeline, run) as (viewer, _):
        (painter,) = viewer.painters.values()

        def are_drawn_at(positions):
            drawn = {view: handle.position for view, handle in list(painter.frustums.handles.items())}
            return len(drawn) > 3 and np.allclose(
                list(drawn.values()), positions[list(drawn)] * VISER_NERFSTUDIO_SCALE_RATIO, atol=1e-3
            )

        refined = pipeline.training_cameras().camera_to_worlds[:, :, 3].numpy()
        wait_until(lambda: are_drawn_at(refined))
        assert not are_drawn_at(given)

        with viewer.turn():  # as a step of training would
            latents.data.zero_()
            viewer.status.show("finished", Report(2, 2))
        wait_until(lambda: are_drawn_at(given))


def test_ns_export_cameras_gives_refined_poses_and_takes_blender_data(run, trained, tmp_path):
    from nerfstudio.scripts.exporter import ExportCameraPoses  # slow to import

    def exported_poses(folder):
        ExportCameraPoses(folder / "config.yml", tmp_path).main()
        return torch.tensor(
            [frame["transform"] for frame in json.loads((tmp_path / "transforms_train.json").read_text())]
        )

    assert exported_poses(trained).shape == (24, 3, 4)
    rays, batch = open_run(run / "config.yml").datamanager.next_train(0)
    torch.testing.assert_close(exported_poses(run)[batch["indices"][:, 0], :, 3], rays.origins)


def test_a_reduced_fisheye_capture_with_one_mask_is_exported_whole_for_stock_methods(tmp_path):
    capture = write_demo_capture(tmp_path / "capture", "forward", num_views=9, size=(48, 36), camera_model="fisheye")
    Image.new("RGB", (24, 18), "white").save(capture / "mask.png")
    with editing(capture) as given:
        given["frames"][1]["mask_path"] = "mask.png"
    flags = ("--max-num-iterations", 3, "--pipeline.datamanager.downscale-factor", 2, *SMALL_MODEL)
    export_cameras(
        train("tensorf-camp", tmp_path / "outputs", "--data", capture, *flags) / "config.yml", tmp_path / "out"
    )
    stock = NerfstudioDataParserConfig(data=tmp_path / "out").setup().get_dataparser_outputs("train")
    assert InputDataset(stock)[0]["mask"].shape == (36, 48, 1)
    assert stock.cameras.camera_type.eq(CameraType.FISHEYE.value).all()
    torch.testing.assert_close(stock.cameras.fx, torch.full((7, 1), given["fl_x"]), rtol=0.01, atol=0)


def test_nerfacto_camp_trains_offline_moves_its_cameras_and_fits_held_out_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("torchmetrics.image.lpip._NoTrainLpips", None)  # what would download the weights
    capture = write_demo_capture(tmp_path / "capture", "forward", num_views=8, size=(16, 12))
    run = train("nerfacto-camp", tmp_path / "outputs", "--data", capture, *SMALL_NERFACTO)
    assert not [name for name in model_tensors(run) if "lpips" in name]
    assert 0 < model_tensors(run)["_model.camera_optimizer.latents"].abs().max() < 2e-4  # far below Adam's own step
    assert {"psnr", "psnr_refined"} <= evaluate(run).keys()

    cloud = ExportPointCloud(run / "config.yml", tmp_path / "cloud", num_points=200, num_rays_per_batch=256)
    cloud.main()  # by default it asks for the model's normals
    assert len(trimesh.load(tmp_path / "cloud" / "point_cloud.ply").vertices) > 100

    # Four steps learn no scene, so the photo to fit is the model's own picture.
    scene = open_scene(run)
    model, camera = scene.model, scene.cameras[:1]
    photo = model.get_outputs_for_camera(camera)["rgb"]
    camera.cx = camera.cx + 1

    def error(camera):
        return (model.get_outputs_for_camera(camera)["rgb"] - photo).square().mean()

    assert error(model.fitted(camera, {"image": photo})) < error(camera) / 4


class HalfPrecision(torch.nn.Module):
    """Rounds a network's outputs and their gradients, as a module of tiny-cuda-nn does."""

    dtype = torch.half

    def __init__(self, network):
        super().__init__()
        self.network, self.grads = network, []

    def forward(self, inputs):
        outputs = self.network(inputs).half()
        if outputs.requires_grad:
            outputs.register_hook(self.grads.append)
        return outputs.float()


def test_nerfacto_camp_scales_the_gradients_of_a_field_in_half_precision(capture, tmp_path, monkeypatch):
    populate, heads = NerfactoCampModel.populate_modules, []

    def populate_in_half(model):
        populate(model)
        model.field.mlp_head = HalfPrecision(model.field.mlp_head)
        heads.append(model.field.mlp_head)

    monkeypatch.setattr(NerfactoCampModel, "populate_modules", populate_in_half)
    run = train("nerfacto-camp", tmp_path, "--data", capture, *SMALL_NERFACTO)
    assert heads[0].grads[-1].abs().median() > torch.finfo(torch.half).smallest_normal
    assert 0 < model_tensors(run)["_model.camera_optimizer.latents"].abs().max() < 2e-4
