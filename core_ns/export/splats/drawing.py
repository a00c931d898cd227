"""Pictures of splats, and the choice of what draws them."""

from __future__ import annotations

import contextlib
import functools
import io
import sys

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.utils.rich_utils import CONSOLE
from torch import Tensor

from core_ns.cameras.rays import has_common_models, to_table
from core_ns.errors import UserError
from core_ns.export.splats.cloud import Splats
from core_ns.export.splats.cpu import CpuRasteriser
from core_ns.export.splats.cuda import GsplatRasteriser
from core_ns.export.splats.lenses import Resampler
from core_ns.export.splats.pinhole import Pinhole
from core_ns.system.console import say

Rasteriser = CpuRasteriser | GsplatRasteriser


def rasteriser_for(rows: Tensor, state: Tensor | None = None) -> Rasteriser:
    """gsplat's rasteriser for rows on a GPU where it works, and else ours on the CPU."""
    if rows.is_cuda and has_gsplat(rows.device):
        return GsplatRasteriser(rows, state)
    return CpuRasteriser(rows.cpu(), None if state is None else state.cpu())


@functools.cache
def has_gsplat(device: torch.device) -> bool:
    """Whether gsplat's CUDA code runs. Its first use compiles it, which needs the CUDA toolkit and a C++ compiler."""
    try:
        with contextlib.redirect_stdout(io.StringIO() if CONSOLE.quiet else sys.stdout):  # it has a console of its own
            GsplatRasteriser(-torch.ones(1, 14, device=device)).draw(Pinhole(torch.eye(3, 4), 1, 1, 1, 1, 2, 2))
    except Exception as error:  # a missing or mismatched toolkit fails in many ways
        cause = "nvcc is missing" if isinstance(error, AttributeError) else str(error).partition("\n")[0][:120]
        say(f"Splats are drawn on the CPU, since gsplat could not build its CUDA code ({cause}).")
        return False
    return True


@torch.no_grad()
def draw_splats(splats: Splats, camera: Cameras, background: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The colour [H, W, 3] and the opacity [H, W, 1] that one camera sees, on the CPU.

    Args:
        splats: In the camera's frame.
        camera: Perspective with any distortion, a fisheye or a panorama.
        background: A colour [3]. By default white.
    """
    if not has_common_models(camera):
        raise UserError("Splats are drawn only by perspective, fisheye and equirectangular cameras.")
    table, rasteriser = to_table(camera.to("cpu")), rasteriser_for(splats.as_rows())
    lens = Resampler(table)
    picture = lens.from_pinholes([rasteriser.draw(pinhole).cpu() for pinhole in lens.pinholes(table.poses[0])])
    colour, opacity = picture[..., :3], picture[..., 3:].clamp(0, 1)
    return (colour + (1 - opacity) * (1.0 if background is None else background.cpu())).clamp(0, 1), opacity
