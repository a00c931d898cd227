"""A sway through a multi-plane image."""

from pathlib import Path

import torch

from core_ns.cameras.rig import Rig
from core_ns.errors import UserError
from core_ns.export.video.framing import Stage
from core_ns.export.video.settings import USUAL_VIDEO, VideoSettings
from core_ns.export.video.writing import write_video
from core_ns.runs.scene import Scene
from mpi_ns.model import MPIModel


def export_video(scene: Scene, output: Path, settings: VideoSettings = USUAL_VIDEO) -> None:
    """Writes an MP4, or a folder of PNGs. The camera stays among the photos that the planes were fitted to."""
    if not isinstance(scene.model, MPIModel):
        raise UserError("This run is not of mpi-fast. ns-tensorf video draws the other methods.")
    rig = Rig.from_cameras(scene.cameras.to("cpu")[torch.tensor(scene.model.field.placement.views)])
    write_video(
        scene, output, settings, "ns-mpi video", lambda _: Stage(scene, rig, may_circle=False, marches_rays=False)
    )
