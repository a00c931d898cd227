import struct

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks.clips import orbit_pose, write_clip
from core_ns.capture.posing.decoding import require_within_limits
from core_ns.capture.posing.selection import Survey
from core_ns.capture.posing.sources import list_sources
from core_ns.capture.posing.video import rewrite_video_frames, write_video_frames
from tests.core_ns.capture.posing.shots import ROOM, SECRET, SIZE
from tests.core_ns.captures import refused

COLOURS = np.array([[[190, 50, 40], [50, 160, 70], [40, 60, 180]], [[20, 20, 20], [120, 120, 120], [190, 150, 120]]])
CHART = COLOURS.astype(np.uint8).repeat(32, axis=0).repeat(32, axis=1)
SECONDS = range(4)
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


def frames_of(clip):
    return write_video_frames(clip, clip.parent, lambda *step: None)


def first_colours(clip):
    with Image.open(frames_of(clip)[0].path) as image:
        assert not image.getexif() and "icc_profile" not in image.info
        return np.asarray(image)[16::32, 16::32]


@pytest.mark.parametrize(
    ("name", "codec", "rotation"),
    [("a.mp4", "libx264", 0), ("a.MOV", "libx265", -90), ("a.mov", "libx264", 90), ("a.mp4", "libx264", 180)],
)
def test_frames_are_as_a_player_shows_them(tmp_path, name, codec, rotation):
    stored = np.ascontiguousarray(np.rot90(CHART, -rotation // 90))
    clip = write_clip(tmp_path / name, [stored] * 4, SECONDS, codec, rotation, {"title": SECRET})
    assert np.abs(first_colours(clip) - COLOURS).max() <= 4
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.glob("images/*"))


def hlg(nits):
    """BT.2100's inverse OOTF and OETF, for a display of 1,000 nits."""
    light = nits / 1000
    scene = light * (light @ [0.2627, 0.678, 0.0593])[..., None] ** (-0.2 / 1.2)
    curve = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), curve)


def pq(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def write_hdr(path, nits, curve):
    picture = (65535 * curve(nits)).round().astype(np.uint16)
    tags = {"color_trc": 18 if curve is hlg else 16, "color_primaries": 9, "colorspace": 9}
    return write_clip(path, [picture] * 4, SECONDS, "libx265", pix_fmt="yuv420p10le", **tags)


@pytest.mark.parametrize("curve", [hlg, pq])
def test_hdr_keeps_its_colours(tmp_path, curve):
    light = np.where(CHART <= 10, CHART / 255 / 12.92, ((CHART / 255 + 0.055) / 1.055) ** 2.4)
    clip = write_hdr(tmp_path / "hdr.mov", 203 * light @ BT709_TO_BT2020.T, curve)
    assert np.abs(first_colours(clip) - COLOURS).max() <= 5


def test_hdr_highlights_are_not_clipped(tmp_path):
    nits = np.array([[100, 203, 300, 500, 1000.0]]).repeat(64, axis=0).repeat(32, axis=1)
    levels = first_colours(write_hdr(tmp_path / "hdr.mov", np.dstack([nits] * 3), hlg))[0, :, 1].astype(int)
    assert (np.diff(levels) > 0).all() and levels[1] > 225


def test_frames_are_sharp_and_spaced_by_travel_whatever_the_frame_rate():
    """The camera rests for half of the time, and the rate drops to a third half way through its walk."""
    seconds = np.concatenate([np.arange(0, 9, 1 / 30), np.arange(9, 12, 1 / 10)])
    shifts, survey = (100 * np.maximum(seconds - 6, 0)).round().astype(int), Survey()
    wall = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (120, 1080), np.uint8), None, 1)
    is_blurred = (np.arange(len(seconds)) % 2 == 1) & (seconds < 8.9)
    for time, shift, blurred in zip(seconds, shifts, is_blurred, strict=True):
        grey = np.ascontiguousarray(wall[:, shift : shift + 480])
        survey.add(cv2.blur(grey, (7, 1)) if blurred else grey, time)
    chosen = survey.choose()
    assert not is_blurred[chosen].any()
    resting, early, late = np.histogram(seconds[chosen], [0, 6, 9, 12])[0]
    assert resting <= 3 and abs(early - late) <= 3 and np.diff(shifts[chosen]).max() <= 30


