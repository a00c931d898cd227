"""Recognises the unchanged files that `ns-camp cameras` of release 0.1.0 wrote, which left no receipts."""

import json
from pathlib import Path

_POSES, _PLOT, _POINTS = "transforms.json", "camera_changes.png", "seed_points.ply"
_MOST_DELAY, _PLOTTING, _MOST_MASK_SECONDS = 1.0, (0.1, 30.0), 600.0


def unchanged_export(folder: Path) -> list[str]:
    """The names of the files, if their times show that none was touched.

    It wrote the masks and the points, took a moment over the plot, and then at once wrote the signed poses. An edited
    file is newer than that, and a copy that did not keep the times proves nothing.
    """
    try:
        content = json.loads(text := (folder / _POSES).read_bytes())
        if content["written_by"] != "ns-camp cameras" or text != json.dumps(content, indent=1).encode():
            return []
        points, plot, poses = ((folder / name).stat().st_mtime for name in (_POINTS, _PLOT, _POSES))
        masks = [frame["mask_path"] for frame in content["frames"] if "mask_path" in frame]
        leads = [points - (folder / name).stat().st_mtime for name in masks]
    except (OSError, ValueError, LookupError, TypeError):
        return []
    is_in_order = 0 <= poses - plot <= _MOST_DELAY and _PLOTTING[0] <= plot - points <= _PLOTTING[1]
    are_own_masks = masks == [f"refined_masks/{number:05d}.png" for number in range(len(masks))]
    if is_in_order and are_own_masks and all(0 <= lead <= _MOST_MASK_SECONDS for lead in leads):
        return [_POSES, _POINTS, _PLOT, *masks]
    return []
