"""Wrote planes_2.zip, an MPI export and its checkpoint's picture. `python save_planes_2.py RUN ARCHIVE`"""

import sys
import tempfile
import zipfile
from pathlib import Path

from core_ns.export.web.page import as_picture
from core_ns.runs.opening import open_scene
from mpi_ns.export.framing import choose_framing
from mpi_ns.export.planes import write_planes


def main(run, archive):
    scene = open_scene(run)
    framing = choose_framing(scene)
    with tempfile.TemporaryDirectory() as name, zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        write_planes(scene, folder := Path(name))
        picture = scene.model.get_outputs_for_camera(framing.camera(framing.range[1]))["rgb"]
        as_picture(picture).save(folder / "checkpoint.png")
        for path in [folder / "mpi.json", folder / "checkpoint.png", *sorted(folder.glob("planes/*"))]:
            file.write(path, path.relative_to(folder))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
