import struct
import warnings

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps

from core_ns.capture.formats import register_formats
from core_ns.capture.images import has_transparency, read_mask, read_orientation, read_photo, read_pixels, read_size
from tests.core_ns.captures import refused

GREY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5
RAMPS = np.dstack([*np.mgrid[40:200:5, 20:212:4], np.full((32, 48), 90)]).astype(np.uint8)


def saved(image, path, **options):
    register_formats()
    image.save(path, **options)
    return path


@pytest.mark.parametrize(
    "image",
    [Image.fromarray(GREY).convert(mode) for mode in ("L", "P", "LA", "RGB", "RGBA")]
    + [Image.fromarray(GREY.astype(np.uint16) * 257)],
)
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_every_mode_gives_the_same_bytes(tmp_path, image, suffix):
    path = saved(image, tmp_path / f"image{suffix}")
    np.testing.assert_array_equal(read_pixels(path), np.dstack([GREY] * 3))
    assert not has_transparency([path])


def test_a_palette_with_a_transparent_entry(tmp_path):
    path = saved(Image.fromarray(GREY).convert("P"), tmp_path / "image.png", transparency=5)
    assert has_transparency([path])
    np.testing.assert_array_equal(read_pixels(path, mode="RGBA")[..., 3] == 0, GREY == 5)


def test_reducing_does_not_bleed_hidden_colour(tmp_path):
    pixels = np.array([[[200, 0, 0, 255], [0, 255, 0, 0]]] * 2, dtype=np.uint8)
    reduced = read_pixels(saved(Image.fromarray(pixels), tmp_path / "image.png"), (1, 1), "RGBA")
    assert reduced[0, 0].tolist() == pytest.approx([200, 0, 0, 128], abs=1)


def test_a_reduced_jpeg_of_odd_size_stays_aligned(tmp_path):
    ramp = np.tile(np.arange(203, dtype=np.uint8), (101, 1))
    reduced = read_pixels(saved(Image.fromarray(ramp), tmp_path / "image.JPG", quality=98), (25, 12))
    assert abs((reduced[5, :, 0] - ((np.arange(25) + 0.5) * 203 / 25 - 0.5)).mean()) < 0.6


def test_a_jpeg_may_have_a_tail_but_not_lack_one(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (48, 64), dtype=np.uint8)
    path = saved(Image.fromarray(noise), tmp_path / "photo.jpg")
    content = path.read_bytes()
    path.write_bytes(content + b"the video of a motion photo")
    assert read_size(path) == (64, 48)
    path.write_bytes(content[:-500])
    for read in (read_size, read_pixels):
        with refused("photo.jpg", "truncated"):
            read(path)


@pytest.mark.parametrize(("dtype", "level"), [(np.uint8, 255), (np.uint8, 1), (np.uint16, 1), (bool, 1)])
def test_a_reduced_mask_keeps_only_clean_pixels(tmp_path, dtype, level):
    mask = np.full((4, 4), level, dtype=dtype)
    mask[0, 3] = 0
    path = saved(Image.fromarray(mask), tmp_path / "mask.png")
    assert read_mask(path, (2, 2)).tolist() == [[True, False], [True, True]]
    with refused("mask.png is 4x4", "its photo"):
        read_mask(path, (40, 10))


@pytest.mark.parametrize("name", ["photo.bmp", "photo.tif", "photo.webp", "photo.avif", "photo.heic"])
def test_a_format_with_no_end_marker_is_refused_when_cut_short(tmp_path, name):
    path = saved(Image.fromarray(RAMPS), tmp_path / name)
    assert read_size(path) == (48, 32)
    path.write_bytes(path.read_bytes()[:-40])
    with refused(name):
        read_size(path)


def assert_close(actual, expected, levels):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).mean() <= levels


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif", ".heic", ".float.tif"])
def test_every_format_gives_the_stored_and_the_displayed_picture(tmp_path, suffix, orientation):
    image, path = Image.fromarray(RAMPS), tmp_path / f"photo{suffix}"
    image.getexif()[ExifTags.Base.Orientation] = orientation
    displayed = np.asarray(ImageOps.exif_transpose(image))
    if suffix == ".float.tif":
        tag = (ExifTags.Base.Orientation, "H", 1, orientation)
        tifffile.imwrite(path, RAMPS / np.float32(255), photometric="rgb", extratags=[tag], compression="zlib")
    else:
        saved(image, path, exif=image.getexif().tobytes())
    assert read_orientation(path) == orientation
    assert (read_size(path, "stored"), read_size(path, "displayed")) == ((48, 32), displayed.shape[1::-1])
    assert_close(read_pixels(path, picture="stored"), RAMPS, 3)
    assert_close(read_photo(path), displayed, 3)
    assert_close(read_photo(path, 24), displayed[::2, ::2], 4)
    assert_close(read_pixels(path), displayed if suffix.endswith((".tif", ".heic")) else RAMPS, 3)


def test_damaged_exif_data_and_profiles_are_ignored(tmp_path):
    path = saved(Image.fromarray(RAMPS), tmp_path / "photo.png", exif=b"Exif\0\0no header", icc_profile=b"no profile")
    np.testing.assert_array_equal(read_photo(path), RAMPS)


def display_p3():
    """sRGB's profile with the primaries of Display P3, which has the same tone curve."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {b"rXYZ": (0.5151, 0.2412, -0.001), b"gXYZ": (0.292, 0.6922, 0.0419), b"bXYZ": (0.1571, 0.0666, 0.7841)}
    for tag, xyz in primaries.items():
        (start,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(65536 * value) for value in xyz))
    return bytes(profile)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg", ".webp", ".avif", ".heic"])
def test_a_colour_profile_is_applied(tmp_path, suffix):
    # sRGB's pure red is (0.9175, 0.2003, 0.1386) in Display P3.
    image = Image.new("RGB" if suffix == ".jpg" else "RGBA", (16, 16), (234, 51, 35, 200))
    path = saved(image, tmp_path / f"photo{suffix}", icc_profile=display_p3(), quality=100)
    alpha = 255 if suffix == ".jpg" else 200
    assert read_photo(path, mode="RGBA")[8, 8].tolist() == pytest.approx([255, 0, 0, alpha], abs=5)
    assert read_pixels(path, mode="RGBA")[8, 8].tolist() == pytest.approx([234, 51, 35, alpha], abs=2)


@pytest.mark.parametrize("white", [1, 255, 65535])
@pytest.mark.parametrize("levels", [GREY, RAMPS], ids=["grey", "colour"])
def test_floats_are_scaled_to_bytes(tmp_path, levels, white):
    photometric = "rgb" if levels.ndim == 3 else None
    tifffile.imwrite(tmp_path / "photo.tif", levels * np.float32(white / 255), photometric=photometric)
    np.testing.assert_array_equal(read_photo(tmp_path / "photo.tif"), Image.fromarray(levels).convert("RGB"))


def test_200_megapixels_are_read_with_no_warning(tmp_path):
    path = saved(Image.new("L", (16320, 12240), 99), tmp_path / "photo.jpg")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert read_size(path) == (16320, 12240)
        np.testing.assert_array_equal(read_photo(path, 400), np.full((300, 400, 3), 99))


def test_a_size_that_no_camera_has_is_refused_from_the_header(tmp_path):
    path = saved(Image.new("L", (24, 16)), tmp_path / "photo.jpg")
    path.write_bytes(path.read_bytes().replace(struct.pack(">HH", 16, 24), struct.pack(">HH", 60000, 60000), 1))
    with refused("photo.jpg", "3600000000 pixels"):
        read_size(path)
