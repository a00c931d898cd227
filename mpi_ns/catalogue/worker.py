"""Trains and exports one scene: `python -m mpi_ns.catalogue.worker PARENT CAPTURE LABEL FOLDER FLAG...`"""

import copy
import os
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import tyro
from nerfstudio.configs.method_configs import all_methods

from core_ns.dataparser import CaptureDataParserConfig
from core_ns.errors import UserError, report_errors_plainly
from mpi_ns.catalogue.entry import RESULT
from mpi_ns.export.files import THUMBNAIL
from mpi_ns.export.planes import write_planes

_THUMBNAIL_SIDE = 480


def main(capture: Path, label: Path, work: Path, flags: list[str]) -> None:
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
    trainer.train()
    scene = replace(trainer.pipeline.eval().scene(), data=label)  # which names the page
    thumbnail = write_planes(scene, work / RESULT)
    thumbnail.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    thumbnail.save(work / RESULT / THUMBNAIL, quality=85)


def _end_with(parent: int) -> None:
    with suppress(psutil.NoSuchProcess):  # it ended while this one was importing
        psutil.Process(parent).wait()
    os._exit(1)


if __name__ == "__main__":
    report_errors_plainly()
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()
    main(Path(sys.argv[2]), Path(sys.argv[3]), Path(sys.argv[4]), sys.argv[5:])
