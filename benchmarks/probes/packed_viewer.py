"""Times the viewer on a packed file."""

import json
from pathlib import Path

import tyro

from benchmarks.probes.viewer import time_opening
from benchmarks.process import tool


def main(packed: Path, output: Path) -> None:
    output.write_text(json.dumps({"seconds": time_opening([tool("ns-tensorf"), "view", packed])}))


if __name__ == "__main__":
    tyro.cli(main)
