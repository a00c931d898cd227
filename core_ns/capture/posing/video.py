"""Turns a video into frames. It is decoded twice, to choose and to write, and only a frame or two is held at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from core_ns.capture.posing.frames import IMAGES, MAX_THREADS, Frame, Report, counted, save_frame, thread_count
from core_ns.capture.posing.selection import SURVEY_SIDE, Survey
from core_ns.capture.posing.tone import srgb_pixels
from core_ns.errors import UserError

MIN_SECONDS, MAX_MINUTES = 3, 30
MIN_SIDE, MAX_SIDE = 64, 8192


def write_video_frames(video: Path, folder: Path, report: Report) -> list[Frame]:
    """The chosen frames, written below `folder` and named by their number in the clip."""
    survey = _survey(video, report)
    chosen, frames = set(survey.choose()), []
    (folder / IMAGES).mkdir(exist_ok=True)
    with _opened(video) as stream:
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        wanted = ((number, frame) for number, frame in enumerate(_decode(stream)) if number in chosen)
        for number, frame in counted("Writing frames", wanted, len(chosen), report):
            pixels = _as_displayed(srgb_pixels(frame, round(frame.width * pixel_aspect)), frame)
            save_frame(pixels, path := folder / IMAGES / f"frame_{number:06d}.jpg")
            size = pixels.shape[1], pixels.shape[0]
            frames.append(Frame(path, path.name, size, seconds=survey.seconds[number] - survey.seconds[0]))
    return frames


def _survey(video: Path, report: Report) -> Survey:
    survey, reformatter = Survey(), VideoReformatter()
    with _opened(video) as stream:
        size = stream.codec_context.width, stream.codec_context.height
        if min(size) < MIN_SIDE or max(size) > MAX_SIDE:
            raise UserError(
                f"{video} is {size[0]}x{size[1]}, and each side must have {MIN_SIDE} to {MAX_SIDE:,} pixels. "
                "Export it at 1080p or 4K."
            )
        rate, length = float(stream.guessed_rate or 30), (stream.container.duration or 0) / av.time_base
        _require_not_too_long(video, length)
        width, height = (max(MIN_SIDE, round(side * SURVEY_SIDE / max(size))) for side in size)
        total = stream.frames or round(length * rate)
        for number, frame in enumerate(counted("Choosing frames", _decode(stream), total, report)):
            grey = reformatter.reformat(frame, width, height, "gray", interpolation="AREA").to_ndarray()
            survey.add(grey, number / rate if frame.time is None else frame.time)
            # Recordings that were streamed to disk do not state their length.
            _require_not_too_long(video, survey.seconds[-1] - survey.seconds[0])
    if not survey.seconds:
        raise UserError(f"{video} holds no frame that can be decoded. Copy or export it again.")
    if (length := survey.seconds[-1] - survey.seconds[0] + 1 / rate) < MIN_SECONDS - 0.05:
        raise UserError(
            f"{video} lasts {length:.1f} s, which is too short to see a scene from several sides. "
            "Film for 20 s or more, while you walk slowly around the subject."
        )
    return survey


def _require_not_too_long(video: Path, seconds: float) -> None:
    if seconds > 60 * MAX_MINUTES:
        raise UserError(
            f"{video} lasts over {MAX_MINUTES} minutes, which is the limit. Cut out the part that you need."
        )


@contextmanager
def _opened(video: Path) -> Iterator[av.VideoStream]:
    try:
        # A playlist under a video's name could otherwise send FFmpeg to the network.
        options = {"protocol_whitelist": "file"}
        with av.open(str(video.absolute()), container_options=options) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise UserError(f"{video} holds no video that can be decoded. Export it as H.264 or HEVC.")
            stream.codec_context.thread_type = "AUTO"
            stream.codec_context.thread_count = min(thread_count(), MAX_THREADS)
            yield stream
    except av.FFmpegError as error:
        raise UserError(f"{video} cannot be read as a video: {error.strerror}. Copy or export it again.") from None


def _decode(stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    assert isinstance(stream.container, av.container.InputContainer)
    return stream.container.decode(stream)


def _as_displayed(pixels: NDArray[np.uint8], frame: av.VideoFrame) -> NDArray[np.uint8]:
    """Turned, and for some front cameras mirrored, as the frame's display matrix says."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
