from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from benchmarks.clips import FOCAL_LENGTH, orbit_pose
from core_ns.capture.formats import register_formats
from core_ns.capture.posing.photos import frame_names, write_photos
from core_ns.capture.posing.sources import MAX_PHOTOS, is_bare, list_sources
from tests.core_ns.capture.posing.shots import ROOM, SECRET, SIZE, exif_of, save_photo
from tests.core_ns.captures import refused

PIXELS = ROOM.photo(orbit_pose(0), SIZE)
FOUR = ["a.jpg", "b.JPG", "c.heic", "more/d.png"]


def touch(folder, names, content=""):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


@pytest.mark.parametrize("suffix", [".jpg", ".heic", ".png", ".webp"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_frame_is_upright_and_keeps_nothing_personal(tmp_path, suffix, orientation):
    register_formats()
    (text := PngImagePlugin.PngInfo()).add_text("Author", SECRET)
    notes = {"comment": SECRET, "xmp": SECRET.encode(), "pnginfo": text}
    if orientation == 6:
        notes["icc_profile"] = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    stored, exif = np.rot90(PIXELS, orientation == 6), exif_of(orientation=orientation).tobytes()
    photo = save_photo(tmp_path / f"a{suffix}", stored, exif=exif, **notes)
    if suffix == ".jpg":  # as the clip of a motion photo is
        photo.write_bytes(photo.read_bytes() + SECRET.encode() + b"\xff\xd9")

    ((frame,), _) = write_photos([photo], tmp_path / "capture", lambda *step: None)
    assert SECRET.encode() in photo.read_bytes() and SECRET.encode() not in frame.path.read_bytes()
    with Image.open(frame.path) as image:
        assert not image.getexif() and not image.info.keys() & {"icc_profile", "xmp", "comment"}
        assert np.abs(np.asarray(image) - PIXELS.astype(int)).mean() < 6
    assert frame.focal_length == pytest.approx(FOCAL_LENGTH * max(SIZE), rel=0.02)


def test_frames_follow_the_time_at_which_they_were_taken(tmp_path):
    for name, second in ("a.jpg", 30), ("b.jpg", 10), ("c.jpg", 20):
        (exif := exif_of()).get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2026:05:01 12:00:{second}"
        save_photo(tmp_path / name, PIXELS, exif=exif)
    frames, _ = write_photos(sorted(tmp_path.iterdir()), tmp_path / "capture", lambda *step: None)
    assert [frame.label for frame in frames] == ["b.jpg", "c.jpg", "a.jpg"]


def test_frames_keep_the_names_of_their_photos_and_never_share_one():
    names = ["x/1.HEIC", "x/2.heic", "x/2.jpg", "x/3.tif", "y/1.png"]
    expected = ["x/1.jpg", "x/2.heic.jpg", "x/2.jpg", "x/3.png", "y/1.png"]
    assert frame_names([Path("/photos", name) for name in names]) == [f"images/{name}" for name in expected]


def test_only_the_photos_of_a_folder_are_listed(tmp_path):
    photos = [f"images/{name}" for name in FOUR]
    others = ["images/._a.jpg", "images/a.mov", "images_2/a.jpg", "masks/a.png", "notes.txt", "a.jpg.json"]
    touch(tmp_path, [*photos, *others, "outputs/run/config.yml", "outputs/run/render.png"], "{}")
    assert is_bare(tmp_path)
    assert list_sources(tmp_path) == [tmp_path / name for name in photos]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, "") for name in ("transforms.json", "transforms.json.bak", "poses_bounds.npy", "cameras.xml")),
        *((name, "") for name in ("sparse/0/images.bin", "model/cameras.txt", "cams/0.txt", "a.cam", "scene.nvm")),
        ("mine.json", '{"frames": ['),
        ("metadata.json", '{"poses": []}'),
        ("a.xmp", "<xcr:Position>0 0 0</xcr:Position>"),
    ],
)
def test_photos_beside_damaged_or_foreign_poses_are_not_bare(tmp_path, name, content):
    touch(tmp_path, [*FOUR, name], content)
    assert not is_bare(tmp_path)
    assert len(list_sources(tmp_path)) == 4


def test_a_posed_capture_gives_only_the_photos_that_it_was_posed_on(tmp_path):
    photos = [f"images/{number}.jpg" for number in range(4)]
    touch(tmp_path, [*photos, "images/0_depth.png", "images/mask_0.png", "input/0.jpg", "sparse/0/cameras.bin"])
    assert list_sources(tmp_path) == [tmp_path / name for name in photos]


def test_photos_of_a_mask_are_photos(tmp_path):
    touch(tmp_path, [f"mask_{number}.png" for number in range(4)])
    assert len(list_sources(tmp_path)) == 4


def test_a_folder_stands_for_its_one_video(tmp_path):
    touch(tmp_path, ["clip.MOV", "cover.jpg"])
    assert is_bare(tmp_path) and list_sources(tmp_path) == [tmp_path / "clip.MOV"]


@pytest.mark.parametrize(
    ("names", "phrase"),
    [
        (FOUR[:3], "holds 3 photo(s), and at least 4"),
        (["a.mp4", "b.mp4"], "holds 2 videos. Name one"),
        ([f"{number}.jpg" for number in range(MAX_PHOTOS + 1)], "2,001 photos, and the limit is 2,000"),
    ],
)
def test_folders_outside_the_limits_are_refused(tmp_path, names, phrase):
    touch(tmp_path, names)
    with refused(str(tmp_path), phrase):
        list_sources(tmp_path)
