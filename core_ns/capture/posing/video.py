"""Turns a video into frames. It is decoded twice, to choose and to write, and only a frame or two is held at a time."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from core_ns.capture.posing.decoding import (
    MIN_SIDE,
    decode,
    opened,
    require_not_too_long,
    require_not_too_short,
    stated_seconds,
)
from core_ns.capture.posing.frames import IMAGES, Frame, Report, counted, save_frame
from core_ns.capture.posing.selection import SURVEY_SIDE, Survey
from core_ns.capture.posing.tone import srgb_pixels
from core_ns.errors import UserError


def write_video_frames(video: Path, folder: Path, report: Report) -> list[Frame]:
    """The chosen frames, written below `folder` and named by their number in the clip."""
    survey = _survey(video, report)
    frames = _write(video, set(survey.choose()), folder, report)
    return [replace(frame, seconds=survey.seconds[number] - survey.seconds[0]) for number, frame in frames.items()]


def rewrite_video_frames(video: Path, names: list[str], folder: Path, report: Report) -> None:
    """Writes again the frames that `write_video_frames` once gave these paths below its folder."""
    matches = (re.fullmatch(rf"{IMAGES}/frame_(\d+)\.jpg", name) for name in names)
    _write(video, {int(match[1]) for match in matches if match}, folder, report)


def _write(video: Path, numbers: Collection[int], folder: Path, report: Report) -> dict[int, Frame]:
    frames = {}
    (folder / IMAGES).mkdir(exist_ok=True)
    with opened(video) as stream:
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        wanted = ((number, frame) for number, frame in enumerate(decode(stream)) if number in numbers)
        for number, frame in counted("Writing frames", islice(wanted, len(numbers)), len(numbers), report):
            pixels = _as_displayed(srgb_pixels(frame, round(frame.width * pixel_aspect)), frame)
            save_frame(pixels, path := folder / IMAGES / f"frame_{number:06d}.jpg")
            frames[number] = Frame(path, path.name, (pixels.shape[1], pixels.shape[0]))
    return frames


def _survey(video: Path, report: Report) -> Survey:
    survey, reformatter = Survey(), VideoReformatter()
    with opened(video) as stream:
        size, rate = (stream.codec_context.width, stream.codec_context.height), float(stream.guessed_rate or 30)
        width, height = (max(MIN_SIDE, round(side * SURVEY_SIDE / max(size))) for side in size)
        total = stream.frames or round(stated_seconds(stream) * rate)
        for number, frame in enumerate(counted("Choosing frames", decode(stream), total, report)):
            grey = reformatter.reformat(frame, width, height, "gray", interpolation="AREA").to_ndarray()
            survey.add(np.asarray(grey, np.uint8), number / rate if frame.time is None else frame.time)
            require_not_too_long(video, survey.seconds[-1] - survey.seconds[0])
    if not survey.seconds:
        raise UserError(f"{video} holds no frame that can be decoded. Copy or export it again.")
    require_not_too_short(video, survey.seconds[-1] - survey.seconds[0] + 1 / rate)
    return survey


def _as_displayed(pixels: NDArray[np.uint8], frame: av.VideoFrame) -> NDArray[np.uint8]:
    """Turned, and for some front cameras mirrored, as the frame's display matrix says."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
