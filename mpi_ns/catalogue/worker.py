"""Trains and exports one scene: `python -m mpi_ns.catalogue.worker PARENT CAPTURE FOLDER FLAG...`"""

import copy
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

import psutil
import tyro
from nerfstudio.configs.method_configs import all_methods

from core_ns.capture.posing.sources import is_bare
from core_ns.dataparser import CaptureDataParserConfig
from core_ns.errors import UserError, report_errors_plainly
from core_ns.system.media import scene_name
from mpi_ns.catalogue.entry import RESULT, stamps
from mpi_ns.export.files import RECORD, THUMBNAIL
from mpi_ns.export.planes import write_planes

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
    thumbnail = write_planes(scene, work / RESULT)
    thumbnail.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    thumbnail.save(work / RESULT / THUMBNAIL, quality=85)
    (work / RESULT / RECORD).write_text(json.dumps(record))


def _end_with(parent: int) -> None:
    psutil.Process(parent).wait()
    os._exit(1)


if __name__ == "__main__":
    report_errors_plainly()
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()
    main(Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
