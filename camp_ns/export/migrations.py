"""Recognises the unchanged files that `ns-camp cameras` of release 0.1.0 wrote, which left no receipts."""

import json
from pathlib import Path

_POSES, _PLOT, _POINTS = "transforms.json", "camera_changes.png", "seed_points.ply"
_CLOCK_SECONDS, _PLOT_SECONDS, _MASK_SECONDS = 1, 30, 600


def unchanged_export(folder: Path) -> list[str]:
    """It wrote the masks, the points, the plot and then at once the signed poses. An edited file is newer."""
    try:
        content = json.loads(text := (folder / _POSES).read_bytes())
        if content["written_by"] != "ns-camp cameras" or text != json.dumps(content, indent=1).encode():
            return []
        end = (folder / _POSES).stat().st_mtime
        masks = (f"refined_masks/{number:05d}.png" for number in range(len(content["frames"])))
        leads = {_PLOT: _CLOCK_SECONDS, _POINTS: _PLOT_SECONDS} | dict.fromkeys(masks, _MASK_SECONDS)
        times = {name: (folder / name).stat().st_mtime for name in leads if (folder / name).is_file()}
    except (OSError, ValueError, LookupError, TypeError):
        return []
    names = [name for name, time in times.items() if end - leads[name] <= time <= end + _CLOCK_SECONDS]
    return [_POSES, *names] if _PLOT in names else []
