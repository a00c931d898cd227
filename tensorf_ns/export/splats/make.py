"""From a scene to Gaussian splats, and to a file of them."""

from __future__ import annotations

import math
from pathlib import Path

from core_ns.cameras.rig import Rig
from core_ns.errors import UserError, nothing_to_export
from core_ns.export.splats.cloud import Splats
from core_ns.export.splats.files import ENCODERS, write_splats
from core_ns.export.splats.fitting import fit_splats
from core_ns.export.splats.harmonics import MAX_DEGREE
from core_ns.kernels.launch import compile_kernels
from core_ns.runs.packed.container import is_packed
from core_ns.runs.scene import Scene
from core_ns.space.crop import WHOLE, Crop
from core_ns.system.console import say
from core_ns.system.destination import Destination
from core_ns.system.memory import require_memory
from core_ns.viewing.lazy import evaluating
from tensorf_ns.export.cropping import cropped
from tensorf_ns.export.splats.seeding import seed_splats
from tensorf_ns.export.splats.targets import field_targets, photo_targets, training_pinholes
from tensorf_ns.export.splats.viewpoints import viewpoints
from tensorf_ns.model import TensoRFModel
from tensorf_ns.ops.space import NDC

BUDGETS = 100, 10_000_000
OBJECT_BUDGET, SCENE_BUDGET = 200_000, 300_000
OBJECT_STEPS, SCENE_STEPS = 3000, 2000
_PIXELS_PER_SPLAT = 20
"""Small photos cannot pin down more than one splat for so many of all their pixels."""
_STEPS_PER_VIEW, _FEWEST_STEPS = 40, 500
"""Splats that see a few photos more often than this learn what holds only from those places."""
_SEEDED = 0.7
"""The part of the budget that is seeded. The rest comes from splitting."""
_RAYS_PER_STEP = 8000
"""Without photos, the field draws so much from the cameras for each step of the fit."""
_EXTRA_RAYS_PER_STEP, _STEPS_PER_EXTRA = 25_000, 6
"""For each step that a view between the cameras takes, the field draws so much. Each such view takes several."""
_BYTES_PER_SPLAT = 2000


def make_splats(scene: Scene, max_splats: int | None = None, steps: int | None = None, degree: int = 3) -> Splats:
    """Splats of a TensoRF scene in the model's frame, on the CPU. It writes nothing.

    They are fitted to the photos, or to the field's own pictures if the photos are gone or the scene is cropped.

    Args:
        scene: Whole or cropped.
        max_splats: The budget. By default it goes by the kind of scene and the size of its photos.
        steps: Of the fit, one picture each. By default they go by the kind of scene and the number of its photos.
        degree: Of the spherical harmonics.
    """
    _check(scene, max_splats, steps, degree)
    field, cameras = scene.model.field, training_pinholes(scene)
    is_object = not field.space.has_backdrop or field.part is not None
    pixels = sum(camera.width * camera.height for camera in cameras)
    budget = max_splats or min(
        OBJECT_BUDGET if is_object else SCENE_BUDGET, max(pixels // _PIXELS_PER_SPLAT, BUDGETS[0])
    )
    steps = steps or min(OBJECT_STEPS if is_object else SCENE_STEPS, max(_STEPS_PER_VIEW * len(cameras), _FEWEST_STEPS))
    require_memory(budget * _BYTES_PER_SPLAT, f"Fitting {budget:,} splats", "Lower --max-splats.", scene.device)
    compile_kernels(scene.device, {"core_ns"}, say)

    with evaluating(scene.model):
        if field.part is None and _has_photos(scene):
            targets = photo_targets(scene)
        else:
            targets = field_targets(scene, cameras, _RAYS_PER_STEP * steps)
        focus = None if field.space.kind == NDC else Rig.from_cameras(scene.cameras.to("cpu")).focus()
        share = _extra_share(len(targets), is_object)
        between = viewpoints(cameras, focus, math.ceil(share * steps / _STEPS_PER_EXTRA))
        extras = field_targets(scene, between, math.ceil(_EXTRA_RAYS_PER_STEP * share * steps))
        seeds = seed_splats(scene, targets + extras, round(_SEEDED * budget), degree)
    if not len(seeds) or not targets:
        raise nothing_to_export(field.part is not None)
    return fit_splats(seeds, targets, extras, share, budget, steps)


def export_splats(
    scene: Scene,
    output: Path,
    max_splats: int | None = None,
    steps: int | None = None,
    degree: int = 3,
    crop: Crop = WHOLE,
) -> None:
    """Writes what `make_splats` gives, upright, in the format that `output` ends in."""
    destination = splats_destination(scene, output)
    _check(scene, max_splats, steps, degree)
    with destination.staged() as staging:
        splats = make_splats(cropped(scene, crop), max_splats, steps, degree)
        write_splats(splats, staging / output.name)
    say(f"Wrote {len(splats):,} splats to {output} ({output.stat().st_size / 1e6:.1f} MB)")


def splats_destination(scene: Scene, output: Path) -> Destination:
    """Where a file of this scene's splats goes, if its name tells its format."""
    if output.suffix.lower() not in ENCODERS:
        raise UserError(f"A file of splats must end in .ply or .spz, and {output} does not.")
    return Destination.of_file(output, "ns-tensorf splats", scene.capture_files)


def _check(scene: Scene, max_splats: int | None, steps: int | None, degree: int) -> None:
    if not isinstance(scene.model, TensoRFModel):
        raise UserError("Only a run of tensorf-vm, tensorf-cp or tensorf-camp can be turned into splats.")
    if max_splats is not None and not BUDGETS[0] <= max_splats <= BUDGETS[1]:
        raise UserError(f"The number of splats must lie between {BUDGETS[0]} and {BUDGETS[1]:,}, not {max_splats:,}.")
    if steps is not None and steps < 1:
        raise UserError(f"The fit needs at least 1 step, not {steps}.")
    if not 0 <= degree <= MAX_DEGREE:
        raise UserError(f"The degree of the harmonics must lie between 0 and {MAX_DEGREE}, not {degree}.")


def _extra_share(photos: int, is_object: bool) -> float:
    """The part of the steps that views between the cameras take. The fewer the photos, the more lies between them.

    The field draws new views of an object better than splats learn them from photos alone, but not of a whole scene.
    """
    return min(max(12 / max(photos, 1), 0.25 if is_object else 0.1), 0.5)


def _has_photos(scene: Scene) -> bool:
    if is_packed(scene.data):
        say("A packed file has no photos, so the field's own pictures stand in for them.")
        return False
    try:
        scene.views("train").find_photos()
    except UserError:
        say("The run's photos were not found, so the field's own pictures stand in for them. --data names their place.")
        return False
    return True
