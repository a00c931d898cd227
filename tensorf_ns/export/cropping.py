"""From a scene to one that draws only a part of it."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from nerfstudio.data.scene_box import OrientedBox, SceneBox
from scipy.spatial.transform import Rotation
from torch import nn

from core_ns.errors import UserError
from core_ns.runs.scene import Scene
from core_ns.space.crop import Crop
from core_ns.space.part import Part
from tensorf_ns.export.subject import find_subject
from tensorf_ns.field.cut import cut_cells
from tensorf_ns.field.occupancy import distance_grid
from tensorf_ns.model import TensoRFModel
from tensorf_ns.rendering.samplers import FusedSampler


def cropped(scene: Scene, crop: Crop) -> Scene:
    """The scene within the crop box, and then only its subject if that is asked for. The original stays as it is."""
    crop.check()
    if not crop.subject and crop.obb_scale is None:
        return scene
    if not isinstance(scene.model, TensoRFModel):
        raise UserError("Only a run of tensorf-vm, tensorf-cp or tensorf-camp can be cropped or cut to its subject.")
    if crop.obb_scale is not None:
        axes = Rotation.from_euler("xyz", crop.obb_rotation or (0, 0, 0)).as_matrix()
        box = (torch.tensor(each, dtype=torch.float32) for each in (axes, crop.obb_center or (0, 0, 0), crop.obb_scale))
        scene = _cut(scene, Part.of_box(OrientedBox(*box)))
    known = scene.model.field.part
    return _cut(scene, find_subject(scene)) if crop.subject and not (known and known.is_subject) else scene


def is_object(scene: Scene) -> bool:
    """Whether the scene is one thing alone: a cut-out, or a subject that was cut from its surroundings."""
    field = scene.model.field
    return not field.space.has_backdrop or (field.part is not None and field.part.is_subject)


def follow_subject(scene: Scene) -> Callable[[], TensoRFModel]:
    """Finds the subject now. What comes back gives a model that draws only that, however far training has got."""
    whole, known = scene.model, scene.model.field.part
    if known and known.is_subject:
        return lambda: whole
    part = find_subject(scene)
    latest: dict[str, Any] = {}

    def current() -> TensoRFModel:
        # Training replaces the occupancy whenever it changes the field's space or size.
        if latest.get("occupancy") is not whole.field.distance_grid:
            latest.update(occupancy=whole.field.distance_grid, model=cut_model(whole, part))
        return latest["model"]

    return current


def _cut(scene: Scene, part: Part) -> Scene:
    return dataclasses.replace(scene, model=cut_model(scene.model, part))


@torch.no_grad()
def cut_model(model: TensoRFModel, part: Part) -> TensoRFModel:
    """A model that shares this one's parameters, and draws only what it draws within `part`."""
    cut = _shallow_copy(model)
    cut.field = field = _shallow_copy(model.field)
    cut.sampler = FusedSampler().train(model.training)
    field.part = part.to(model.device).within(field.part and field.part.to(model.device))
    field.clearances = distance_grid(cut_cells(field.distance_grid == 0, field.part, field.space, field.size))
    bounds, usual = field.part.bounds.cpu(), model.scene_box.aabb.cpu()
    shared = torch.stack([bounds[0].maximum(usual[0]), bounds[1].minimum(usual[1])])
    cut.scene_box = SceneBox(shared if not part.is_subject and (shared[0] < shared[1]).all() else bounds)
    return cut


def _shallow_copy[Module: nn.Module](module: Module) -> Module:
    """One whose children and buffers can be replaced without a change to the original."""
    twin = copy.copy(module)
    twin._modules, twin._buffers = dict(module._modules), dict(module._buffers)
    return twin
