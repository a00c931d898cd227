"""The process that does the posing. It reads its job from its input, and writes one JSON event a line."""

import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import TextIO

import cv2

from core_ns.capture.posing.copies import without_copies
from core_ns.capture.posing.frames import Frame, Report
from core_ns.capture.posing.photos import write_photos
from core_ns.capture.posing.sources import MIN_PHOTOS, is_video
from core_ns.errors import UserError, plain_cause


def make_capture(sources: list[Path], name: str, folder: Path, report: Report) -> None:
    """Fills the empty `folder` with the capture of a video or of photos, which messages call `name`."""
    from core_ns.capture.posing.solver import Solver
    from core_ns.capture.posing.writing import write_capture

    frames, unused = _write_frames(sources, name, folder, report)
    solver = Solver(frames, name, folder, report)
    solution = solver.solve()
    assert solution.model is not None
    placed = set(solution.views)
    left_out = [frame.label for view, frame in enumerate(frames) if view not in placed]
    write_capture(solution.model, solution.views, solver.graph, folder, left_out + unused)


def extract_frames(sources: list[Path], names: list[str], folder: Path, report: Report) -> None:
    """Writes below `folder` those of the frames `names` that `sources` have."""
    if is_video(sources[0]):
        from core_ns.capture.posing.video import rewrite_video_frames

        rewrite_video_frames(sources[0], names, folder, report)
    else:
        write_photos(sources, folder, report)


def _write_frames(sources: list[Path], name: str, folder: Path, report: Report) -> tuple[list[Frame], list[str]]:
    unused: list[str] = []
    if is_video(sources[0]):
        from core_ns.capture.posing.video import write_video_frames

        frames = write_video_frames(sources[0], folder, report)
    else:
        frames, unused = write_photos(sources, folder, report)
        frames, copies = without_copies(frames, report)
        unused += copies
        if len(frames) < MIN_PHOTOS and copies:
            raise UserError(
                f"{name} shows only {len(frames)} different picture(s): the rest are copies, or the camera does not "
                "move. Walk around the subject, and take 20 or more."
            )
    if len(frames) < MIN_PHOTOS:
        raise UserError(f"{name} gives {len(frames)} usable picture(s), and at least {MIN_PHOTOS} are needed.")
    return frames, unused


def _end_with_parent(folder: Path) -> None:
    """The input closes when the parent dies, even by a signal that it cannot catch."""
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _send(events: TextIO, **event: object) -> None:
    print(json.dumps(event), file=events, flush=True)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    # Whatever the libraries print goes to the log, and not among the events.
    events = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    job = json.loads(sys.stdin.readline())
    folder = Path(job["folder"])
    threading.Thread(target=_end_with_parent, args=[folder], daemon=True).start()
    cv2.setNumThreads(1)  # the threads each take a frame or a pair
    sources = list(map(Path, job["sources"]))

    def report(*step: object) -> None:
        _send(events, progress=step)

    try:
        if "frames" in job:
            extract_frames(sources, job["frames"], folder, report)
        else:
            make_capture(sources, job["name"], folder, report)
    except Exception as error:
        if (cause := plain_cause(error)) is None:
            raise
        _send(events, error=cause)
