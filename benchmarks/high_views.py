"""Makes a capture whose held-out views lie above all its training views."""

import json
from pathlib import Path

import numpy as np

_HIGH_SHARE = 0.2


def write_without_high_views(folder: Path, scene: Path) -> Path:
    """A Blender scene's training views, or all views of a `transforms.json`, with the highest fifth held out."""
    is_blender = (scene / "transforms_train.json").exists()
    transforms = json.loads((scene / ("transforms_train.json" if is_blender else "transforms.json")).read_text())
    frames = transforms["frames"]
    poses = np.array([frame["transform_matrix"] for frame in frames])
    up = np.linalg.svd(poses[:, :3, 0])[2][2]  # cameras are held level, so their right axes lie across it
    heights = poses[:, :3, 3] @ up * np.sign(poses[:, :3, 1].mean(0) @ up)
    is_high = heights > np.quantile(heights, 1 - _HIGH_SHARE)
    low, high = ([frame for frame, flag in zip(frames, is_high, strict=True) if flag == kind] for kind in (False, True))
    splits = {"train": low, "val": high, "test": high}

    folder.mkdir(parents=True)
    for path in scene.iterdir():
        if path.suffix != ".json":
            (folder / path.name).symlink_to(path)
    if is_blender:
        for split, views in splits.items():
            (folder / f"transforms_{split}.json").write_text(json.dumps(transforms | {"frames": views}))
    else:
        names = {f"{split}_filenames": [view["file_path"] for view in views] for split, views in splits.items()}
        (folder / "transforms.json").write_text(json.dumps(transforms | names))
    return folder
