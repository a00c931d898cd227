"""Wrote format_1.zip. Run it from a checkout of commit a94ce47: `python save_format_1.py FOLDER ARCHIVE`."""

import json
import shutil
import signal
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

from PIL import ExifTags, Image

SCHEDULE = ("--max-num-iterations", 160, "--pipeline.samples-per-batch", 2048)
FIELD = ("start-resolution", 12, "resolution", 20, "density-rank", 8, "appearance-rank", 8, "hidden-width", 16)
NERFACTO = (
    *("log2-hashmap-size", 8, "num-levels", 4, "max-res", 64, "hidden-dim", 16, "hidden-dim-color", 16),
    *("num-nerf-samples-per-ray", 12, "appearance-embed-dim", 4, "average-init-density", 1.0),
    *("proposal-net-args-list.0.log2-hashmap-size", 6, "proposal-net-args-list.1.log2-hashmap-size", 6),
)


def model(pairs):
    return [f"--pipeline.model.{each}" if isinstance(each, str) else each for each in pairs]


RUNS = {
    "tensorf-vm": ("portrait", 100, *SCHEDULE, *model(FIELD)),
    "tensorf-cp": ("cut_out", 100, *SCHEDULE, *model(FIELD)),
    "tensorf-camp": ("cut_out", 100, *SCHEDULE, *model(FIELD)),
    "nerfacto-camp": (
        *("portrait", 30, "--max-num-iterations", 40, "--pipeline.datamanager.train-num-rays-per-batch", 128),
        *model(NERFACTO),
        *("--pipeline.model.num-proposal-samples-per-ray", 32, 16),
    ),
    "mpi-fast": ("facing", 14, "--max-num-iterations", 20, *model(("planes", 8, "basis-groups", 2))),
}


def as_a_phone_saves_them(capture):
    """JPEG files on their side, with the EXIF tag that stands them up."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for path in (capture / "images").glob("*.png"):
        Image.open(path).convert("RGB").save(path.with_suffix(".jpg"), quality=90, exif=exif)
        path.unlink()
    poses = capture / "transforms.json"
    poses.write_text(poses.read_text().replace(".png", ".jpg"))


def main(folder, archive):
    from core_ns.demo.generate import write_demo_capture
    from mpi_ns.commands import export
    from tests.runs import at_step, evaluate, run_folder, train

    write_demo_capture(folder / "cut_out", num_views=16, size=(24, 24))
    as_a_phone_saves_them(write_demo_capture(folder / "portrait", "unbounded", num_views=20, size=(32, 24)))
    write_demo_capture(folder / "facing", "forward", num_views=9, size=(32, 24))
    scores = {}
    for method, (capture, stop, *flags) in RUNS.items():
        flags = "--data", folder / capture, *flags
        finished = train(method, folder / method / "finished", *flags)
        with at_step(stop, lambda _: signal.raise_signal(signal.SIGTERM)), suppress(SystemExit):
            train(method, folder / method / "unfinished", *flags)
        unfinished = run_folder(folder / method / "unfinished")
        resumed = train(method, folder / method / "resumed", "--load-dir", unfinished, *flags)
        runs = {"finished": finished, "unfinished": unfinished, "resumed": resumed}
        scores[method] = {name: evaluate(run) for name, run in runs.items()} | {"capture": capture}
        shutil.rmtree(folder / method / "resumed")
    export(finished / "config.yml", folder / "mpi_export")
    (folder / "released_scores.json").write_text(json.dumps(scores, indent=1))
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_LZMA) as file:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not path.name.startswith(("events.", "scores.")):
                file.write(path, path.relative_to(folder))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
