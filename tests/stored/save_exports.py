"""Wrote exports.tar.xz. Run it from a checkout of commit a94ce47: `python save_exports.py FOLDER ARCHIVE`.

A tar file keeps the files' times, by which an unchanged export of cameras is known.
"""

import json
import sys
import tarfile
from pathlib import Path

from PIL import Image


def main(folder, archive):
    from camp_ns import commands, review
    from core_ns.demo.generate import write_demo_capture
    from mpi_ns.catalogue.build import build_catalogue
    from tests.runs import train

    capture = write_demo_capture(folder / "facing", "forward", num_views=9, size=(32, 24))
    flags = "--max-num-iterations 10 --pipeline.model.planes 8 --pipeline.model.basis-groups 2"
    assert build_catalogue([capture], folder / "catalogue", 1, None, flags) == 0
    Image.new("L", (32, 24), 255).save(capture / "mask.png")
    content = json.loads((capture / "transforms.json").read_text())
    content["frames"][1]["mask_path"] = "mask.png"
    (capture / "transforms.json").write_text(json.dumps(content))
    review._SEED_POINTS = 500
    run = train("tensorf-camp", folder / "outputs", "--data", capture, "--max-num-iterations", 3)
    commands.cameras(run / "config.yml", folder / "cameras")
    with tarfile.open(archive, "w:xz") as file:
        for name in ("catalogue", "cameras"):
            file.add(folder / name, name, filter=lambda member: None if "logs" in member.name else member)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
