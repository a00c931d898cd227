import json

import av
import numpy as np
import pytest
from nerfstudio.scripts.render import DatasetRender, RenderCameraPath, RenderInterpolated, SpiralRender
from PIL import Image

from benchmarks.blender import write_camera_path
from core_ns.demo.generate import write_demo_capture
from tests.commands.plan import SIDE, SMALL_MODEL
from tests.commands.processes import started
from tests.runs import evaluate, train

AS_IMAGES = {"output_format": "images", "image_format": "png"}


@pytest.fixture(scope="module")
def trained_on_all(tmp_path_factory):
    folder = tmp_path_factory.mktemp("all")
    capture = write_demo_capture(folder / "capture", "forward", num_views=5, size=(32, 24))
    flags = ("--data", capture, "--max-num-iterations", 80, *SMALL_MODEL, "auto-data", "--train-on-all", True)
    return train("tensorf-vm", folder / "outputs", *flags)


@pytest.fixture(params=["trained", "trained_on_all"])
def run(request):
    return request.getfixturevalue(request.param)


def read_frames(folder):
    return np.stack([np.asarray(Image.open(path).convert("RGB")) for path in sorted(folder.rglob("*.png"))]) / 255


def assert_shows_motion(frames):
    assert frames.std(axis=(1, 2)).min() > 0.03
    assert np.abs(frames[0] - frames[len(frames) // 2]).mean() > 0.001


def test_ns_render_writes_a_video_of_the_test_views(capture, trained, tmp_path):
    path = write_camera_path(tmp_path / "path.json", capture, trained, frames=3, side=SIDE)
    flags = ("--load-config", trained / "config.yml", "--camera-path-filename", path)
    outputs = ("--rendered-output-names", "rgb", "depth", "accumulation", "normals")
    with started(tmp_path, "ns-render", "camera-path", *flags, *outputs) as command:
        assert command.exit_status() == 0
    with av.open(str(tmp_path / "renders" / "output.mp4")) as video:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]) / 255
    assert frames.shape == (3, SIDE, 4 * SIDE, 3)
    photo = Image.open(capture / "test" / "r_0.png")
    on_white = np.asarray(Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo))[..., :3] / 255
    assert np.abs(frames[0, :, :SIDE] - on_white).mean() < 0.05


def test_a_camera_path_honours_the_crop_box(capture, trained, tmp_path):
    path = write_camera_path(tmp_path / "path.json", capture, trained, frames=1, side=SIDE)
    blue_shares = []
    for side in (4, 0.5):
        crop = {"crop_bg_color": {"r": 0, "g": 0, "b": 255}, "crop_center": [0, 0, 0], "crop_scale": [side] * 3}
        path.write_text(json.dumps(json.loads(path.read_text()) | {"crop": crop}))
        RenderCameraPath(trained / "config.yml", tmp_path / "frames", camera_path_filename=path, **AS_IMAGES).main()
        blue_shares.append((read_frames(tmp_path / "frames") == (0, 0, 1)).all(axis=-1).mean())
    assert 0.1 < blue_shares[0] < blue_shares[1] - 0.1
    assert blue_shares[1] < 1


def test_camera_path(run, tmp_path):
    poses = [[1, 0, 0, x, 0, 0, -1, -2, 0, 1, 0, 0.3, 0, 0, 0, 1] for x in (0, 0.2)]
    cameras = [{"camera_to_world": list(map(float, pose)), "fov": 50} for pose in poses]
    path = tmp_path / "path.json"
    path.write_text(json.dumps({"render_width": 40, "render_height": 30, "seconds": 1, "camera_path": cameras}))
    RenderCameraPath(run / "config.yml", tmp_path / "frames", camera_path_filename=path, **AS_IMAGES).main()
    assert_shows_motion(read_frames(tmp_path))


def test_interpolate(run, tmp_path):
    RenderInterpolated(run / "config.yml", tmp_path / "frames", interpolation_steps=2, **AS_IMAGES).main()
    assert_shows_motion(read_frames(tmp_path))


def test_spiral(run, tmp_path):
    SpiralRender(run / "config.yml", tmp_path / "frames", seconds=1, frame_rate=5, **AS_IMAGES).main()
    assert_shows_motion(read_frames(tmp_path))


def test_dataset(run, tmp_path):
    DatasetRender(run / "config.yml", tmp_path, split="train+test", image_format="png").main()
    for split in ("train", "test"):
        assert {"rgb", "gt-rgb", "depth", "accumulation", "normals"} <= {p.name for p in (tmp_path / split).iterdir()}
        assert np.abs(read_frames(tmp_path / split / "rgb") - read_frames(tmp_path / split / "gt-rgb")).mean() < 0.1


def test_dataset_at_a_smaller_size(trained, tmp_path):
    DatasetRender(trained / "config.yml", tmp_path, image_format="png", downscale_factor=2).main()
    assert read_frames(tmp_path / "test" / "rgb").shape[1:] == (SIDE // 2, SIDE // 2, 3)


def test_ns_eval_labels_scores_of_training_views(trained_on_all):
    scores = evaluate(trained_on_all)
    assert scores["train_psnr"] > 15
    assert "psnr" not in scores
