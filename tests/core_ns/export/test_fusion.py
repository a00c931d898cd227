import pytest
import torch

from core_ns.export.fusion_kernels import fuse_depths
from tests.backends import assert_matches_definition

# At the origin, looking along z, with a picture of 5 x 3 pixels.
PROJECTION = [[4.0, 0, 2.5, 0], [0, 4, 1.5, 0], [0, 0, 1, 0]]


def test_views_count_alike_and_see_neither_behind_themselves_nor_behind_the_surface():
    def compute():
        points = torch.tensor([[0.0, 0, z] for z in (1, 2, 2.6, 4, -1, 0)] + [[9, 0, 1], [torch.nan, 0, 1]])
        depths = torch.tensor([2.0, 2.1, 2.2])[:, None, None].expand(3, 3, 5)
        return fuse_depths(points, torch.tensor([PROJECTION] * 3), torch.zeros(3, 3), depths, 0.45)

    assert assert_matches_definition(compute).tolist() == pytest.approx([1, 0.1 / 0.45, -0.4 / 0.45, *[-1] * 5], 1e-4)


@pytest.mark.parametrize("count", [0, 70])
def test_random_views(count):
    def compute():
        projections = torch.tensor(PROJECTION) + 0.3 * torch.randn(4, 3, 4)
        return fuse_depths(
            torch.randn(count, 3) + torch.eye(3)[2], projections, torch.randn(4, 3), 3 * torch.rand(4, 3, 5), 0.7
        )

    assert_matches_definition(compute)
