import sys

import pytest
import torch
from skimage.metrics import structural_similarity
from torchvision.models.vgg import cfgs, make_layers

from core_ns.errors import UserError
from core_ns.viewing import lpips as lpips_module
from core_ns.viewing.metrics import image_metrics, psnr, ssim


def image_pair(height=40, width=53):
    generator = torch.Generator().manual_seed(0)
    image = torch.rand(height, width, 3, generator=generator)
    return image, (0.8 * image + 0.2 * torch.rand(image.shape, generator=generator))


@pytest.fixture
def fresh_lpips():
    lpips_module._network.cache_clear()
    yield
    lpips_module._network.cache_clear()


@pytest.fixture
def random_backbone(fresh_lpips, monkeypatch):
    torch.manual_seed(0)
    layers = make_layers(cfgs["D"])
    for weight in (parameter for parameter in layers.parameters() if parameter.ndim == 4):
        torch.nn.init.kaiming_normal_(weight)
    monkeypatch.setattr(lpips_module, "_backbone_weights", lambda names: layers.state_dict())
    return layers


def test_psnr_by_hand():
    image = torch.zeros(2, 2, 3)
    assert float(psnr(image, image + 0.1)) == pytest.approx(20)
    assert float(psnr(image, image)) == pytest.approx(100)


def test_ssim_equals_scikit_image():
    a, b = image_pair()
    expected = structural_similarity(
        a.numpy(), b.numpy(), channel_axis=2, data_range=1, gaussian_weights=True, use_sample_covariance=False
    )
    assert float(ssim(a, b)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (4, 30), (30, 10)])
def test_ssim_takes_images_smaller_than_its_window(shape):
    a, b = image_pair(*shape)
    assert float(ssim(a, a)) == pytest.approx(1, abs=1e-3)
    assert 0 < ssim(a, b) < 1


def test_masked_pixels_do_not_count(random_backbone):
    a, b = image_pair()
    mask = torch.ones(40, 53, 1, dtype=torch.bool)
    mask[:, 30:] = False
    scores = image_metrics(a, b, mask, with_lpips=True)
    assert image_metrics(torch.where(mask, a, 1 - a), b, mask, with_lpips=True) == scores
    cropped = image_metrics(a[:, :30], b[:, :30])
    assert scores["psnr"] == pytest.approx(cropped["psnr"])
    assert scores["ssim"] == pytest.approx(cropped["ssim"], abs=0.005)
    assert image_metrics(a, b, torch.zeros_like(mask)) == image_metrics(a, b)


def test_lpips_is_an_option_and_equals_torchmetrics(random_backbone, monkeypatch):
    from torchmetrics.functional.image import lpips as reference

    a, b = image_pair()
    assert set(image_metrics(a, b)) == {"psnr", "ssim"}
    monkeypatch.setenv("FASTFIELDS_LPIPS", "1")
    monkeypatch.setattr(reference, "_get_tv_model_features", lambda *_, **__: random_backbone)
    batches = [image.permute(2, 0, 1)[None] for image in (a, b)]
    expected = reference.learned_perceptual_image_patch_similarity(*batches, net_type="vgg", normalize=True)
    assert image_metrics(a, b)["lpips"] == pytest.approx(float(expected), rel=1e-3)


def test_lpips_says_what_it_lacks(fresh_lpips, monkeypatch):
    pytest.importorskip("huggingface_hub")

    def offline(*_):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UserError, match="timm/vgg16.tv_in1k.*no network"):
        image_metrics(*image_pair(), with_lpips=True)
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(UserError, match="pip install"):
        image_metrics(*image_pair(), with_lpips=True)
