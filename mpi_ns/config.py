"""The settings of a multi-plane image."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import tyro
from nerfstudio.configs.config_utils import to_immutable_dict
from nerfstudio.models.base_model import ModelConfig

from core_ns.deferred import Deferred, Target
from core_ns.runs.ranges import within

MOST_PLANES = 256
"""What WebGL2 promises an array texture."""


@dataclass
class MPIModelConfig(ModelConfig):
    """A stack of planes with view-dependent colour. Settings left at None follow the capture."""

    _target: Target = Deferred("mpi_ns.model:MPIModel")
    geometry: Literal["fitted", "depth-files", "sweep", "monocular"] = "fitted"
    """Fit alpha and colour to all views. Or use one photo, with depth from its file, a plane sweep or a network."""
    depth_model: str = "depth-anything/Depth-Anything-V2-Small-hf"
    """The Hugging Face name or the folder of the monocular network."""
    reference_view: str | None = None
    """The file name of the training photo that the planes face. Only the views near it are used."""
    nearby_views: int | None = within(None, 2, math.inf)
    """Use only so many views, those closest to the reference."""
    planes: int | None = within(None, 2, MOST_PLANES)
    """How many planes, from the nearest content to infinity. By default as many as the parallax needs."""
    megatexels: float = within(170.0, 0.01, 2000)
    """The most texels of all planes together, in millions. It bounds the memory of the fit and of the web page."""
    colour_groups: int = within(24, 1, MOST_PLANES)
    """Neighbouring planes share their fitted base colour in so many groups."""
    smoothing: float = within(1.0, 0, math.inf)
    """More makes the fitted alpha and colour smoother. It scales their total variation penalty."""
    basis: Literal["fourier", "sh", "none"] = "fourier"
    """The functions of the view direction: Fourier features, spherical harmonics, or none for a diffuse image."""
    basis_functions: int = within(8, 1, 256)
    """How many functions of the view direction. More follow reflections better. A page keeps the strongest eight."""
    basis_groups: int = within(8, 1, MOST_PLANES)
    """Neighbouring planes share their view-dependent colour in so many groups."""
    basis_stride: int = within(4, 1, 64)
    """The view-dependent colour is stored for every so many texels."""
    basis_steps: int = within(6, 1, math.inf)
    """So many last steps of the run fit the view-dependent colour. With a depth map, every step does."""
    ridge: float = within(0.5, 1e-6, math.inf)
    """The pull of the view-dependent colour toward zero, in views' worth of evidence."""
    lpips: bool = False
    """Also report the perceptual score LPIPS-VGG. Its weights are downloaded on first use."""
    eval_num_rays_per_chunk: int = within(2**18, 1, 2**24)
    """Rays rendered at once."""

    # These stock settings would do nothing here, so they get no flags.
    enable_collider: tyro.conf.Suppress[bool] = False
    collider_params: tyro.conf.Suppress[dict[str, float] | None] = None
    loss_coefficients: tyro.conf.Suppress[dict[str, float]] = to_immutable_dict({})
    prompt: tyro.conf.Suppress[str | None] = None
