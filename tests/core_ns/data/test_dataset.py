from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.dataparsers.instant_ngp_dataparser import InstantNGPDataParserConfig
from PIL import Image

from core_ns.cameras.lens import Lens, make_cameras
from core_ns.data.dataset import CaptureDataset, check_dataset
from tests.core_ns.captures import assert_same, editing, parse, refused, tiny


def described(folder, sizes):
    for number in range(len(sizes)):
        Image.new("RGB", (8, 8)).save(folder / f"{number}.jpg")
    lenses = [Lens(size, 1000, 1000, size[0] / 2, size[1] / 2) for size in sizes]
    cameras = make_cameras(np.tile(np.eye(4)[:3], (len(sizes), 1, 1)), lenses)
    return DataparserOutputs([folder / f"{number}.jpg" for number in range(len(sizes))], cameras)


def test_the_size_rule(tmp_path):
    cameras = CaptureDataset(described(tmp_path, [(1080, 1920), (3840, 2160), (4032, 3024), (800, 800)])).cameras
    assert torch.cat([cameras.width, cameras.height], 1).tolist() == [
        [1080, 1920],
        [1920, 1080],
        [1344, 1008],
        [800, 800],
    ]
    assert cameras.fx.flatten().tolist() == pytest.approx([1000, 500, 1000 / 3, 1000])


@pytest.mark.parametrize("options", [{"downscale_factor": 8}, {"downscale_factor": 4, "scale_factor": 0.5}])
def test_reduced_images_cover_the_same_view(tmp_path, options):
    outputs = described(tmp_path, [(489, 271)])
    Image.new("RGB", (489, 271), (10, 20, 30)).save(tmp_path / "0.jpg", format="PNG")
    dataset = CaptureDataset(outputs, **options)
    assert dataset.get_numpy_image(0).shape == (33, 61, 3)
    assert_same(dataset[0]["image"][32, 60], torch.tensor([10, 20, 30]) / 255)
    reduced = dataset.cameras.generate_rays(0, torch.tensor([[33.0, 61.0]]))
    assert_same(reduced.directions, outputs.cameras.generate_rays(0, torch.tensor([[271.0, 489.0]])).directions, 1e-6)


def test_alpha_on_a_stock_parser(tmp_path):
    path = tiny(tmp_path, "orbit") / "transforms_train.json"
    outputs = InstantNGPDataParserConfig(data=path).setup().get_dataparser_outputs()
    dataset = CaptureDataset(outputs)
    assert dataset.has_alpha and dataset.cameras.metadata == {} and dataset.get_numpy_mask(0) is None
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(dataset.get_numpy_image, range(len(dataset))))
    np.testing.assert_array_equal(images, [Image.open(path) for path in outputs.image_filenames])
    color, alpha = (torch.from_numpy(images[0]) / 255).split(3, dim=-1)
    assert_same(dataset[0]["image"], color * alpha + 1 - alpha)
    outputs.alpha_color = torch.zeros(3)
    assert_same(CaptureDataset(outputs)[0]["image"], color * alpha)


def test_the_fisheye_circle_joins_the_mask(tmp_path):
    folder = tiny(tmp_path, camera_model="fisheye")
    Image.fromarray(np.tile(np.arange(32) < 16, (24, 1))).save(folder / "mask.png")
    with editing(folder) as content:
        content["fisheye_crop_radius"] = 10
        content["frames"][1]["mask_path"] = "mask.png"
    dataset = CaptureDataset(parse(folder), downscale_factor=2)
    assert dataset[1]["mask"].shape == (12, 16, 1)
    assert dataset.get_numpy_mask(1).sum() == 2 * dataset.get_numpy_mask(0).sum() == 80  # About pi * 5^2.


def test_what_stock_parsers_let_through_is_refused(tmp_path):
    with refused("Too few views", str(tmp_path)):
        check_dataset(CaptureDataset(described(tmp_path, [(8, 8)] * 2)))
    outputs = described(tmp_path, [(8, 8)] * 3)
    check_dataset(CaptureDataset(outputs))
    outputs.cameras.camera_to_worlds[1, 0, 3] = torch.nan
    with refused("1.jpg", "NaN"):
        check_dataset(CaptureDataset(outputs))
    Image.new("RGB", (8, 16)).save(tmp_path / "0.jpg")
    with refused("0.jpg is 8x16", "8x8"):
        CaptureDataset(outputs).get_numpy_image(0)


def test_images_that_cannot_fit_name_the_flag(tmp_path):
    dataset = CaptureDataset(described(tmp_path, [(10**7, 10**7)] * 3), downscale_factor=1)
    with refused("900,000.0 GB", "--pipeline.datamanager.downscale-factor"):
        check_dataset(dataset)


def test_a_dataset_with_its_findings_opens_no_file(tmp_path):
    outputs = parse(tiny(tmp_path, "orbit"))
    for path in outputs.image_filenames:
        path.unlink()
    assert CaptureDataset(outputs).findings() == {"has_alpha": True, "is_cut_out": True, "quarter_turns": [0] * 10}
