import pytest
import torch
from torch.nn.functional import interpolate

from core_ns.cameras.table import PERSPECTIVE, CameraTable
from mpi_ns.field import MPIField
from mpi_ns.fitting.photos import Photo
from mpi_ns.placement.planes import Placement

HEIGHT, WIDTH, FOCAL = 136, 208, 100.0


@pytest.fixture
def field():
    """A disc before a backdrop, both with smooth colours."""
    field, centre = MPIField(), (WIDTH / 2, HEIGHT / 2)
    field.start(Placement(torch.eye(3, 4).tolist(), FOCAL, centre, WIDTH, HEIGHT, 3, 1.0, [0], None, (1, 1), 0.0))
    rows, columns = torch.meshgrid(torch.arange(HEIGHT), torch.arange(WIDTH), indexing="ij")
    alpha = torch.zeros(3, HEIGHT, WIDTH)
    alpha[1] = ((40 - torch.hypot(rows - 60.0, columns - 90.0)) / 12).clamp(0, 0.98)
    colours = torch.rand(3, 3, 5, 7, generator=torch.Generator().manual_seed(0))
    field.set_planes(alpha, interpolate(colours, (HEIGHT, WIDTH), mode="bilinear"))
    return field


def frame(field, reduction):
    size, pose = torch.tensor([[120, 80]]) // reduction, torch.eye(3, 4)
    pose[:2, 3] = 0.05
    lens = torch.full((1, 2), FOCAL / reduction), size / 2, torch.zeros(1, 6), torch.tensor([PERSPECTIVE]), size
    return field.render_photo(Photo(CameraTable(pose[None], *lens), torch.empty(80 // reduction, 120 // reduction, 4)))


@pytest.mark.parametrize("reduction", [2, 4])
def test_a_small_frame_from_reduced_planes_shows_the_same_scene(field, reduction):
    reduced = frame(field, reduction)
    field.thaw()
    assert 0 < (reduced - frame(field, reduction)).abs().mean() < 0.005


def test_a_frame_as_fine_as_the_planes_is_drawn_from_them(field):
    frozen = frame(field, 1)
    field.thaw()
    assert frozen.equal(frame(field, 1))


def test_small_frames_follow_planes_that_change_in_place(field):
    frame(field, 2)
    field.thaw()
    field.planes.colours.fill_(0.25)
    assert (frame(field, 2) - 0.25).abs().max() < 1e-3
    field.planes.colours.fill_(0.75)
    field.freeze()
    assert (frame(field, 2) - 0.75).abs().max() < 1e-3
