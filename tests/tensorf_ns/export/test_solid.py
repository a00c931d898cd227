import numpy as np
import pytest
import torch
import trimesh

from tensorf_ns.export.solid import close
from tensorf_ns.export.surface import Grid, isosurface
from tensorf_ns.export.tidy import simplified
from tensorf_ns.export.topology import manifold

SIDE, RADIUS = 48, 18
CENTRE = torch.tensor([23.5, 23.5, 0.5])


def test_a_hollow_dome_seen_from_above_becomes_a_solid_with_a_flat_unseen_floor():
    corners = torch.cartesian_prod(*[torch.arange(float(SIDE))] * 3).view(SIDE, SIDE, SIDE, 3)
    radii = (corners - CENTRE).norm(dim=3)
    values = 4 * torch.minimum(RADIUS - radii, radii - (RADIUS - 2))
    values[20:26, 20:26, 3:8] = 5  # a ghost inside
    values[3, 3, 40] = 5  # and a floater
    outward = torch.nn.functional.normalize(torch.randn(5000, 3, generator=torch.Generator().manual_seed(0)))
    outward[:, 2].abs_()
    hits = torch.cat([CENTRE + RADIUS * outward, torch.tensor([[3.0, 3, 40]])])
    grid, seen = close(Grid(values, torch.zeros(3), torch.eye(3), 1.0), hits, -torch.cat([outward, outward[:1]]))
    surface = trimesh.Trimesh(*isosurface(grid, is_cropped=False))
    assert surface.is_volume and surface.euler_number == 2
    assert surface.volume == pytest.approx(2 / 3 * np.pi * RADIUS**3, rel=0.04)
    is_floor = np.abs(surface.triangles[..., 2] - 0.5).max(1) < 1e-5
    assert surface.area_faces[is_floor].sum() > 0.9 * np.pi * RADIUS**2
    assert seen(CENTRE[None]) == 0 and (seen(hits[:-1][outward[:, 2] > 0.2]) == 1).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_simplified_sponge_is_mended_to_two_faces_at_each_edge(seed):
    values = torch.nn.functional.pad(torch.randn(9, 9, 9, generator=torch.manual_seed(seed)), (1,) * 6, value=-1)
    pinched = simplified(*isosurface(Grid(values, torch.zeros(3), torch.eye(3), 1.0), is_cropped=False), 800)
    before, after = trimesh.Trimesh(*pinched), trimesh.Trimesh(*manifold(*pinched))
    assert not before.is_watertight
    assert after.is_watertight and after.is_winding_consistent
    assert after.volume == pytest.approx(before.volume, rel=0.03)
