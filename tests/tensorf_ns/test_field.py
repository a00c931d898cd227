import pytest
import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.field_components.field_heads import FieldHeadNames
from nerfstudio.model_components.ray_samplers import UniformSampler

from tensorf_ns.field.heads import harmonics
from tensorf_ns.ops.space import BOX, CONTRACT, NDC
from tests.tensorf_ns.wall import model_with_wall, rays_at_wall

each_space = pytest.mark.parametrize("kind", [BOX, CONTRACT, NDC], ids=["box", "contract", "forward"])


@each_space
def test_works_as_a_nerfstudio_field(kind):
    field, (rays, _) = model_with_wall(kind).field, rays_at_wall()
    rays.nears, rays.fars = torch.full((len(rays), 1), 0.5), torch.full((len(rays), 1), 3.0)
    samples = UniformSampler(400).eval()(rays)
    outputs = field(samples, compute_normals=True)
    weights = samples.get_weights(outputs[FieldHeadNames.DENSITY])

    expected = model_with_wall(kind)(RayBundle(rays.origins, rays.directions, rays.pixel_area))
    torch.testing.assert_close((weights * outputs[FieldHeadNames.RGB]).sum(1), expected["rgb"], atol=0.01, rtol=0)
    assert (weights * outputs[FieldHeadNames.NORMALS]).sum(1)[:, 2].max() < -0.99


def test_harmonics_are_orthonormal():
    torch.manual_seed(0)
    values = harmonics(torch.nn.functional.normalize(torch.randn(200_000, 3), dim=1))
    torch.testing.assert_close(values.T @ values / len(values), torch.eye(9), atol=0.02, rtol=0)
