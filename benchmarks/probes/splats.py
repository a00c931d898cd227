"""Scores a PLY of splats, the same splats as an SPZ, and the field that they came from, on the held-out views."""

from __future__ import annotations

import json
from pathlib import Path

import torch
import tyro
from PIL import Image

from benchmarks.splat_files import read_ply, read_spz
from core_ns.export.splats.drawing import draw_splats
from core_ns.export.splats.files import Y_DOWN, encode_spz
from core_ns.runs.opening import open_scene
from core_ns.viewing.metrics import psnr


@torch.no_grad()
def main(output: Path, splats: Path, run: Path) -> None:
    scene, fitted = open_scene(run), read_ply(splats.read_bytes()).moved(Y_DOWN.T)
    spz, photos, scores = encode_spz(fitted), scene.views("test"), []
    candidates = fitted.to(scene.device), read_spz(spz).to(scene.device)
    for view in range(len(photos)):
        camera, photo = scene.held_out_cameras[view : view + 1], photos.get_image_float32(view)
        pictures = [draw_splats(each, camera, scene.model.background)[0] for each in candidates]
        pictures.append(scene.model.get_outputs_for_camera(camera.to(scene.device))["rgb"].cpu())
        scores.append([float(psnr(picture, photo)) for picture in pictures])
        if view == 0:
            Image.fromarray((255 * torch.cat([*pictures, photo], 1)).byte().numpy()).save(splats.with_suffix(".png"))
    of_ply, of_spz, of_field = torch.tensor(scores).mean(0).tolist()
    figures = {"splats": len(fitted), "splats_psnr": of_ply, "splats_gain": of_ply - of_field}
    output.write_text(json.dumps(figures | {"spz_psnr": of_spz, "spz_mb": len(spz) / 1e6}))


if __name__ == "__main__":
    tyro.cli(main)
