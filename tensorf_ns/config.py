"""The settings of a TensoRF model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import tyro
from nerfstudio.configs.config_utils import to_immutable_dict
from nerfstudio.models.base_model import ModelConfig


def _model_class() -> type:
    from tensorf_ns.model import TensoRFModel  # which imports this module

    return TensoRFModel


@dataclass
class TensoRFModelConfig(ModelConfig):
    """A radiance field of factored grids."""

    _target: type = field(default_factory=_model_class)
    decomposition: Literal["vm", "cp"] = "vm"
    """Vectors times matrices, or vectors alone."""
    density_rank: int = 16
    """Density components. VM has this many for each of its three planes."""
    appearance_rank: int = 48
    """Appearance components. VM has this many for each of its three planes."""
    resolution: int = 400
    """The final grid has as many voxels as a cube of this side."""
    start_resolution: int = 64
    """The same for the first grid."""
    grow_at: tuple[float, ...] = (0.03, 0.07, 0.12, 0.18, 0.25)
    """Fractions of the run at which the grid grows, by equal ratios."""
    shrink: bool = True
    """Shrink a bounded box to its content at the first two growths."""
    head: Literal["mlp", "sh"] = "mlp"
    """What turns appearance features into colour: a small network, or spherical harmonics."""
    features: int = 32
    """Outputs of the appearance matrix, for the MLP head. The harmonics always take 27."""
    hidden_width: int = 64
    """Width of the MLP's two hidden layers."""
    feature_octaves: int = 0
    """Frequencies at which the MLP sees sines and cosines of the features."""
    view_octaves: int = 2
    """The same for the view direction."""
    sampler: Literal["fused", "pdf", "volumetric"] = "fused"
    """Our march, nerfstudio's uniform plus PDF samplers, or its VolumetricSampler (CUDA with nerfacc built)."""
    step_size: float = 0.7
    """Distance between samples, in voxels."""
    shading_weight: float = 0.1
    """In training, samples lighter than this get a colour only by chance."""
    l1_weight: float = 0.0
    """Weight of the mean magnitude of the density factors."""
    density_tv_weight: float = 0.0
    """Weight of the density factors' total variation."""
    appearance_tv_weight: float = 0.0
    """Weight of the appearance factors' total variation."""
    spread_weight: float = 0.0
    """Weight of the penalty on matter that is spread along a ray, which keeps haze and floaters down."""
    exposure: bool = False
    """Fit a colour gain for each training image. Held-out and free views use the mean."""
    lpips: bool = False
    """Also report LPIPS-VGG. Its weights are downloaded on first use."""
    eval_num_rays_per_chunk: int = 16384
    """Rays rendered at once."""

    # These stock settings would do nothing here, so they get no flags.
    enable_collider: tyro.conf.Suppress[bool] = False
    collider_params: tyro.conf.Suppress[dict[str, float] | None] = None
    loss_coefficients: tyro.conf.Suppress[dict[str, float]] = to_immutable_dict({})
    prompt: tyro.conf.Suppress[str | None] = None
