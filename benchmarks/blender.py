"""Inputs that the benchmark derives from a Blender scene."""

from __future__ import annotations

import json
import math
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image


def write_camera_path(path: Path, scene: Path, run: Path, frames: int, side: int) -> Path:
    """The scene's test cameras in the run's frame, as ns-render camera-path reads them."""
    test = json.loads((scene / "transforms_test.json").read_text())
    frame = json.loads((run / "dataparser_transforms.json").read_text())
    cameras = []
    for view in islice(cycle(test["frames"]), frames):
        pose = np.array(view["transform_matrix"])
        pose[:3] = np.array(frame["transform"]) @ pose
        pose[:3, 3] *= frame["scale"]
        cameras.append({"camera_to_world": pose.ravel().tolist(), "fov": math.degrees(test["camera_angle_x"])})
    path.write_text(json.dumps({"render_width": side, "render_height": side, "seconds": 1, "camera_path": cameras}))
    return path


def link_copies(folder: Path, scene: Path, copies: int) -> int:
    """Make `folder` a capture with each training view `copies` times. Returns its training images' bytes as RGBA."""
    folder.mkdir(parents=True)
    pixels = 0
    for split, count in (("train", copies), ("test", 1)):
        poses = json.loads((scene / f"transforms_{split}.json").read_text())
        frames = []
        for number, view in enumerate(poses["frames"] * count):
            link = folder / f"{split}_{number}.png"
            link.symlink_to(scene / f"{view['file_path']}.png")
            frames.append(view | {"file_path": link.stem})
            if split == "train":
                with Image.open(link) as image:
                    pixels += image.width * image.height
        (folder / f"transforms_{split}.json").write_text(json.dumps(poses | {"frames": frames}))
    return 4 * pixels
