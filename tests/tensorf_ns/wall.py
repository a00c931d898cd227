"""A model whose density is a wall across z at a known place."""

import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import SceneBox

from tensorf_ns.config import TensoRFModelConfig
from tensorf_ns.ops.space import CONTRACT, NDC, Space

WALL_Z = 0.3


def model_with_wall(kind, has_backdrop=False, **settings):
    torch.manual_seed(0)
    config = TensoRFModelConfig(density_rank=1, appearance_rank=3, **{"eval_num_rays_per_chunk": 4096} | settings)
    model = config.setup(scene_box=SceneBox(torch.tensor([[-1.0] * 3, [1.0] * 3])), num_train_data=2)
    shell = 0.5 * (kind == CONTRACT)
    matrix = (1.0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 2 * (kind == NDC))
    corners = (-1 - shell,) * 3, (1 + shell,) * 3
    field = model.field
    field.start(Space(kind, matrix, (1 / (1 + shell),) * 3, *corners, shell, 0.1, has_backdrop), 96, 0.5)
    with torch.no_grad():
        field.density.table.zero_()
        _, _, z_line, _, _, across_z = field.density.layout.split(field.density.table)
        across_z.fill_(1)
        z_line[:, 0] = 9 + 500 * (torch.linspace(0, 1, 96) - field.space.to_unit(torch.tensor([0, 0, WALL_Z]))[2])
        field.appearance.table.copy_(field.appearance.table[:1].clone() * 10)
    field.is_pruned = field.defers_shading = True
    field.refresh_occupancy()
    return model.eval()


def rays_at_wall(count=20):
    """Rays, and the distance at which each meets the wall."""
    torch.manual_seed(1)
    origins = torch.randn(count, 3) * 0.05 - torch.tensor([0, 0, 1.5])
    directions = torch.nn.functional.normalize(torch.randn(count, 3) * 0.1 + torch.tensor([0, 0, 1.0]), dim=1)
    rays = RayBundle(origins, directions, torch.ones(count, 1), camera_indices=torch.arange(count)[:, None] % 2)
    return rays, (WALL_Z - origins[:, 2:]) / directions[:, 2:]
