"""A turntable or a sway of a scene."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from core_ns.cameras.rig import Rig
from core_ns.errors import UserError
from core_ns.export.video.framing import Stage
from core_ns.export.video.motion import UP
from core_ns.export.video.settings import USUAL_VIDEO, VideoSettings
from core_ns.export.video.writing import write_video
from core_ns.runs.scene import Scene
from core_ns.space.crop import WHOLE, Crop
from tensorf_ns.export.cropping import cropped
from tensorf_ns.model import TensoRFModel
from tensorf_ns.ops.space import NDC


def export_video(scene: Scene, output: Path, settings: VideoSettings = USUAL_VIDEO, crop: Crop = WHOLE) -> None:
    """Writes an MP4, or a folder of PNGs, of a scene of any method that has a density."""
    if not hasattr(scene.model.field, "density_fn"):
        raise UserError("This run is a multi-plane image. ns-mpi video draws those.")
    write_video(scene, output, settings, "ns-tensorf video", lambda whole: stage_of(cropped(whole, crop)))


def stage_of(scene: Scene) -> Stage:
    """A subject turns about the normal of its ground, which is truer than the cameras' guess at the vertical."""
    rig = Rig.from_cameras(scene.cameras.to("cpu"))
    if not isinstance(scene.model, TensoRFModel):
        return Stage(scene, rig)
    space, part = scene.model.field.space, scene.model.field.part
    stage = Stage(scene, rig, is_isolated=part is not None or not space.has_backdrop, may_circle=space.kind != NDC)
    if part is not None and space.has_backdrop and not part.is_subject:
        is_inside = part.contains(scene.cameras.camera_to_worlds[:, :, 3].to(part.planes))
        stage = replace(stage, surrounds_cameras=bool(is_inside.float().mean() > 0.5))
    subject = scene if part is not None and part.is_subject else None
    if not stage.is_isolated:
        with suppress(UserError):  # with no single subject, the cameras' focus serves
            subject = cropped(scene, Crop(subject=True))
    ground = None if subject is None else subject.model.field.part.ground
    return replace(stage, subject=subject, up=UP if ground is None else ground[:3].double().numpy(force=True))
