from unittest import mock

import pytest
import torch
from nerfstudio.model_components.renderers import background_color_override_context

from core_ns.errors import UserError
from core_ns.kernels.launch import force_backend
from tensorf_ns.ops.space import BOX, CONTRACT, NDC
from tensorf_ns.training.growth import HAZE_STEPS, Growth, require_matter
from tests.tensorf_ns.wall import model_with_wall, rays_at_wall

each_space = pytest.mark.parametrize("kind", [BOX, CONTRACT, NDC], ids=["box", "contract", "forward"])


@each_space
@pytest.mark.parametrize(("sampler", "backend"), [("fused", "cpu"), ("fused", "torch"), ("pdf", "cpu")])
def test_depth_and_normals_are_in_the_world(kind, sampler, backend):
    rays, distances = rays_at_wall()
    with force_backend(backend):
        outputs = model_with_wall(kind, sampler=sampler)(rays)
    assert outputs["accumulation"].min() > 0.9999
    torch.testing.assert_close(outputs["depth"], distances, atol=0.04, rtol=0)
    # Forward-facing normals are differences of sampled depths, and not exact gradients. This is a third of a degree.
    tolerance = 3e-3 if kind == NDC else 1e-3
    torch.testing.assert_close(outputs["normals"], torch.tensor([0.5, 0.5, 0]).expand(20, 3), atol=tolerance, rtol=0)


@each_space
@pytest.mark.parametrize(("sampler", "backend"), [("fused", "cpu"), ("fused", "torch"), ("pdf", "cpu")])
def test_photos_end_on_the_backdrop_unless_cropped(kind, sampler, backend):
    model, (rays, _) = model_with_wall(kind, has_backdrop=True, sampler=sampler), rays_at_wall()
    model.field.density.table.data.zero_()
    with force_backend(backend):
        assert model(rays)["accumulation"].min() > 0.9999
        rays.nears, rays.fars = torch.zeros(20, 1), torch.full((20, 1), 9.0)
        assert model(rays)["accumulation"].max() == 0


def test_a_crop_hides_the_wall_and_shows_its_own_colour():
    model, (rays, distances) = model_with_wall(BOX), rays_at_wall()
    rays.nears, rays.fars = torch.zeros(20, 1), distances - 0.2
    rays.nears[::2] = rays.fars[::2] = 1e10  # how nerfstudio marks a miss
    with background_color_override_context(torch.tensor([0.1, 0.2, 0.3])):
        outputs = model(rays)
    torch.testing.assert_close(outputs["rgb"], torch.tensor([0.1, 0.2, 0.3]).expand(20, 3))
    assert all(output.isfinite().all() for output in outputs.values())
    assert model.get_rgba_image(outputs)[:, 3].max() == 0


@each_space
def test_gradients_reach_the_rays_and_leave_a_frozen_field_alone(kind):
    def grads(backend):
        model, (rays, _) = model_with_wall(kind), rays_at_wall()
        for line in model.field.appearance.layout.split(model.field.appearance.table.data)[:3]:
            line += torch.linspace(0, 5, len(line))[:, None]
        inputs = rays.origins.requires_grad_(), rays.directions.requires_grad_()
        with force_backend(backend):
            model(rays)["rgb"].sum().backward()
        assert model.field.appearance.table.grad is None
        return torch.cat([tensor.grad for tensor in inputs])

    expected = grads("torch")
    assert expected.norm(dim=1).min() > 0
    # In a contraction the two marches place their samples a little differently.
    assert (grads("cpu") - expected).norm() < (0.2 if kind == CONTRACT else 0.02) * expected.norm()


def test_a_picture_gets_its_normals_only_once_they_are_read(monkeypatch):
    model, (rays, _) = model_with_wall(BOX, eval_num_rays_per_chunk=8), rays_at_wall()
    expected, normals = dict(model(rays)), mock.Mock(wraps=model.field.normals)
    monkeypatch.setattr(model.field, "normals", normals)
    picture = model.get_outputs_for_camera_ray_bundle(rays.reshape((4, 5)))
    assert "normals" in picture and "tensor" not in str(picture.keys()) and not normals.called
    for outputs in (picture, model.get_outputs_for_camera_ray_bundle(rays.reshape((4, 5)))):
        for name, values in outputs.items():
            torch.testing.assert_close(values, expected[name].view(4, 5, -1))
    with torch.no_grad():
        outputs = model(rays)
    assert not outputs["rgb"].requires_grad


def test_exposure_changes_training_views_only():
    model, (rays, _) = model_with_wall(BOX, exposure=True), rays_at_wall()
    neutral = model(rays)["rgb"]
    model.log_gains.data.copy_(torch.tensor([[4.0], [1.0]]).log())
    assert torch.equal(model(rays)["rgb"], neutral)
    torch.testing.assert_close(model.train()(rays)["rgb"], neutral * torch.tensor([[2.0], [0.5]]).repeat(10, 1))


@pytest.mark.parametrize("component", [0, -3])
def test_the_viewer_gets_pictures_of_the_planes(component):
    view = model_with_wall(BOX).plane_view
    view.component.value = component
    picture = view.draw(40, 90)
    assert [picture[20, column].tolist() for column in (15, 45, 75)] == [[1, 1, 1], [1, 1, 1], [1, 0, 0]]


def test_the_volumetric_sampler_says_why_it_cannot_train_and_its_runs_render_anywhere():
    model, (rays, distances) = model_with_wall(BOX, sampler="volumetric"), rays_at_wall()
    torch.testing.assert_close(model(rays)["depth"], distances, atol=0.04, rtol=0)
    with pytest.raises(UserError, match="only on CUDA"):
        model.train()(rays)


@pytest.mark.parametrize("has_backdrop", [False, True], ids=["cut-out", "photos"])
def test_a_field_that_has_become_empty_stops_the_run(has_backdrop):
    model = model_with_wall(BOX, has_backdrop, grow_at=())
    growth, refresh_step = Growth(model.config, 96, planned_steps=1000), HAZE_STEPS + 16 * 30
    growth.before_step(model.field, refresh_step, None)
    model.field.density.table.data.zero_()
    with pytest.raises(UserError, match="empty"):
        require_matter(model.field, model.field.occupied_cells())
    with pytest.raises(UserError, match="empty"):
        growth.before_step(model.field, refresh_step, None)


def test_matter_near_the_cameras_is_penalised_in_unbounded_scenes_only():
    def losses(kind, start):
        model, (rays, _) = model_with_wall(kind, has_backdrop=True).train(), rays_at_wall()
        model.progress, rays.origins = 1.0, rays.origins * torch.tensor([1, 1, 0]) + torch.tensor([0, 0, start])
        return model.get_loss_dict(model(rays), {"image": torch.zeros(20, 3), "probabilities": torch.ones(20)})

    assert losses(CONTRACT, 0.15)["near_loss"] > losses(CONTRACT, -0.9)["near_loss"] == 0
    assert "near_loss" not in losses(NDC, 0.15) and losses(NDC, 0.15)["distortion_loss"] > 0
