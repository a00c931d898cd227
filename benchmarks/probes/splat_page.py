"""Scores the page of a run's splats on the browser's own pixels, and their files in Spark, beside our own pictures."""

from __future__ import annotations

import json
import time
from pathlib import Path
from statistics import fmean

import torch
import tyro
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from benchmarks.pages import opened_page, picture, to_page_camera, video_megabytes
from benchmarks.spark import spark
from core_ns.cameras.rays import to_cameras, to_table
from core_ns.export.splats.cloud import Splats
from core_ns.export.splats.drawing import draw_splats
from core_ns.export.splats.files import write_splats
from core_ns.export.splats.lenses import Resampler
from core_ns.runs.opening import open_scene
from core_ns.runs.scene import Scene
from core_ns.viewing.metrics import psnr
from tensorf_ns.export.page import write_page
from tensorf_ns.export.splats.make import make_splats


def page_figures(scene: Scene, splats: Splats, folder: Path, views: list[int]) -> dict[str, float]:
    """Browsers draw only pinholes, so their pictures are bent to the lens as `draw_splats` bends its own."""
    start = time.perf_counter()
    write_page(scene, splats, folder)
    figures = {"coding_seconds": time.perf_counter() - start, "page_mb": (folder / "index.html").stat().st_size / 1e6}
    background, scores = scene.model.background.cpu(), []
    with opened_page(folder, 64, 64) as page:
        for view in views:
            camera = scene.held_out_cameras[view : view + 1]
            lens = Resampler(to_table(camera))
            faces = [picture(page, to_page_camera(pinhole)) for pinhole in _pinholes(camera)]
            shown = lens.from_pinholes([torch.nn.functional.pad(face, (0, 1)) for face in faces])[..., :3].clamp(0, 1)
            own, photo = draw_splats(splats, camera, background)[0], scene.views("test").get_image_float32(view)
            photo = photo if photo.shape[2] == 3 else background.lerp(photo[..., :3], photo[..., 3:])
            scores.append([float(psnr(*pair)) for pair in ((shown, photo), (own, photo), (shown, own))])
        figures["video_mb"] = video_megabytes(page)
    page_psnr, own_psnr, likeness = map(fmean, zip(*scores, strict=True))
    return figures | {"psnr": page_psnr, "page_loss": own_psnr - page_psnr, "likeness": likeness}


def spark_figures(scene: Scene, splats: Splats, folder: Path, views: list[int]) -> dict[str, float]:
    cameras = [_pinholes(scene.held_out_cameras[view : view + 1])[0] for view in views]
    background, figures = scene.model.background.cpu(), {}
    own = [draw_splats(splats, camera, background)[0] for camera in cameras]

    def likeness(pictures: list[Tensor]) -> float:
        return fmean(float(psnr(*pair)) for pair in zip(pictures, own, strict=True))

    with spark() as draw:
        for kind in ("ply", "spz"):
            write_splats(splats, file := folder / f"splats.{kind}")
            figures[f"{kind}_likeness"] = likeness(draw(file, cameras, background))
        figures["default_likeness"] = likeness(draw(file, cameras, background, as_3dgs=False))
    return figures


def _pinholes(camera: Cameras) -> list[Cameras]:
    table = to_table(camera)
    return [to_cameras(pinhole.as_table()) for pinhole in Resampler(table).pinholes(table.poses[0])]


def main(run: Path, output: Path, page_views: int = 8, spark_views: int = 2, steps: int | None = None) -> None:
    scene = open_scene(run)
    splats, count = make_splats(scene, steps=steps).to("cpu"), len(scene.held_out_cameras)

    def evenly(most: int) -> list[int]:
        return sorted({count * (2 * index + 1) // (2 * most) for index in range(most)})

    figures = page_figures(scene, splats, output.parent, evenly(page_views))
    output.write_text(json.dumps(figures | spark_figures(scene, splats, output.parent, evenly(spark_views))))


if __name__ == "__main__":
    tyro.cli(main)
