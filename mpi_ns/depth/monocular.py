"""Depth from one photo, by a network that the transformers package loads."""

from collections.abc import Callable

import torch
from PIL import Image
from torch import Tensor

from core_ns.errors import UserError


def load_depth_network(name: str, device: torch.device) -> Callable[[Tensor], Tensor]:
    """A function from a photo, uint8 [H, W, 3], to depth or disparity [h, w] of unknown scale and shift."""
    try:
        from transformers import pipeline
    except ImportError as error:
        raise UserError(
            "Monocular depth needs one more package: pip install transformers. "
            "--pipeline.model.geometry sweep does without."
        ) from error
    try:
        network = pipeline("depth-estimation", name, device=device, trust_remote_code=False)
    except Exception as error:  # the type depends on what is missing, and on the hub's client
        raise UserError(f"The depth model {name} cannot be loaded: {error}") from error
    return lambda photo: (
        network(Image.fromarray(photo.numpy(force=True)))["predicted_depth"].squeeze().float().to(device)
    )
