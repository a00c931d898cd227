"""`ns-camp poses`: the posed capture of a video or of photos, in a folder of the user's."""

import shutil
from pathlib import Path

from core_ns.capture.posing.cache import describe_poses, listed_frames, posed_capture
from core_ns.capture.posing.frames import IMAGES, POINTS, TRANSFORMS
from core_ns.capture.posing.photos import frame_names
from core_ns.capture.posing.sources import is_video, list_sources
from core_ns.system.console import say
from core_ns.system.destination import Destination


def export_poses(data: Path, output_dir: Path) -> None:
    """Writes transforms.json, the frames that it lists, and its points. Any poses in `data` are ignored."""
    data, output_dir = data.expanduser(), output_dir.expanduser()
    sources = list_sources(data)
    names, patterns = ([], [f"{IMAGES}/frame_*.jpg"]) if is_video(sources[0]) else (frame_names(sources), [])
    with Destination(output_dir, "ns-camp poses", [TRANSFORMS, POINTS, *names], patterns, sources).staged() as staging:
        capture = posed_capture(data)
        say(describe_poses(data, capture))
        for name in (TRANSFORMS, POINTS, *listed_frames(capture)):
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(capture / name, staging / name)
    say(f"Wrote {output_dir / TRANSFORMS}")
