"""Perturbs a capture's training cameras as CamP or BARF does, and measures how far cameras are from the truth."""

from __future__ import annotations

import json
import math
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

Frame = dict[str, Any]

_LENS_KEYS = ("w", "h", "fl_x", "fl_y", "cx", "cy", "k1", "k2", "p1", "p2")
_EVAL_INTERVAL = 8


@dataclass(frozen=True)
class Noise:
    """CamP's noise on poses and lenses.

    Lengths are in the input's units, or with `in_camera_reaches` in those of the farthest camera's coordinates.
    """

    position: float
    look_at: float
    dolly: float
    focal: float
    one_dolly: bool = False
    zero_distortion: bool = False
    in_camera_reaches: bool = False

    def perturb(self, frames: list[Frame], random: np.random.Generator) -> None:
        poses = _poses(frames)
        unit = np.abs(poses[:, :3, 3]).max() if self.in_camera_reaches else 1.0
        dollies = (1 + self.dolly) ** random.standard_normal(1 if self.one_dolly else len(poses))
        zooms = dollies * (1 + self.focal) ** random.standard_normal(len(poses))
        for frame, pose, dolly, zoom in zip(frames, poses, np.resize(dollies, len(poses)), zooms, strict=True):
            up, backward, position = pose[:3, 1:].T
            target = position - backward * (position @ backward)
            position = target + dolly * (position - target) + unit * self.position * _unit(random.standard_normal(3))
            backward = _unit(position - target - unit * self.look_at * _unit(random.standard_normal(3)))
            right = _unit(np.cross(up, backward))
            pose[:3] = np.column_stack([right, np.cross(backward, right), backward, position])
            frame.update(transform_matrix=pose.tolist(), fl_x=frame["fl_x"] * zoom, fl_y=frame["fl_y"] * zoom)
            if self.zero_distortion:
                frame.update(k1=0.0, k2=0.0)


@dataclass(frozen=True)
class TwistNoise:
    """BARF's noise: each pose moves by the exponential of a twist with this deviation on each of its six axes.

    BARF takes the twist in the world's frame, so a camera swings about the origin. `in_camera_frame` turns it on the
    spot instead, which throws the subject off the middle of the picture.
    """

    deviation: float
    in_camera_frame: bool = False

    def perturb(self, frames: list[Frame], random: np.random.Generator) -> None:
        twists = self.deviation * random.standard_normal((len(frames), 6))
        for frame, pose, (x, y, z, *shift) in zip(frames, _poses(frames), twists, strict=True):
            move = expm(np.array([[0, -z, y, shift[0]], [z, 0, -x, shift[1]], [-y, x, 0, shift[2]], [0, 0, 0, 0]]))
            frame["transform_matrix"] = (pose @ move if self.in_camera_frame else move @ pose).tolist()


BARF_NOISE = TwistNoise(0.15)
BLENDER_NOISE = Noise(0.1, 0.1, 0.2, 0.1)
NOISE_360 = Noise(0.005, 0.005, 0.05, 0.02, one_dolly=True, zero_distortion=True, in_camera_reaches=True)


def read_frames(scene: Path) -> tuple[list[Frame], list[Frame]]:
    """The training and test frames of a Blender or transforms.json capture, each with its own lens and full path."""

    def read(name: str) -> list[Frame]:
        shared = json.loads((scene / name).read_text())
        frames = []
        for frame in shared["frames"]:
            image = scene / frame["file_path"]
            image = image if image.suffix else image.with_suffix(".png")
            if image.exists():
                lens = {key: shared[key] for key in _LENS_KEYS if key in shared} or _blender_lens(shared, image)
                frames.append(lens | frame | {"file_path": str(image.resolve())})
        return frames

    if (scene / "transforms_train.json").exists():
        return read("transforms_train.json"), read("transforms_test.json")
    frames = sorted(read("transforms.json"), key=lambda frame: frame["file_path"])
    return [frame for number, frame in enumerate(frames) if number % _EVAL_INTERVAL], frames[::_EVAL_INTERVAL]


def _blender_lens(shared: dict[str, Any], image: Path) -> Frame:
    with Image.open(image) as opened:
        width, height = opened.size
    focal_length = width / 2 / math.tan(shared["camera_angle_x"] / 2)
    return {"w": width, "h": height, "fl_x": focal_length, "fl_y": focal_length, "cx": width / 2, "cy": height / 2}


def write_noisy_capture(folder: Path, scene: Path, noise: Noise | TwistNoise, seed: int = 0) -> Path:
    """Writes `folder`/transforms.json, which names the scene's own images. Held-out cameras stay as they are."""
    training, test = read_frames(scene)
    noise.perturb(training, np.random.default_rng(seed))
    splits = {"train": training, "val": test, "test": test}
    listed = {f"{name}_filenames": [frame["file_path"] for frame in frames] for name, frames in splits.items()}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "transforms.json").write_text(json.dumps(listed | {"frames": training + test}, indent=1))
    return folder


def camera_errors(estimate: Path, scene: Path, left_out: Container[int] = ()) -> dict[str, float]:
    """Mean errors of the training cameras in the file `estimate`, after the similarity that best aligns them."""
    truth = [frame for number, frame in enumerate(read_frames(scene)[0]) if number not in left_out]
    by_image = {
        str((estimate.parent / frame["file_path"]).resolve()): frame
        for frame in json.loads(estimate.read_text())["frames"]
    }
    found = [by_image[frame["file_path"]] for frame in truth]
    focal_pixels = np.mean([abs(a["fl_x"] - b["fl_x"]) for a, b in zip(found, truth, strict=True)])
    return pose_errors(_poses(truth), _poses(found)) | {"focal_pixels": float(focal_pixels)}


def pose_errors(true_poses: NDArray[np.float64], poses: NDArray[np.float64]) -> dict[str, float]:
    """Mean errors of camera-to-world matrices, after the similarity that best aligns their positions."""
    true_positions, positions = (each[:, :3, 3] - each[:, :3, 3].mean(0) for each in (true_poses, poses))
    turn = Rotation.align_vectors(true_positions, positions)[0]
    positions = turn.apply(positions) * np.linalg.norm(true_positions) / np.linalg.norm(positions)
    turns = Rotation.from_matrix(true_poses[:, :3, :3]).inv() * turn * Rotation.from_matrix(poses[:, :3, :3])
    return {
        "rotation_degrees": float(np.degrees(turns.magnitude()).mean()),
        "position": float(np.linalg.norm(positions - true_positions, axis=1).mean()),
    }


def _poses(frames: list[Frame]) -> NDArray[np.float64]:
    return np.array([frame["transform_matrix"] for frame in frames], dtype=np.float64)


def _unit(vector: NDArray[np.float64]) -> NDArray[np.float64]:
    return vector / np.linalg.norm(vector)
