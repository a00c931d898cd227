"""Times a run's held-out frames. It runs under release 0.1.0 too, so it uses nerfstudio alone."""

import json
import statistics
import time
from pathlib import Path

import tyro
from nerfstudio.utils.eval_utils import eval_setup

_FRAMES = 8


def main(run: Path, output: Path, /) -> None:
    """Writes the mean seconds of a frame, after one that is not counted."""
    pipeline = eval_setup(run / "config.yml")[1]
    held_out = pipeline.datamanager.eval_dataset
    assert held_out is not None
    cameras, seconds = held_out.cameras.to(pipeline.device), []
    for view in (0, *range(0, len(cameras), -(-len(cameras) // _FRAMES))):
        start = time.perf_counter()
        pipeline.model.get_outputs_for_camera(cameras[view : view + 1])["rgb"][0, 0].tolist()  # waits for a GPU
        seconds.append(time.perf_counter() - start)
    output.write_text(json.dumps(statistics.fmean(seconds[1:])))


if __name__ == "__main__":
    tyro.cli(main)
