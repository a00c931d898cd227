"""Scores a capture that `ns-camp poses` wrote: against known poses, or else by the turns between its frames."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import tyro
from scipy.spatial.transform import Rotation

from benchmarks.camera_noise import pose_errors


def main(capture: Path, output: Path, known: Path | None = None) -> None:
    content = json.loads((capture / "transforms.json").read_text())
    poses = np.array([frame["transform_matrix"] for frame in content["frames"]])
    names = [Path(frame["file_path"]).name.rpartition("~")[2] for frame in content["frames"]]
    figures: dict[str, object] = {"placed_percent": 100 * len(poses) / (len(poses) + len(content["left_out"]))}
    if known:
        from core_ns.capture.readers.recognise import read_capture

        given = {view.image.name: view.pose for view in read_capture(known).views}
        figures["rotation_degrees"] = pose_errors(np.array([given[name] for name in names]), poses)["rotation_degrees"]
    elif all(name.startswith("frame_") for name in names):
        turns = Rotation.from_matrix(poses[:, :3, :3])
        figures["largest_turn_degrees"] = np.degrees((turns[:-1].inv() * turns[1:]).magnitude().max())
        figures["note"] = f"{len(names)} frames, {names[0]} to {names[-1]}"
    output.write_text(json.dumps(figures))


if __name__ == "__main__":
    tyro.cli(main)
