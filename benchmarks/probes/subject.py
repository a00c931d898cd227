"""Compares the subject that is found in a run on the demo scene with the orrery's exact silhouettes."""

import json
import time
from pathlib import Path

import numpy as np
import tyro

from core_ns.cameras.rays import frame_rays
from core_ns.demo.scene import DemoScene
from core_ns.runs.opening import open_scene
from core_ns.runs.scene import Scene
from core_ns.space.crop import Crop
from tensorf_ns.export.cropping import cropped


def silhouette_overlap(scene: Scene) -> float:
    """Intersection over union of the pixels that are at least half opaque, over all held-out views."""
    to_input, both, either = scene.to_input_frame.numpy(), 0, 0
    for view in range(len(scene.held_out_cameras)):
        camera = scene.held_out_cameras[view : view + 1].to(scene.device)
        rays = frame_rays(camera)
        origins, directions = (each.numpy(force=True) @ to_input[:3, :3].T for each in (rays.origins, rays.directions))
        directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
        is_true = np.isfinite(DemoScene("orbit").ray_distance(origins + to_input[:3, 3], directions))
        is_drawn = scene.model.get_outputs_for_camera(camera)["accumulation"][..., 0].numpy(force=True) > 0.5
        both, either = both + (is_true & is_drawn).sum(), either + (is_true | is_drawn).sum()
    return float(both / either)


def main(run: Path, output: Path) -> None:
    scene, start = open_scene(run), time.perf_counter()
    subject = cropped(scene, Crop(subject=True))
    output.write_text(json.dumps({"seconds": time.perf_counter() - start, "overlap": silhouette_overlap(subject)}))


if __name__ == "__main__":
    tyro.cli(main)
