"""Finds the object that the cameras circle, and the ground that it stands on."""

import numpy as np
import torch
from nerfstudio.data.scene_box import OrientedBox
from scipy import ndimage

from core_ns.cameras.rig import Rig
from core_ns.errors import UserError
from core_ns.runs.scene import Scene
from core_ns.space.part import Part
from tensorf_ns.export.visibility import Visibility

_SIDE = 160


@torch.no_grad()
def find_subject(scene: Scene) -> Part:
    """The part of space that holds the subject and nothing else."""
    field = scene.model.field
    if Rig.from_cameras(scene.cameras.to("cpu")).focus() is None:
        raise UserError("The cameras circle no single subject. Give a crop box instead.")
    hits = Visibility(scene).hits.cpu()
    hits = hits[hits.abs().amax(1) < 1]
    voxel, low = 2 / _SIDE, torch.full((3,), -1.0)
    if field.space.has_backdrop:
        low[2] = float(hits[:, 2].div(voxel).round().mode().values + 2) * voxel
    cells = ((hits[hits[:, 2] > low[2]] - low) / voxel).long().numpy()
    is_hit = np.zeros((_SIDE,) * 3, bool)
    is_hit[*cells.T] = True
    labels = ndimage.label(ndimage.maximum_filter(is_hit, 5))[0]
    mask = torch.from_numpy(labels == np.bincount(labels[*cells.T]).argmax())
    return Part.of_box(OrientedBox(torch.eye(3), low + 1, torch.full((3,), 2.0)), mask, field.space.has_backdrop)
