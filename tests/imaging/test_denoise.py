import pytest
import torch
from skimage import data, restoration

from medkin.errors import UserError
from medkin.imaging import denoise
from medkin.imaging.denoise import bm3d

SIGMA = 25 / 255


def psnr(image, clean):
    return -10 * (image - clean).square().mean().log10().item()


def with_noise(clean):
    return clean + SIGMA * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def camera():
    return torch.from_numpy(data.camera()[80:230, 170:331] / 255).float()[None, None]


def test_beats_non_local_means(camera, device):
    noisy = with_noise(camera)
    peer = restoration.denoise_nl_means(noisy[0, 0].numpy(), 5, 6, h=0.8 * SIGMA, sigma=SIGMA)
    result = bm3d(noisy.to(device), SIGMA)
    assert (result.shape, result.device.type) == (camera.shape, device.type)
    assert psnr(result.cpu(), camera) > psnr(torch.from_numpy(peer), camera) + 0.5


def test_the_wiener_stage_improves_on_the_first(camera):
    clean = camera[..., :128, :128]
    noisy = with_noise(clean)
    basic = denoise._stage(noisy[0], None, SIGMA, denoise.CPU_PASS)
    assert psnr(bm3d(noisy, SIGMA), clean) > psnr(basic, clean) + 0.3


@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (8, 8), (37, 22)])
def test_a_vanishing_sigma_rebuilds_any_image(shape):
    images = torch.rand(2, 2, *shape, generator=torch.Generator().manual_seed(1))
    torch.testing.assert_close(bm3d(images, 1e-6), images, atol=1e-4, rtol=0)
    assert torch.equal(bm3d(images, 0), images)


@pytest.mark.parametrize("level", [0.0, 0.4, 1.0])
def test_flat_images_stay_flat(level):
    images = torch.full((1, 1, 30, 41), level)
    torch.testing.assert_close(bm3d(images, SIGMA), images, atol=1e-3, rtol=0)


def test_each_plane_is_filtered_on_its_own(camera):
    images = with_noise(camera[..., :80, :120].reshape(2, 40, 3, 40).permute(0, 2, 1, 3))
    assert torch.equal(bm3d(images, SIGMA)[1:, 2:], bm3d(images[1:, 2:], SIGMA))


def test_strips_leave_no_seams(camera, monkeypatch):
    noisy = with_noise(camera[..., :70, :60])
    whole = bm3d(noisy, SIGMA)
    monkeypatch.setattr(denoise, "CPU_PASS", 30)
    torch.testing.assert_close(bm3d(noisy, SIGMA), whole, atol=1e-3, rtol=0)


def test_autocast_changes_nothing(camera):
    noisy = with_noise(camera[..., :32, :32])
    with torch.autocast("cpu"):
        result = bm3d(noisy, SIGMA)
    assert torch.equal(result, bm3d(noisy, SIGMA))


@pytest.mark.parametrize(
    ("images", "sigma", "message"),
    [
        (torch.zeros(1, 1, 8, 8), 25, "divide .* by 255"),
        (torch.zeros(1, 1, 8, 8), -0.1, "0 to 1"),
        (torch.zeros(8, 8), 0.1, "shape"),
        (torch.zeros(1, 1, 8, 8, dtype=torch.uint8), 0.1, "uint8"),
        (torch.full((1, 1, 8, 8), torch.nan), 0.1, "NaN"),
    ],
)
def test_refusals(images, sigma, message):
    with pytest.raises(UserError, match=message):
        bm3d(images, sigma)
