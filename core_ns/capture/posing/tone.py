"""A video frame's colours in sRGB. HDR follows ITU-R BT.2100, with BT.2408's reference white."""

import functools

import av
import cv2
import numpy as np
from numpy.typing import NDArray

# The codes of ITU-T H.273. Phones record Dolby Vision over an HLG picture, and HDR10+ over a PQ one.
PQ, HLG = 16, 18
BT2020, DISPLAY_P3 = 9, 12
TO_BT709 = {
    BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    DISPLAY_P3: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]],
}
WHITE_NITS, HLG_PEAK_NITS, HLG_GAMMA = 203, 1000, 1.2
BT2020_LUMINANCE = (0.2627, 0.678, 0.0593)
KNEE = 0.6
"""HDR light up to this share of white is kept as it is, and all above is eased into the rest."""
_LEVELS = 2**16
_ROWS_PER_BAND = 64


def srgb_pixels(frame: av.VideoFrame, width: int) -> NDArray[np.uint8]:
    """[H, width, 3], as the frame is stored."""
    is_hdr = frame.color_trc in (PQ, HLG)
    # swscale's quick path is darker by a level or two.
    flags = av.video.reformatter.Interpolation
    exact = flags.BICUBIC | flags.ACCURATE_RND | flags.FULL_CHR_H_INT
    if not is_hdr and frame.color_primaries not in TO_BT709:
        return np.asarray(frame.to_ndarray(format="rgb24", width=width, interpolation=exact), np.uint8)
    signal = np.asarray(frame.to_ndarray(format="rgb48le", width=width, interpolation=exact), np.uint16)
    matrix = np.array(TO_BT709.get(frame.color_primaries, np.eye(3)), np.float32)
    bands = np.array_split(signal, 1 + len(signal) // _ROWS_PER_BAND)
    return np.concatenate([_convert(band, frame.color_trc, matrix) for band in bands])


def _convert(signal: NDArray[np.uint16], transfer: int, matrix: NDArray[np.float32]) -> NDArray[np.uint8]:
    light = _light_table(transfer)[signal]
    if transfer == HLG:
        light *= cv2.transform(light, np.array([BT2020_LUMINANCE]))[..., None] ** (HLG_GAMMA - 1)
        light *= HLG_PEAK_NITS / WHITE_NITS
    light = np.maximum(cv2.transform(light, matrix), 0)
    if transfer in (PQ, HLG):
        # All channels are scaled alike, which keeps hue and saturation.
        peak = np.maximum(functools.reduce(np.maximum, cv2.split(light)), KNEE)
        light *= ((1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak)[..., None]
    return _srgb_table()[((_LEVELS - 1) * np.minimum(light, 1)).astype(np.uint16)]


@functools.cache
def _light_table(transfer: int) -> NDArray[np.float32]:
    """Linear light for each level: HLG's scene light up to 1, and otherwise display light with white at 1."""
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    elif transfer == PQ:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
        light = nits / WHITE_NITS
    else:
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return light.astype(np.float32)


@functools.cache
def _srgb_table() -> NDArray[np.uint8]:
    light = np.linspace(0, 1, _LEVELS)
    return (255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)).round().astype("u1")
