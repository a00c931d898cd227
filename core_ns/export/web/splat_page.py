"""A page on which anyone can orbit splats."""

from __future__ import annotations

import math
from dataclasses import asdict
from importlib.resources import files

import torch
from torch import Tensor

from core_ns.cameras.rays import to_table
from core_ns.cameras.rig import some_views
from core_ns.export.splats.cloud import Splats
from core_ns.export.splats.drawing import draw_splats
from core_ns.export.splats.lenses import Resampler
from core_ns.export.splats.pinhole import DILATION, NEAR, Pinhole
from core_ns.export.video.framing import Stage
from core_ns.export.web.orbit import choose_orbit
from core_ns.export.web.page import Page, as_picture, title_of
from core_ns.export.web.splat_coding import CodedSplats, Survey, code_splats, survey
from core_ns.runs.scene import Scene

_SURVEYED_VIEWS, _POINTS = 32, 20_000
_OBJECT_ERROR, _SCENE_ERROR = 0.0024, 0.004
"""Of the coded splats' pictures. Objects are fitted more closely, so less would show."""
_OBJECT_BYTES, _SCENE_BYTES = 5e6, 12e6
_OTHER_BYTES = 0.35e6
"""Room for the still and the scripts."""
_STILL_SIDES = 16, 2560
"""The least and the most at which the still is drawn. The page keeps half of the most."""
_COARSER, _MOST_TRIES = 1.2, 6


def splat_page(stage: Stage, splats: Splats, background: Tensor, is_bounded: bool = True) -> Page:
    """The page of a scene's splats. If it `is_bounded`, they are coded more coarsely where it would grow too large."""
    scene, is_object = stage.scene, stage.is_isolated
    pinholes = _some_pinholes(scene)
    seen, splats, background = survey(splats, pinholes), splats.to("cpu"), background.cpu()
    error, room = (_OBJECT_ERROR, _OBJECT_BYTES) if is_object else (_SCENE_ERROR, _SCENE_BYTES)
    coded, file = _coded_within(splats, seen, error, 0.75 * (room - _OTHER_BYTES) if is_bounded else math.inf)

    drawn = torch.multinomial(seen.coverage + 1e-12, _POINTS, True, generator=torch.Generator().manual_seed(0))
    subject = scene.model.scene_box.aabb.double().numpy(force=True)
    orbit = choose_orbit(stage.rig, subject, splats.means[drawn].double().numpy(), is_object, stage.centre, stage.up)
    focal = torch.tensor([pinhole.fx for pinhole in pinholes]).median().item()
    # At the photos' own scale, where the page's blur is the rasteriser's.
    camera = orbit.opening_camera(min(max(round(2 * focal * max(orbit.tangents)), _STILL_SIDES[0]), _STILL_SIDES[1]))
    description = {
        "coding": coded.description(),
        "orbit": asdict(orbit),
        **{"background": background.tolist(), "focal": focal, "dilation": DILATION, "near": NEAR},
    }
    return Page(
        title_of(scene),
        as_picture(draw_splats(coded.decoded(), camera, background)[0]),
        [files("core_ns.export.web") / name for name in ("orbit.js", "splats.js")],
        description,
        {"splats": file},
        tuple(background.tolist()),
        "contain" if is_object else "cover",
    )


def _some_pinholes(scene: Scene) -> list[Pinhole]:
    table = to_table(scene.cameras.to("cpu"))
    cameras = (table[view[None]] for view in some_views(len(table), _SURVEYED_VIEWS))
    return [pinhole for camera in cameras for pinhole in Resampler(camera).pinholes(camera.poses[0])]


def _coded_within(splats: Splats, seen: Survey, error: float, room: float) -> tuple[CodedSplats, bytes]:
    for tries in range(_MOST_TRIES):
        coded = code_splats(splats, seen, error * _COARSER**tries)
        if len(file := coded.file()) <= room:
            break
    return coded, file
