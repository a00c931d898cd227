"""Runs the posing in a process of its own, and shows its progress.

There Ctrl-C can end it within any C++ call, COLMAP's log stays off the terminal, pycolmap's OpenMP never meets
PyTorch's, and all its memory is returned before training starts.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from nerfstudio.utils.rich_utils import CONSOLE
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from core_ns.errors import UserError
from core_ns.system.console import say

SECONDS_PER_LOG_LINE = 15.0
_VARIABLES = {
    # The worker's own threads fill the cores.
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"),
    # glibc would otherwise hand each of SIFT's pyramids back to the system, and fault it in again for the next frame.
    **dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**29)),
}


def run_posing(sources: list[Path], name: str, folder: Path) -> None:
    """Fills the empty `folder` with the capture of `sources`, which messages call `name`."""
    if find_spec("pycolmap") is None:
        raise UserError(
            f"{name} has no poses, and finding them needs pycolmap 4.2 or later, which is not installed. Where pip "
            "has no wheel of it, build it from its source, or run ns-camp poses on another machine."
        )
    say(f"Finding the poses of {name}")
    _run_worker(sources, name, folder)


def run_extraction(sources: list[Path], name: str, folder: Path, frames: list[str]) -> None:
    """Fills the empty `folder` with `frames` alone, which are paths below it."""
    _run_worker(sources, name, folder, frames=frames)


def _run_worker(sources: list[Path], name: str, folder: Path, **details: object) -> None:
    job = {"sources": [str(source.absolute()) for source in sources], "name": name, "folder": str(folder.absolute())}
    # It imports what this process would, and nothing from the working directory, which may be the user's capture.
    paths = ascii(list(map(str, sys.path)))
    start = f"import sys; sys.path[:] = {paths}; from core_ns.capture.posing.worker import main; main()"
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [sys.executable, "-c", start],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | _VARIABLES,
            text=True,
        ) as worker,
    ):
        try:
            print(json.dumps(job | details), file=worker.stdin, flush=True)
            _follow(worker)
            status = worker.wait()
        finally:
            worker.kill()
            worker.wait()
        if status:
            log.seek(0)
            raise _crash(name, status, log.read().decode(errors="replace"))


def _follow(worker: subprocess.Popen[str]) -> None:
    """Shows each stage as a bar on a terminal, and as a line now and then in a log."""
    assert worker.stdout is not None
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    has_bar = CONSOLE.is_terminal and not CONSOLE.quiet
    current, next_line = None, 0.0
    with Progress(*columns, console=CONSOLE, transient=True, disable=not has_bar) as bars:
        for event in map(json.loads, worker.stdout):
            if "error" in event:
                raise UserError(event["error"])
            stage, done, total = event["progress"]
            if stage != current:
                for finished in bars.task_ids:
                    bars.remove_task(finished)
                current, next_line, bar = stage, 0.0, bars.add_task(stage, total=total or None)
            bars.update(bar, completed=done)
            if not has_bar and time.monotonic() >= next_line:
                say(f"{stage}: {done} of {total}" if total else stage)
                next_line = time.monotonic() + SECONDS_PER_LOG_LINE


def _crash(name: str, status: int, log: str) -> Exception:
    if status == -9:
        return UserError(f"The posing of {name} was killed, most likely for lack of memory. Free some, and try again.")
    return RuntimeError(f"The posing of {name} ended with status {status}:\n" + "\n".join(log.splitlines()[-30:]))
