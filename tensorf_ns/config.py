"""The settings of TensoRF."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal

import tyro
from nerfstudio.configs.config_utils import to_immutable_dict
from nerfstudio.engine.optimizers import OptimizerConfig
from nerfstudio.models.base_model import ModelConfig

from core_ns.config import FastPipelineConfig
from core_ns.datamanager import FastDataManagerConfig
from core_ns.deferred import Deferred, Target
from core_ns.runs.ranges import within


@dataclass(frozen=True)
class Recipe:
    """The settings whose best value depends on the kind of capture."""

    resolution: int
    step_size: float
    density_tv_weight: float
    appearance_tv_weight: float
    spread_weight: float
    exposure: bool
    momentum: float


CUT_OUT = Recipe(440, 0.7, 0.002, 0.002, 0.002, False, 0.0)
"""For images with transparency, whose outlines already say where the object is not."""
PHOTOS = Recipe(510, 1.0, 0.07, 0.03, 0.002, True, 0.7)

_VIEWS_FOR_OCTAVE = (16, 40, 64, 96)
_VIEWS_FOR_DEFERRED_SHADING = 64


@dataclass
class TensoRFModelConfig(ModelConfig):
    """A radiance field of factored grids. Settings left at None follow the kind of capture."""

    _target: Target = Deferred("tensorf_ns.model:TensoRFModel")
    decomposition: Literal["vm", "cp"] = "vm"
    """How the grids are factored: into planes and lines (vm), or into lines alone (cp), a far smaller model."""
    density_rank: int = within(16, 1, 1024)
    """Components that hold the shape, for each of the three planes in VM. More cost time and memory."""
    appearance_rank: int = within(48, 1, 1024)
    """Components that hold the colour, for each of the three planes in VM. More cost time and memory."""
    resolution: int | None = within(None, 2, 4096)
    """Voxels along a side of the final grid, were it a cube. By default it suits the capture and its image size."""
    start_resolution: int = within(64, 2, 4096)
    """Voxels along a side of the first grid, which grows to the final one during the run."""
    grow_at: tuple[float, ...] = within((0.02, 0.06, 0.11, 0.17, 0.25), 0, 1)
    """Fractions of the run at which the grid grows, by equal ratios."""
    shrink: bool = True
    """Shrink a bounded box to its content at the first two growths."""
    head: Literal["mlp", "sh"] = "mlp"
    """What turns appearance features into colour: a small network, or spherical harmonics."""
    deferred_shading: bool | None = None
    """Blend appearance along a ray and run the head once, not for each sample. By default, but not on few photos."""
    features: int = within(32, 1, 1024)
    """Numbers that describe each point to the colour network. With spherical harmonics there are always 27."""
    hidden_width: int = within(64, 1, 1024)
    """Neurons in each of the colour network's two hidden layers."""
    feature_octaves: int = within(0, 0, 4)
    """Frequencies at which the colour network also sees sines and cosines of the features. More are slower."""
    view_octaves: int | None = within(None, 0, 10)
    """How sharply colour can change with the view direction. By default 0 to 4, more with more training views."""
    sampler: Literal["fused", "pdf", "volumetric"] = "fused"
    """What places samples along a ray. fused is fastest; pdf and volumetric (CUDA with nerfacc) are nerfstudio's."""
    step_size: float | None = within(None, 0.1, 4)
    """Distance between samples, in voxels. Less is finer and slower. By default it suits the capture."""
    shading_weight: float = within(0.1, 1e-6, 1)
    """In training, samples that give less than this share of a pixel get a colour only by chance, for speed."""
    l1_weight: float = within(0.0, 0, math.inf)
    """Weight of the L1 penalty, which pulls the density toward zero."""
    density_tv_weight: float | None = within(None, 0, math.inf)
    """Weight of the total variation penalty that smooths the shape. By default it suits the capture."""
    appearance_tv_weight: float | None = within(None, 0, math.inf)
    """Weight of the total variation penalty that smooths the colour. By default it suits the capture."""
    spread_weight: float | None = within(None, 0, math.inf)
    """Weight of the distortion loss, which keeps haze and floaters down. By default it suits the capture."""
    near_weight: float = within(0.01, 0, math.inf)
    """Weight of the penalty on matter close to the cameras of an unbounded scene."""
    exposure: bool | None = None
    """Fit a colour gain for each training image, for photos whose exposure varies. By default not for cut-outs."""
    momentum: float | None = within(None, 0, 0.999)
    """Adam's momentum (beta 1) for the grids. By default it suits the capture."""
    lpips: bool = False
    """Also report the perceptual score LPIPS-VGG. Its weights are downloaded on first use."""
    eval_num_rays_per_chunk: int | None = within(None, 1, 2**24)  # type: ignore[assignment]
    """Rays rendered at once. By default 16,384 on a CPU, and on a GPU as many as its memory allows."""

    read_packed: ClassVar[Deferred] = Deferred("tensorf_ns.export.packing.stored:read_packed")
    """Gives the record of a packed file, for `core_ns.runs.packed`."""
    sdf_field: ClassVar[bool] = True
    """`ns-export marching-cubes` asks for this name before it calls the field's `forward_geonetwork`."""

    # These stock settings would do nothing here, so they get no flags.
    enable_collider: tyro.conf.Suppress[bool] = False
    collider_params: tyro.conf.Suppress[dict[str, float] | None] = None
    loss_coefficients: tyro.conf.Suppress[dict[str, float]] = to_immutable_dict({})
    prompt: tyro.conf.Suppress[str | None] = None

    def view_octaves_for(self, views: int) -> int:
        """With few views, a finer encoding lets the head paint each one apart from the others."""
        if self.view_octaves is not None:
            return self.view_octaves
        return sum(views >= least for least in _VIEWS_FOR_OCTAVE)

    def defers_shading_for(self, views: int, has_backdrop: bool) -> bool:
        """With few views and no outlines, the head learns to mix layers in ways that suit only those views."""
        if self.deferred_shading is not None:
            return self.deferred_shading
        return not has_backdrop or views >= _VIEWS_FOR_DEFERRED_SHADING

    def recipe(self, has_backdrop: bool) -> Recipe:
        """The recipe for this kind of capture, less whatever the user has set."""
        usual = PHOTOS if has_backdrop else CUT_OUT
        return replace(usual, **{name: value for name in vars(usual) if (value := getattr(self, name)) is not None})


@dataclass
class TensoRFPipelineConfig(FastPipelineConfig):
    """The capture and the field."""

    _target: Target = Deferred("tensorf_ns.pipeline:TensoRFPipeline")
    datamanager: FastDataManagerConfig = field(default_factory=FastDataManagerConfig)
    model: TensoRFModelConfig = field(default_factory=TensoRFModelConfig)
    samples_per_batch: int | None = within(None, 256, 2**24)
    """The number of rays adapts so that a step shades about this many samples. By default it suits the device."""


@dataclass
class TableAdamConfig(OptimizerConfig):
    """Adam for the factors, on the texels that a batch touched."""

    _target: Target = Deferred("tensorf_ns.optimizer:TableAdam")
    eps: float = 1e-15
    """Added to the root of the second moment. A texel's gradients are tiny, so this must be too."""
    beta2: float = 0.99
    """How slowly the second moment forgets. The first is --pipeline.model.momentum."""
