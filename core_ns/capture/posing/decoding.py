"""Opens a video, within our limits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av

from core_ns.capture.posing.frames import MAX_THREADS, thread_count
from core_ns.errors import UserError

MIN_SECONDS, MAX_MINUTES = 3, 30
MIN_SIDE, MAX_SIDE = 64, 8192
_BASE_LAYER_KIND = 7
"""The place of `dv_bl_signal_compatibility_id` in FFmpeg's record of a Dolby Vision stream."""


@contextmanager
def opened(video: Path) -> Iterator[av.VideoStream]:
    """Its main stream. A failure to read it becomes a message that names the file."""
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


def decode(stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Its frames. Damaged packets are skipped, as players do, but most of them must be sound."""
    assert isinstance(stream.container, av.container.InputContainer)
    decoded = failed = 0
    for packet in stream.container.demux(stream):
        try:
            frames = stream.codec_context.decode(packet)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            failed += 1
        else:
            decoded += len(frames)
            yield from frames
    if failed > decoded:
        raise UserError(
            f"{stream.container.name} is damaged: only {decoded} of its frames can be decoded. Copy or export it again."
        )


def stated_seconds(stream: av.VideoStream) -> float:
    """Zero for a recording that was streamed to disk."""
    assert isinstance(stream.container, av.container.InputContainer)
    return (stream.container.duration or 0) / av.time_base


def require_within_limits(video: Path) -> None:
    """Reads only the header."""
    with opened(video) as stream:
        size = stream.codec_context.width, stream.codec_context.height
        if min(size) < MIN_SIDE or max(size) > MAX_SIDE:
            raise UserError(
                f"{video} is {size[0]}x{size[1]}, and each side must have {MIN_SIDE} to {MAX_SIDE:,} pixels. "
                "Export it at 1080p or 4K."
            )
        if stream.codec_context.coded_side_data.get("dovi_conf", b"")[_BASE_LAYER_KIND:][:1] == b"\0":
            raise UserError(
                f"{video} is Dolby Vision with no HLG or PQ base layer (profile 5), so its colours cannot be read. "
                "Export it as SDR, HLG or HDR10."
            )
        require_not_too_long(video, stated_seconds(stream))


def require_not_too_long(video: Path, seconds: float) -> None:
    if seconds > 60 * MAX_MINUTES:
        raise UserError(
            f"{video} lasts over {MAX_MINUTES} minutes, which is the limit. Cut out the part that you need."
        )


def require_not_too_short(video: Path, seconds: float) -> None:
    if round(seconds, 1) < MIN_SECONDS:
        raise UserError(
            f"{video} lasts {seconds:.1f} s, which is too short to see a scene from several sides. "
            "Film for 20 s or more, while you walk slowly around the subject."
        )
