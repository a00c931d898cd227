"""What tells one capture from another, wherever its files lie and however much its images are reduced."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from core_ns.errors import UserError
from core_ns.runs.checkpoint import require_entries

THUMBNAIL_SIDE = 4
# Reducing an image moves the thumbnail's cells, and rounds the image's size, by less than these.
COLOUR_TOLERANCE = 0.02
FOCAL_TOLERANCE = 0.02
# Machines round differently while they orient the poses.
POSE_TOLERANCE = 1e-3


def capture_identity(outputs: DataparserOutputs, dataset: InputDataset) -> dict[str, Tensor]:
    """Describe the training views. Synthetic scenes can share all their cameras, so two photos are sampled too."""
    cameras = outputs.cameras
    identity = {
        "poses": cameras.camera_to_worlds,
        "focal_lengths": cameras.fx / cameras.width,
        "thumbnails": torch.stack([_thumbnail(dataset[index]["image"]) for index in (0, len(dataset) // 2)]),
        "transform": outputs.dataparser_transform,
        "scale": torch.tensor(outputs.dataparser_scale),
    }
    return {name: value.detach().to("cpu", torch.float32, copy=True) for name, value in identity.items()}


def check_same_capture(saved: Mapping[str, Tensor], current: Mapping[str, Tensor]) -> None:
    """Refuse a capture other than the one that a checkpoint was trained on, or the same one in another frame."""
    require_entries(saved, *current)

    def differs(name: str, rtol: float = POSE_TOLERANCE, atol: float = 0.0) -> bool:
        return not torch.allclose(saved[name], current[name], rtol=rtol, atol=atol)

    if len(saved["poses"]) != len(current["poses"]):
        difference = f"it had {len(saved['poses'])} training views, and this one has {len(current['poses'])}"
    elif (saved["thumbnails"] - current["thumbnails"]).abs().mean() > COLOUR_TOLERANCE:
        difference = "the photos differ"
    elif differs("scale") or differs("transform", atol=POSE_TOLERANCE):
        difference = "the dataparser now places the scene in another frame, so its poses, points or options changed"
    elif differs("poses", atol=POSE_TOLERANCE) or differs("focal_lengths", rtol=FOCAL_TOLERANCE):
        difference = "the cameras differ"
    else:
        return
    raise UserError(
        f"The checkpoint was trained on another capture: {difference}. Use the original capture, or start a new run."
    )


def _thumbnail(image: Tensor) -> Tensor:
    """[H, W, 3 or 4] in [0, 1] -> [3, side, side], on white."""
    colour = image[..., :3]
    if image.shape[-1] == 4:
        colour = 1 + (colour - 1) * image[..., 3:]
    return adaptive_avg_pool2d(colour.permute(2, 0, 1), THUMBNAIL_SIDE)
