"""The pictures that are to be posed, wherever they came from."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from core_ns.capture.images import Size

IMAGES, TRANSFORMS, POINTS = "images", "transforms.json", "sparse_pc.ply"
"""What a capture's folder holds."""
# Each thread may hold a full-size photo several times over.
MAX_THREADS = 8


@dataclass(frozen=True)
class Frame:
    """An upright sRGB picture in the capture that is being made."""

    path: Path
    label: str
    """What the user knows it by."""
    size: Size
    lens: Hashable = None
    """Frames that agree in this and in size share one lens."""
    focal_length: float | None = None
    """In pixels, if the camera recorded it."""
    seconds: float | None = None
    """Its time in the video."""
    taken: str = ""
    """A photo's date and time, which sort as text."""


def save_frame(pixels: NDArray[np.uint8], path: Path) -> None:
    """Writes a PNG, or a JPEG whose loss is far below that of any model."""
    options = {"compress_level": 1} if path.suffix.lower() == ".png" else {"quality": 95, "subsampling": 0}
    Image.fromarray(pixels).save(path, None, **options)


Report = Callable[[str, int, int], None]
"""Is told a stage's name, and how many of how many items are done."""


def thread_count() -> int:
    """The cores that this process may use, or its share of them in a catalogue's build."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(wanted)) if wanted.isdigit() and int(wanted) else cores


def for_each[Item, Result](
    stage: str, work: Callable[[Item], Result], items: Sequence[Item], report: Report
) -> list[Result]:
    """The results of `work` on several threads, in the order of `items`."""
    pool = ThreadPoolExecutor(min(thread_count(), MAX_THREADS))
    try:
        return list(counted(stage, pool.map(work, items), len(items), report))
    finally:
        pool.shutdown(cancel_futures=True)


def counted[Item](stage: str, items: Iterable[Item], total: int, report: Report) -> Iterable[Item]:
    """`items`, reported as they pass."""
    for done, item in enumerate(items, 1):
        report(stage, min(done, total), total)
        yield item