def test_frames_are_written_again_by_their_names(tmp_path):
    seconds = np.cumsum(np.random.default_rng(0).uniform(0.2, 0.6, 12))
    clip = write_clip(tmp_path / "a.mp4", (ROOM.photo(orbit_pose(9 * time), SIZE) for time in seconds), seconds)
    frames = frames_of(clip)[1::3]
    (again := tmp_path / "again").mkdir()
    names = [f"images/{frame.path.name}" for frame in frames]
    rewrite_video_frames(clip, [*names, "images/frame_000099.jpg", "other.png"], again, lambda *step: None)
    assert {path.name: path.read_bytes() for path in again.glob("images/*")} == {
        frame.path.name: frame.path.read_bytes() for frame in frames
    }


def test_a_clip_of_two_seconds_is_refused(tmp_path):
    with refused("a.mp4 lasts 2.0 s", "Film for 20 s"):
        frames_of(write_clip(tmp_path / "a.mp4", [CHART] * 60, np.arange(60) / 30))


@pytest.mark.parametrize(
    ("picture", "seconds", "phrase"), [(CHART, [0, 900, 1900], "over 30 minutes"), (CHART[:32], SECONDS, "is 96x32")]
)
def test_limits_are_checked_from_the_header(tmp_path, picture, seconds, phrase):
    with refused("a.mp4", phrase):
        require_within_limits(write_clip(tmp_path / "a.mp4", [picture] * len(seconds), seconds))


def test_files_that_hold_no_video_are_named(tmp_path):
    clip = write_clip(tmp_path / "cut.mp4", [CHART] * 4, SECONDS)
    clip.write_bytes(clip.read_bytes()[:400])
    with refused("cut.mp4 cannot be read as a video"):
        require_within_limits(clip)
    with av.open(tmp_path / "sound.mp4", "w") as container:
        stream, silence = container.add_stream("aac"), av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.int16))
        silence.rate = 48000
        container.mux([*stream.encode(silence), *stream.encode()])
    with refused("sound.mp4 holds no video"):
        require_within_limits(tmp_path / "sound.mp4")


def write_damaged(path, damaged):
    content = bytearray(write_clip(path, [CHART] * 20, np.arange(20) / 4, gop_size=4).read_bytes())
    with av.open(path) as container:
        for packet in [packet for packet in container.demux() if packet.size][damaged]:
            content[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("damaged", [slice(7, 8), slice(19, 20)])
def test_a_damaged_packet_is_skipped(tmp_path, damaged):
    frames = frames_of(write_damaged(tmp_path / "a.mp4", damaged))
    assert frames[-1].seconds > 3


def test_a_clip_that_is_mostly_damaged_is_refused(tmp_path):
    with refused("a.mp4 is damaged"):
        frames_of(write_damaged(tmp_path / "a.mp4", slice(4, None)))


def test_a_transport_stream_is_a_video(tmp_path):
    (clip,) = list_sources(write_clip(tmp_path / "a.ts", [CHART] * 4, SECONDS).parent)
    assert np.abs(first_colours(clip) - COLOURS).max() <= 4


def write_dolby_vision(path, profile, base_layer):
    """Adds the configuration box to the sample entry. The index ends the file, so no sample moves."""
    content = bytearray(write_clip(path, [CHART] * 4, SECONDS, "libx265").read_bytes())
    box = struct.pack(">I4sBBHB19x", 32, b"dvvC" if profile > 7 else b"dvcC", 1, 0, profile << 9 | 13, base_layer << 4)
    at = content.rindex(b"moov")
    for parent in b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"hev1":
        at = content.index(parent, at)
        content[at - 4 : at] = (int.from_bytes(content[at - 4 : at]) + len(box)).to_bytes(4)
    at = content.index(b"hvcC", at) - 4
    path.write_bytes(content[:at] + box + content[at:])
    return path


def test_dolby_vision_needs_a_base_layer(tmp_path):
    require_within_limits(write_dolby_vision(tmp_path / "phone.mp4", profile=8, base_layer=4))
    with refused("film.mp4 is Dolby Vision with no HLG or PQ base layer"):
        require_within_limits(write_dolby_vision(tmp_path / "film.mp4", profile=5, base_layer=0))
