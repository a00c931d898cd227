import pytest
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.scene_box import OrientedBox

from core_ns.cameras.rays import PixelRays, cast_rays, frame_rays, to_cameras, to_table
from tests.backends import DEVICE, assert_matches_definition, with_grads

MODELS = [CameraType.PERSPECTIVE, CameraType.FISHEYE, CameraType.EQUIRECTANGULAR]


def cameras_of(models, distortion):
    count = len(models)
    poses = torch.cat([torch.linalg.qr(torch.randn(count, 3, 3))[0], torch.randn(count, 3, 1)], 2)
    lens = (torch.rand(4, count, 1) + torch.tensor([9.0, 8, 4, 3]).view(4, 1, 1)).unbind()
    distortions = torch.randn(count, 6) * distortion if distortion else None
    return Cameras(poses, *lens, 9, 7, distortions, torch.tensor([[model.value] for model in models])).to(DEVICE)


@pytest.mark.parametrize("distortion", [0, 0.02])
def test_rays_are_nerfstudios(distortion):
    def compute():
        rays = PixelRays(cameras_of(MODELS, distortion))(torch.stack([torch.randint(n, (60,)) for n in (3, 7, 9)], 1))
        return rays.origins, rays.directions, rays.camera_indices

    assert_matches_definition(compute, 1e-5)


@pytest.mark.parametrize("distortion", [0, 0.02])
def test_gradients_are_those_of_nerfstudios_rays(distortion):
    def compute():
        cameras = to_table(cameras_of(MODELS, distortion))
        fields = [cameras.poses, cameras.focal_lengths, cameras.principal_points, cameras.distortion]
        fields = [field.requires_grad_() for field in fields]
        rays = cast_rays(cameras, torch.stack([torch.randint(n, (60,)) for n in (3, 7, 9)], 1))
        poses, *lens = with_grads(list(rays), fields)[-4:]
        return poses, torch.cat(lens, 1)[:2]  # a panorama's lens gets none

    assert all(grads.ne(0).all() for grads in assert_matches_definition(compute))


def test_a_table_is_sliced_and_resized_as_nerfstudios_cameras_are():
    cameras = cameras_of(MODELS, 0.02)
    ours, stock = to_cameras(to_table(cameras)[1:].resized(18, 14)), cameras[1:]
    stock.rescale_output_resolution(2)
    torch.testing.assert_close(vars(to_table(ours)), vars(to_table(stock)))
    assert to_table(cameras[0]).poses.shape == (1, 3, 4)


@pytest.mark.parametrize("model", [CameraType.PERSPECTIVE, CameraType.ORTHOPHOTO])
def test_a_cropped_frame_is_nerfstudios(model):
    def compute():
        rays = frame_rays(cameras_of([model], 0), OrientedBox.from_params((0, 0, 0), (0.1, 0.2, 0.3), (3, 4, 5)))
        return rays.origins, rays.directions, rays.nears, rays.fars

    assert assert_matches_definition(compute)[0].shape == (7, 9, 3)
