"""Draws photos and videos of a can in a round room, whose poses are known.

The demo scene's checks and stripes give a matcher little to tell apart, and take too long to draw for a video.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import tyro
from numpy.typing import NDArray

Array = NDArray[np.floating]
Pixels = NDArray[np.uint8]

CAN_RADIUS, CAN_HEIGHT, ROOM_RADIUS = 0.7, 1.6, 6.0
FOCAL_LENGTH = 0.8
"""As a share of the long side."""
_TIME_BASE = Fraction(1, 600)


class Room:
    """Textures have `detail` texels to the unit of length.

    The can's label is printed `labels` times around it. `surroundings` is the contrast of the floor and the wall.
    """

    def __init__(self, seed: int = 0, labels: int = 1, detail: int = 60, surroundings: float = 1) -> None:
        random = np.random.default_rng(seed)
        self._labels = labels
        self._floor = _texture(random, 12 * detail, 12 * detail, surroundings)
        self._wall = _texture(random, 16 * detail, 4 * detail, surroundings)
        self._label = _texture(random, 8 * detail // labels, 3 * detail)

    def photo(self, pose: Array, size: tuple[int, int], focal_length: float = FOCAL_LENGTH, spin: float = 0) -> Pixels:
        """From the camera-to-world `pose`, with the can turned by `spin` degrees."""
        across, down = np.meshgrid(*((np.arange(side) + 0.5 - side / 2) / (focal_length * max(size)) for side in size))
        directions = np.tensordot(pose[:3, :3], [across, -down, -np.ones_like(down)], 1).astype(np.float32)
        origin = pose[:3, 3, None, None].astype(np.float32)
        with np.errstate(all="ignore"):
            to_floor = np.where(directions[2] < 0, -origin[2] / directions[2], np.inf)
            to_wall = _to_cylinder(origin, directions, ROOM_RADIUS, side=1)
            to_can = _to_cylinder(origin, directions, CAN_RADIUS, side=-1)
            on_can = (to_can > 0) & (to_can < to_floor) & (origin[2] + to_can * directions[2] < CAN_HEIGHT)
        x, y, z = origin + np.where(on_can, to_can, np.minimum(to_floor, to_wall)) * directions
        turns = np.arctan2(y, x) / (2 * np.pi)
        pixels = _sample(self._wall, turns, z / 9)
        floor = _sample(self._floor, x / (2 * ROOM_RADIUS), y / (2 * ROOM_RADIUS))
        np.copyto(pixels, floor, where=(to_floor < to_wall)[..., None])
        label = _sample(self._label, self._labels * (turns - spin / 360), z / CAN_HEIGHT)
        np.copyto(pixels, label, where=on_can[..., None])
        return pixels


def orbit_pose(degrees: float, radius: float = 3.2, turn: float = 0) -> Array:
    """A camera [4, 4] that bobs as it circles the can, and looks `turn` degrees to the left of it."""
    angle, heading = np.radians([degrees, degrees + turn])
    height = 1.3 + 0.2 * np.sin(3 * angle)
    backward = np.array([radius * np.cos(heading), radius * np.sin(heading), height - CAN_HEIGHT / 2])
    backward /= np.linalg.norm(backward)
    right = np.array([-np.sin(heading), np.cos(heading), 0])
    position = radius * np.cos(angle), radius * np.sin(angle), height
    return np.vstack([np.column_stack([right, np.cross(backward, right), backward, position]), [0, 0, 0, 1]])


def write_clip(
    path: Path,
    pictures: Iterable[NDArray[Any]],
    seconds: Sequence[float] | Array,
    codec: str = "libx264",
    rotation: int = 0,
    metadata: dict[str, str] | None = None,
    **settings: Any,
) -> Path:
    """RGB `pictures` of 8 or 16 bits, shown at `seconds`. `settings` are attributes of the encoder."""
    quiet = {"x265-params": "log-level=none:pools=none"} if codec == "libx265" else {}
    with av.open(path, "w") as container:
        container.metadata.update(metadata or {})
        stream = container.add_stream(codec, 30, {"preset": "ultrafast", "crf": "16"} | quiet)
        assert isinstance(stream, av.VideoStream)
        stream.set_display_rotation(rotation)
        for name, value in ({"time_base": _TIME_BASE, "pix_fmt": "yuv420p", "colorspace": 1} | settings).items():
            setattr(stream.codec_context, name, value)
        matrix = "BT2020" if stream.codec_context.colorspace == 9 else "ITU709"
        for picture, time in zip(pictures, seconds, strict=True):
            if not stream.codec_context.is_open:
                stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
            frame = av.VideoFrame.from_ndarray(picture, "rgb24" if picture.dtype == np.uint8 else "rgb48le")
            frame = frame.reformat(format=stream.codec_context.pix_fmt, dst_colorspace=matrix, dst_color_range="MPEG")
            frame.pts, frame.time_base = round(time / _TIME_BASE), _TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def _texture(random: np.random.Generator, width: int, height: int, contrast: float = 1) -> Pixels:
    """Blotches of several sizes."""
    total = np.zeros((height, width, 3), np.float32)
    for step in (5, 9, 17, 33):
        noise = random.normal(size=(height // step + 2, width // step + 2, 4)).astype(np.float32)
        total += cv2.resize(noise[..., :1] + 0.4 * noise[..., 1:], (width, height), interpolation=cv2.INTER_CUBIC)
    return (128 + 100 * contrast * np.tanh(total / 2)).astype(np.uint8)


def _sample(texture: Pixels, across: Array, down: Array) -> Pixels:
    """The texture repeats, with a period of 1."""
    places = (np.float32(each * side) for each, side in zip((across, down), texture.shape[1::-1], strict=True))
    return cv2.remap(texture, *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)  # type: ignore[call-overload]


def _to_cylinder(origin: Array, directions: Array, radius: float, side: int) -> Array:
    """The distance to its near (-1) or far (1) `side`, or NaN."""
    square, along = (directions[:2] ** 2).sum(axis=0), (origin[:2] * directions[:2]).sum(axis=0)
    return (side * np.sqrt(along**2 - square * ((origin[:2] ** 2).sum() - radius**2)) - along) / square


def main(path: Path, seconds: int, rate: int, /) -> None:
    """Writes a 4K clip that circles the can once a minute, and slowly closes in. It is drawn smaller, and enlarged."""
    room, times = Room(detail=150), np.arange(seconds * rate) / rate
    photos = (room.photo(orbit_pose(6 * time, radius=4.2 - time / seconds), (960, 540)) for time in times)
    partial = write_clip(path.with_stem("partial"), (cv2.resize(photo, (3840, 2160)) for photo in photos), times)
    partial.rename(path)


if __name__ == "__main__":
    tyro.cli(main)
