import numpy as np
import pytest
import torch
from PIL import Image

from core_ns.space.choose_layout import choose_layout, matched_points
from tensorf_ns.config import TensoRFModelConfig
from tensorf_ns.field.placement import space_for
from tensorf_ns.training.seeding import seed_density
from tests.core_ns.captures import parse, tiny


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("park"), num_views=17, size=(200, 150))


def seeded(outputs, resolution=64, **settings):
    torch.manual_seed(0)
    field = TensoRFModelConfig(**settings).setup(scene_box=outputs.scene_box, num_train_data=1).field
    field.start(space_for(choose_layout(outputs), outputs.cameras, True), resolution, 1.0)
    size = field.size
    seed_density(field, outputs)
    assert field.size == size and field.density.values.grad is None
    return field


@pytest.mark.parametrize(("resolution", "settings"), [(64, {}), (90, {"decomposition": "cp", "density_rank": 96})])
def test_haze_starts_where_features_meet_and_not_at_the_cameras(capture, resolution, settings):
    outputs = parse(capture)
    field, points = seeded(outputs, resolution, **settings), torch.from_numpy(matched_points(outputs)).float()
    assert field.features_at(points).median() > 3
    assert field.features_at(outputs.cameras.camera_to_worlds[:, :, 3] + torch.tensor([0, 0, 1])).median() < 1


def test_plain_training_photos_seed_nothing_whatever_the_captures_points_and_held_out_photos(tmp_path):
    outputs = parse(tiny(tmp_path))
    for path in outputs.image_filenames:
        Image.fromarray(np.full((24, 32, 3), 120, np.uint8)).save(path)
    assert seeded(outputs).density.dense_sums(slice(None)).abs().max() < 1
