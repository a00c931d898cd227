import torch

from core_ns.cameras.table import PERSPECTIVE, CameraTable
from mpi_ns.field import MPIField
from mpi_ns.fitting.photos import Photo
from mpi_ns.fitting.rectify import rectify
from mpi_ns.placement.planes import Placement


def test_rounding_in_an_averaged_photo_masks_no_pixel():
    field, pose, size = MPIField(), torch.eye(3, 4), torch.tensor([[24, 16]])
    field.start(Placement(pose.tolist(), 20.0, (24.0, 12.0), 48, 24, 2, 1.0, [0], None, (24, 16), 0.0))
    field.fill_evenly((2, 24, 48), 1)
    camera = CameraTable(
        pose[None], torch.full((1, 2), 20.0), size / 2, torch.zeros(1, 6), torch.tensor([PERSPECTIVE]), size
    )
    _, pixels = rectify(Photo(camera, torch.full((16, 24, 4), 254.9999)), field.planes, "lanczos")
    assert 24 * 16 <= pixels[3].count_nonzero() <= 25 * 17
    assert pixels[3].unique().tolist() == [0, 255], "the basis fit keeps this as bytes"
