"""Times what reading a capture takes beyond taking it as written: the check of poses, and finding cut-outs."""

import json
import time
from pathlib import Path

import numpy as np
import tyro

from core_ns.capture.outputs import PreparedCapture
from core_ns.capture.readers.recognise import read_capture
from core_ns.space.frame import Frame

REPEATS = 3


def main(data: Path, output: Path) -> None:
    def timed(mend: bool) -> tuple[float, float]:
        wall, cpu = time.perf_counter(), time.process_time()
        PreparedCapture(read_capture(data, mend), 8, False, None if mend else Frame(np.eye(4)[:3]))
        return time.perf_counter() - wall, time.process_time() - cpu

    pairs = [(timed(False), timed(True)) for _ in range(REPEATS)]
    plain, checked = map(min, zip(*pairs, strict=True))
    note = f"{checked[1] - plain[1]:.1f} CPU s, added to {plain[0]:.1f} s of reading; best of {REPEATS}"
    output.write_text(json.dumps({"seconds": checked[0] - plain[0], "note": note}))


if __name__ == "__main__":
    tyro.cli(main)
