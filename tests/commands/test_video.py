import av
import numpy as np
import pytest
from nerfstudio.scripts.render import SpiralRender
from PIL import Image

import fastfields
from core_ns.export.video import writing
from tests.commands.in_process import assert_refused, succeed

SHORT = "--seconds", 1, "--fps", 8
SMALL = "--size", 80, 64, *SHORT


def decoded(path):
    with av.open(str(path)) as file:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]) / 255


def pictures(folder):
    return np.stack([np.asarray(Image.open(path)) for path in sorted(folder.glob("*.png"))]) / 255


def test_a_turntable_is_an_mp4_for_browsers_or_pngs_with_alpha_and_both_show_the_same(trained, tmp_path):
    flags, video = ("--load-config", trained, *SMALL), tmp_path / "a: b%d.MP4"
    succeed("ns-tensorf video", *flags, "--output", video, "--background", "#20c040")
    succeed("ns-tensorf video", *flags, "--output", tmp_path / "frames")
    with av.open(str(video)) as file:
        codec = file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.colorspace, file.duration) == ("h264", "yuv420p", 1, av.time_base)
    assert video.read_bytes().index(b"moov") < video.read_bytes().index(b"mdat")

    frames, green = pictures(tmp_path / "frames"), np.array([0x20, 0xC0, 0x40]) / 255
    colours, alpha = frames[..., :3], frames[..., 3:]
    assert frames.shape == (8, 64, 80, 4) and (alpha == 1).mean() > 0.1
    assert np.abs(decoded(video) - (alpha * colours + (1 - alpha) * green)).mean() < 0.03
    np.testing.assert_allclose(decoded(video)[:, 0, 0].mean(0), green, atol=0.015)
    # The object is whole and large, and the step from the last frame to the first is like the others.
    rows, columns = (np.flatnonzero((alpha > 0.5).any((0, other, 3))) for other in (2, 1))
    assert 0 < rows[0] < 8 and 56 < rows[-1] < 63 and 0 < columns[0] < columns[-1] < 79
    changes = np.abs(np.roll(colours * alpha, 1, 0) - colours * alpha).mean((1, 2, 3))
    assert 0.01 < changes.min() < changes.max() < 2 * changes.min()

    fastfields.load(trained).video(tmp_path / "frames", size=(33, 33), seconds=0.1, background="black")
    assert pictures(tmp_path / "frames").shape == (3, 33, 33, 3)


def test_a_frame_far_finer_than_the_photos_is_drawn_smaller_and_looks_the_same(trained, tmp_path, monkeypatch):
    scene, frames = fastfields.load(trained), []
    for oversampling in (writing._OVERSAMPLING, 1000):
        monkeypatch.setattr(writing, "_OVERSAMPLING", oversampling)
        scene.video(tmp_path / "frames", size=(601, 500), seconds=1, fps=1, background="white")
        frames.append(pictures(tmp_path / "frames"))
    shifts = (0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)
    error, *shifted = (np.abs(np.roll(frames[0], shift, (1, 2)) - frames[1]).mean() for shift in shifts)
    assert frames[0].shape == (1, 500, 601, 3) and 0 < error < min(*shifted, 2 / 255), "only edges are softer"


def test_planes_sway_and_show_no_edge(planes_run, facing_capture, tmp_path):
    succeed("ns-mpi video", "--load-config", planes_run, "--output", tmp_path / "sway.mp4", "--size", 64, 48, *SHORT)
    frames = decoded(tmp_path / "sway.mp4")
    photo = Image.open(facing_capture / "images" / "frame_00016.png").crop((4, 3, 60, 45)).resize((64, 48))
    assert np.abs(frames - np.asarray(photo) / 255).mean() < 0.12
    assert np.abs(frames[2] - frames[6]).mean() > 0.01
    assert min(frames[:, [0, -1]].mean((2, 3)).min(), frames[:, :, [0, -1]].mean((1, 3)).min()) > 0.2
    fastfields.load(planes_run).video(tmp_path / "one.mp4", seconds=1, fps=1)
    assert decoded(tmp_path / "one.mp4").shape == (1, 720, 960, 3)
    flags = "--load-config", planes_run, "--output", tmp_path / "other.mp4"
    assert_refused("ns-mpi video", tmp_path, "ns-tensorf video", *flags)


@pytest.mark.parametrize(
    ("cause", "name", "flags"),
    [
        ("must end in .mp4", "a.gif", ()),
        ("would be lost", "mine.mp4", ()),
        ("sides are even", "a.mp4", ("--size", 65, 64)),
        ("between 16 and 4096", "a", ("--size", 64, 10**6)),
        ("between 1 and 36,000 frames", "a.mp4", ("--seconds", "nan")),
        ("opaque colour", "a.mp4", ("--background", "transparent")),
        ("needs --obb-scale", "a.mp4", ("--obb-center", 0, 0, 0)),
        ("no surface in the box", "a.mp4", ("--obb-center", 9, 9, 9, "--obb-scale", 1, 1, 1)),
    ],
)
def test_a_refused_video_changes_nothing(trained, cause, name, flags, tmp_path):
    (tmp_path / "mine.mp4").write_text("mine")
    assert_refused(cause, tmp_path, "ns-tensorf video", "--load-config", trained, "--output", tmp_path / name, *flags)


def test_the_spiral_stands_as_its_photo_does(planes_run, facing_capture, tmp_path):
    options = {"seconds": 1, "frame_rate": 2, "radius": 0.01, "output_format": "images", "image_format": "png"}
    SpiralRender(planes_run / "config.yml", tmp_path / "frames", **options).main()
    photo = np.asarray(Image.open(facing_capture / fastfields.load(planes_run).held_out_cameras[0].name)) / 255
    assert np.abs(pictures(tmp_path / "frames") - photo).mean() < 0.07
