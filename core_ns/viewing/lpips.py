"""LPIPS with the VGG-16 backbone (Zhang et al. 2018).

The network is fetched on first use and kept here, in no model's module tree, so that training needs no network and
no checkpoint holds it.
"""

from __future__ import annotations

from functools import cache
from importlib.resources import files

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, normalize

from core_ns.errors import UserError

BACKBONE = "timm/vgg16.tv_in1k"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# Each stage ends with the last ReLU before a pooling.
STAGE_BOUNDS = ((0, 4), (4, 9), (9, 16), (16, 23), (23, 30))
SMALLEST_SIDE = 16


@torch.no_grad()
def lpips(a: Tensor, b: Tensor, mask: Tensor | None = None) -> Tensor:
    """Perceptual distance of two images [H, W, 3] in [0, 1], averaged over a boolean mask [H, W] if there is one."""
    if min(a.shape[:2]) < SMALLEST_SIDE:
        raise UserError(f"LPIPS needs images of at least {SMALLEST_SIDE} pixels a side.")
    layers, channel_weights = _network(a.device)
    features = ((torch.stack([a, b]) - a.new_tensor(IMAGENET_MEAN)) / a.new_tensor(IMAGENET_STD)).permute(0, 3, 1, 2)
    counted = torch.ones_like(a[None, ..., 0]) if mask is None else mask[None].to(a.dtype)
    distance = a.new_zeros(())
    for (start, stop), channel_weight in zip(STAGE_BOUNDS, channel_weights, strict=True):
        features = layers[start:stop](features)
        difference = normalize(features[0], dim=0).sub_(normalize(features[1], dim=0)).square_()
        share = adaptive_avg_pool2d(counted, (features.shape[2], features.shape[3]))[0]
        distance += (torch.einsum("chw,c->hw", difference, channel_weight) * share).sum() / share.sum()
    return distance


@cache
def _network(device: torch.device) -> tuple[nn.Sequential, list[Tensor]]:
    from torchvision.models.vgg import cfgs, make_layers

    layers = make_layers(cfgs["D"])
    layers.load_state_dict(_backbone_weights(list(layers.state_dict())))
    with (files("torchmetrics") / "functional/image/lpips_models/vgg.pth").open("rb") as file:
        linear = torch.load(file, map_location=device, weights_only=True)
    return layers.to(device), [linear[f"lin{stage}.model.1.weight"].flatten() for stage in range(len(STAGE_BOUNDS))]


def _backbone_weights(names: list[str]) -> dict[str, Tensor]:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors import safe_open
    except ImportError as error:
        raise UserError("LPIPS needs two more packages: pip install huggingface_hub safetensors") from error
    try:
        path = hf_hub_download(BACKBONE, "model.safetensors")
    except Exception as error:  # the type depends on the release of the hub's client and of its HTTP library
        raise UserError(
            f"LPIPS needs the Hugging Face model {BACKBONE} (530 MB, fetched once), which cannot be had: {error}"
        ) from error
    with safe_open(path, framework="pt") as weights:
        return {name: weights.get_tensor(f"features.{name}") for name in names}
