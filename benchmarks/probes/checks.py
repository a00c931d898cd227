"""Times what reading a capture takes beyond taking it as written: the check of poses against photos, above all."""

import json
import time
from pathlib import Path

import tyro

from core_ns.capture.readers.recognise import read_capture

REPEATS = 3


def main(data: Path, output: Path) -> None:
    def timed(mend: bool) -> tuple[float, float]:
        wall, cpu = time.perf_counter(), time.process_time()
        read_capture(data, mend)
        return time.perf_counter() - wall, time.process_time() - cpu

    pairs = [(timed(False), timed(True)) for _ in range(REPEATS)]
    plain, checked = map(min, zip(*pairs, strict=True))
    note = f"{checked[1] - plain[1]:.1f} CPU s, added to {plain[0]:.1f} s of reading; best of {REPEATS}"
    output.write_text(json.dumps({"seconds": checked[0] - plain[0], "note": note}))


if __name__ == "__main__":
    tyro.cli(main)
