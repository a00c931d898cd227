"""Times the opening of a packed file, and scores it and its run on the same pixels of the held-out photos."""

import json
import time
from pathlib import Path

import torch
import tyro

from core_ns.cameras.rays import PixelRays
from core_ns.runs.opening import open_scene
from core_ns.runs.scene import Scene
from core_ns.viewing.lazy import render_in_chunks


@torch.no_grad()
def _psnr(scene: Scene, pixels: torch.Tensor, colours: torch.Tensor) -> float:
    rays = PixelRays(scene.held_out_cameras.to(scene.device))(pixels.to(scene.device))
    return float(-10 * (render_in_chunks(scene.model, rays, "rgb")["rgb"].cpu() - colours).square().mean().log10())


def main(packed: Path, run: Path, output: Path, stride: int = 1) -> None:
    """With a `stride`, only every so-many-th row and column is scored."""
    start = time.perf_counter()
    scene = open_scene(packed)
    seconds, original = time.perf_counter() - start, open_scene(run)
    photos, scores = original.views("test"), []
    for view in range(len(photos)):
        photo = photos.get_image_float32(view)
        pixels = torch.cartesian_prod(
            torch.tensor([view]), *(torch.arange(0, side, stride) for side in photo.shape[:2])
        )
        scores.append([_psnr(each, pixels, photo[pixels[:, 1], pixels[:, 2]]) for each in (scene, original)])
    psnr, of_run = torch.tensor(scores).mean(0).tolist()
    figures = {"psnr": psnr, "packing_loss": of_run - psnr, "packed_mb": packed.stat().st_size / 1e6}
    output.write_text(json.dumps(figures | {"opening_seconds": seconds}))


if __name__ == "__main__":
    tyro.cli(main)
