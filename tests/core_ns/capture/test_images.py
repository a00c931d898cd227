import numpy as np
import pytest
from PIL import Image

from core_ns.capture.images import has_transparency, read_mask, read_pixels, read_size
from tests.core_ns.captures import refused

GREY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


def saved(image, path, **options):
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


@pytest.mark.parametrize("name", ["photo.bmp", "photo.tif"])
def test_a_format_with_no_end_marker_is_refused_when_cut_short(tmp_path, name):
    path = saved(Image.new("RGB", (64, 48), "red"), tmp_path / name)
    path.write_bytes(path.read_bytes()[:-500])
    with refused(name):
        read_size(path)
