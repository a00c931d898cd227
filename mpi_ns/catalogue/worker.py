"""Trains and exports one scene: `python -m mpi_ns.catalogue.worker PARENT CAPTURE FOLDER FLAG...`"""

import copy
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

import psutil
import torch
import tyro
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.configs.method_configs import all_methods
from PIL import Image

from core_ns.capture.posing.sources import is_bare
from core_ns.dataparser import CaptureDataParserConfig
from core_ns.errors import UserError, report_errors_plainly
from core_ns.runs.scene import Scene
from mpi_ns.catalogue.entry import RESULT, stamps
from mpi_ns.export.files import RECORD, THUMBNAIL, scene_name
from mpi_ns.export.planes import describe_planes, upright_turns, write_planes

_THUMBNAIL_SIDE = 480


def main(capture: Path, work: Path, flags: list[str]) -> None:
    default = copy.deepcopy(all_methods["mpi-fast"])
    config: Any = tyro.cli(tyro.conf.FlagConversionOff[type(default)], default=default, args=flags)  # type: ignore[misc]
    if not isinstance(parser := config.pipeline.datamanager.dataparser, CaptureDataParserConfig):
        raise UserError("ns-mpi build reads captures with auto-data or llff-data. Leave the dataparser's name out.")
    config.data, config.output_dir, parser.train_on_all, config.vis = capture, work, True, "tensorboard"
    config.steps_per_eval_batch = config.steps_per_eval_image = config.steps_per_eval_all_images = 0
    config.viewer.quit_on_train_completion = True
    config.set_timestamp()
    trainer = config.setup()
    trainer.saves = False
    trainer.setup()
    # A posed capture may name photos outside its folder. The frames of any other lie in the cache, and do not count.
    outputs = trainer.pipeline.datamanager.train_dataparser_outputs
    files = *outputs.image_filenames, *(outputs.mask_filenames or ()), *(outputs.metadata["depth_filenames"] or ())
    inputs = {} if is_bare(capture) else stamps([str(path) for path in files if path])
    record = {"name": scene_name(capture), "inputs": inputs}
    trainer.train()
    scene = trainer.pipeline.eval().scene()
    write_planes(*describe_planes(scene), work / RESULT)
    _thumbnail(scene).save(work / RESULT / THUMBNAIL, quality=85)
    (work / RESULT / RECORD).write_text(json.dumps(record))


def _thumbnail(scene: Scene) -> Image.Image:
    place = scene.model.field.placement
    width, height = place.view_size
    camera = Cameras(torch.tensor([place.pose]), place.focal, place.focal, width / 2, height / 2, width, height)
    picture = Image.fromarray(scene.model.get_outputs_for_camera(camera)["rgb"].mul(255).byte().numpy(force=True))
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return picture.rotate(-90 * upright_turns(scene), expand=True)


def _end_with(parent: int) -> None:
    psutil.Process(parent).wait()
    os._exit(1)


if __name__ == "__main__":
    report_errors_plainly()
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()
    main(Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
