"""Draws a video's frames, and writes them as an MP4 or as a folder of PNGs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.model_components.renderers import background_color_override_context
from numpy.typing import NDArray
from PIL import Image

from core_ns.cameras.rays import PixelRays, to_cameras, to_table
from core_ns.errors import UserError
from core_ns.export.video.adaptive import draw_adaptively
from core_ns.export.video.framing import Stage, choose_cameras
from core_ns.export.video.settings import VideoSettings
from core_ns.runs.scene import Scene
from core_ns.system.console import progress, say
from core_ns.system.destination import Destination
from core_ns.viewing.lazy import render_in_chunks

Frame = NDArray[np.uint8]

_FRAME_NAME, _FRAME_NAMES = "frame_{:05d}.png", f"frame_{'[0-9]' * 5}.png"
_OPAQUE = 0.99
"""Rays end at a little more opacity than this, and the background must not shine through there."""
_OVERSAMPLING = 3
"""A frame is drawn smaller and enlarged, as long as that leaves so many of its pixels along one of the photos'."""
_WHITE = 1.0, 1.0, 1.0
_SRGB_TRANSFER = 13
"""Its number in ITU-T H.273."""


@torch.no_grad()
def write_video(
    scene: Scene, output: Path, settings: VideoSettings, command: str, stage_of: Callable[[Scene], Stage]
) -> None:
    """Writes an MP4 if `output` ends so, and else a folder of PNGs. `stage_of` runs once all has been checked."""
    is_mp4 = output.suffix.lower() == ".mp4"
    if output.suffix and not is_mp4 and not output.is_dir():
        raise UserError(f"--output must end in .mp4, or have no ending for a folder of PNGs, and {output} does not.")
    settings.check(is_mp4)
    destination = Destination(output, command, [_FRAME_NAME.format(0)], [_FRAME_NAMES], scene.capture_files)
    with (Destination.of_file(output, command, scene.capture_files) if is_mp4 else destination).staged() as staging:
        stage = stage_of(scene)
        if settings.background is not None and not stage.is_isolated:
            say("The scene fills the picture, so the background will not show.")
        cameras, kind = choose_cameras(stage, settings.frames, settings.size)
        width, height = int(cameras.width[0]), int(cameras.height[0])
        colour = settings.colour or (_WHITE if is_mp4 else None)
        numbers = progress(range(len(cameras)), f"Drawing a {kind} of {len(cameras):,} frames")
        frames = (draw_frame(stage, cameras[number : number + 1], colour) for number in numbers)
        if is_mp4:
            write_mp4(frames, staging / output.name, width, height, int(settings.fps))
        else:
            for number, frame in enumerate(frames):
                Image.fromarray(frame).save(staging / _FRAME_NAME.format(number), compress_level=3)
    say(f"Wrote {len(cameras):,} frames of {width}x{height} to {output}")


def draw_frame(stage: Stage, camera: Cameras, background: tuple[float, ...] | None) -> Frame:
    """RGB [H, W, 3]. An isolated object with no `background` comes as RGBA, whose colours are not premultiplied."""
    camera = camera.to(stage.scene.device)
    if not stage.is_isolated:  # the model's own background is part of the scene: nerfacto may hold its sky there
        return _levels(_drawn(stage, camera)[..., :3])
    with background_color_override_context(torch.zeros(3, device=stage.scene.device)):
        colours, opacity = _drawn(stage, camera).split(3, -1)
    colours, alpha = colours / opacity.clamp(min=1e-4), (opacity / _OPAQUE).clamp_(0, 1)
    if background is None:
        return _levels(torch.cat([colours, alpha], -1))
    return _levels(torch.lerp(colours.new_tensor(background), colours, alpha))


def _drawn(stage: Stage, camera: Cameras) -> torch.Tensor:
    """[H, W, 4]: colour and opacity."""
    model, names = stage.scene.model, ("rgb", "accumulation")
    if not stage.marches_rays:
        outputs = model.get_outputs_for_camera(camera)
        return torch.cat([outputs[name] for name in names], -1)
    size = int(camera.height), int(camera.width)
    reduction = max(int(camera.fx / (_OVERSAMPLING * stage.scene.cameras.fx.max().to(camera.fx))), 1)
    height, width = (math.ceil(side / reduction) for side in size)
    rays = PixelRays(to_cameras(to_table(camera).resized(width, height)))

    def draw(places: torch.Tensor) -> torch.Tensor:
        bundle = rays(torch.nn.functional.pad(places, (1, 0)))
        return torch.cat(list(render_in_chunks(model, bundle, *names).values()), -1)

    picture = draw_adaptively(draw, height, width, model.device)
    if reduction == 1:
        return picture
    return torch.nn.functional.interpolate(picture.movedim(2, 0)[None], size, mode="bilinear")[0].movedim(0, 2)


def _levels(values: torch.Tensor) -> Frame:
    return values.mul(255).add_(0.5).clamp_(0, 255).byte().contiguous().numpy(force=True)


def write_mp4(frames: Iterable[Frame], path: Path, width: int, height: int, fps: int) -> None:
    """H.264 in 4:2:0, which every browser and phone plays, with its index first so that it starts while it loads."""
    import av
    from av.video.reformatter import ColorRange, Colorspace

    # The absolute path keeps FFmpeg from reading a name with a colon as a protocol.
    with av.open(str(path.absolute()), "w", format="mp4", options={"movflags": "+faststart"}) as file:
        stream = file.add_stream("libx264", rate=fps, options={"crf": "18", "preset": "veryfast"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        # Without these tags, players guess the colours from the picture's size.
        codec.colorspace = codec.color_primaries = Colorspace.ITU709
        codec.color_trc, codec.color_range = _SRGB_TRANSFER, ColorRange.MPEG
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame = frame.reformat(format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
