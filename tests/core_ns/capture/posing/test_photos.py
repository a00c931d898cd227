from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from benchmarks.clips import FOCAL_LENGTH, orbit_pose
from core_ns.capture.formats import register_formats
from core_ns.capture.posing.copies import without_copies
from core_ns.capture.posing.photos import frame_names, write_photos
from core_ns.capture.posing.sources import MAX_PHOTOS, is_bare, list_sources
from tests.core_ns.capture.posing.shots import ROOM, SECRET, SIZE, exif_of, save_photo
from tests.core_ns.captures import parse, refused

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
        ("cameras.txt", "# Camera list\n1 PINHOLE 800 600 512.5 512.5 400 300"),
        ("poses.txt", "a.jpg, 1e-3, -0.5, 0.25, 1"),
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
        ([f"{number}.{kind}" for number in range(3) for kind in ("HEIC", "MOV")], "holds 3 photo(s)"),
        (["a.CR3", "b.nef", "c.dng", "d.ARW"], "Export the photos as JPEG"),
        (["a.mp4", "b.mp4"], "holds 2 videos. Name one"),
        ([f"{number}.jpg" for number in range(MAX_PHOTOS + 1)], "2,001 photos, and the limit is 2,000"),
    ],
)
def test_folders_outside_the_limits_are_refused(tmp_path, names, phrase):
    touch(tmp_path, names)
    assert is_bare(tmp_path)
    with refused(str(tmp_path), phrase):
        list_sources(tmp_path)


def numbered(pattern, start=0):
    return [pattern.format(number) for number in range(start, start + 4)]


def listed(folder):
    return [path.relative_to(folder).as_posix() for path in list_sources(folder)]


@pytest.mark.parametrize(
    ("pattern", "other"),
    [
        ("Camera Roll/{}.jpg", "Camera Roll/0.jpg.supplemental-metadata.json"),
        ("Camera Roll/{}.jpg", "Camera Roll/notes.txt"),
        ("{}.HIF", "purpose.txt"),
        ("transformer_{}.jpg", "transformer_0.jpg.json"),
        ("pose_{}.jpg", "pose_0.jpg.json"),
        ("pose_{}.JPG", "pose_0.txt"),
    ],
)
def test_notes_and_sidecars_are_no_poses(tmp_path, pattern, other):
    touch(tmp_path, [*numbered(pattern), other])
    assert is_bare(tmp_path) and listed(tmp_path) == numbered(pattern)


@pytest.mark.parametrize("name", ["camera notes.txt", "camera_settings.txt", "poses to try.txt"])
def test_prose_about_the_camera_is_no_poses(tmp_path, name):
    touch(tmp_path, [*FOUR, name], "Shot on 3 May 2026, 14:30\nISO 100, f/2.8, 1/250 s, 35 mm")
    assert is_bare(tmp_path)


@pytest.mark.parametrize("name", ["CameraPoses.csv", "poses/a.jpg.txt", "a.txt.d/camera.json"])
def test_the_file_that_counts_as_poses_is_named(tmp_path, name):
    touch(tmp_path, [*FOUR, name])
    with refused("is not a capture", f"{tmp_path / name} seems to hold poses"):
        parse(tmp_path)


@pytest.mark.parametrize(("first", "second"), [("images_1", "images_2"), ("wide", "normal"), ("front", "mask")])
def test_a_folder_is_skipped_only_if_it_mirrors_other_photos(tmp_path, first, second):
    photos = numbered(first + "/{}.jpg")
    touch(tmp_path / "mirror", photos + numbered(second + "/{}.jpg"))
    assert listed(tmp_path / "mirror") == photos
    touch(tmp_path / "more", photos := photos + numbered(second + "/{}.jpg", start=4))
    assert listed(tmp_path / "more") == sorted(photos)


def test_headers_tell_what_names_do_not(tmp_path):
    (exif := exif_of()).get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2026:05:01 12:00:00"
    for number in range(4):
        save_photo(tmp_path / f"images_1/{number}.jpg", PIXELS)
        save_photo(tmp_path / f"images_2/{number}.jpg", PIXELS)
        save_photo(tmp_path / f"images_4/image{number}.png", PIXELS[::4, ::4])
        save_photo(tmp_path / f"normal/{number}.jpg", PIXELS, exif=exif)
    assert {path.parent.name for path in list_sources(tmp_path)} == {"images_1", "images_2", "normal"}


def test_second_copies_of_a_shot_are_dropped_and_named(tmp_path):
    register_formats()
    save_photo(tmp_path / "0 small.jpg", np.asarray(Image.fromarray(PIXELS).resize((200, 150), Image.LANCZOS)))
    save_photo(tmp_path / "0.heic", PIXELS, quality=80, enc_params={"preset": "ultrafast"})
    save_photo(tmp_path / "0.jpg", PIXELS, quality=75, exif=exif_of())
    save_photo(tmp_path / "1.jpg", step := ROOM.photo(orbit_pose(1), SIZE))
    save_photo(tmp_path / "dim 0.jpg", PIXELS // 12)
    save_photo(tmp_path / "dim 1.jpg", step // 12)
    frames, _ = write_photos(sorted(tmp_path.iterdir()), tmp_path / "capture", lambda *step: None)
    frames, copies = without_copies(frames, lambda *step: None)
    assert [frame.label for frame in frames] == ["0.heic", "1.jpg", "dim 0.jpg", "dim 1.jpg"]
    assert copies == ["0.jpg (a copy of 0.heic)", "0 small.jpg (a copy of 0.heic)"]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [23_000, 60_000])
def test_a_photo_past_the_limit_is_refused_from_its_header(tmp_path, side):
    content = bytearray(save_photo(photo := tmp_path / "a.bmp", PIXELS).read_bytes())
    content[18:26] = 2 * side.to_bytes(4, "little")
    photo.write_bytes(content)
    with refused("a.bmp has over 500 megapixels"):
        write_photos([photo], tmp_path / "capture", lambda *step: None)
