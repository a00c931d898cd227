"""Our splats as the one kind of model that `ns-export gaussian-splat` writes."""

from nerfstudio.models.splatfacto import SplatfactoModel, SplatfactoModelConfig
from torch import nn

from core_ns.export.splats.cloud import Splats


class FittedSplatfacto(SplatfactoModel):
    """It only holds splats. The stock constructor would need CUDA, and download the weights of LPIPS."""

    def __init__(self, splats: Splats) -> None:
        nn.Module.__init__(self)
        self.config = SplatfactoModelConfig(sh_degree=splats.degree)
        self.gauss_params = nn.ParameterDict(
            {
                "means": splats.means,
                "scales": splats.log_scales,
                "quats": splats.rotations,
                "opacities": splats.opacity_logits[:, None],
                "features_dc": splats.harmonics[:, 0],
                "features_rest": splats.harmonics[:, 1:],
            }
        ).requires_grad_(False)
