import pytest
import torch

from medkin.errors import UserError
from medkin.imaging.bias import n4


def phantom(slices):
    """A cylinder of two tissues under a sloping field: the (S, 1, H, W) volume, and where the brighter tissue is."""
    z, y, x = torch.meshgrid(*(torch.linspace(-1, 1, size) for size in (slices, 70, 110)), indexing="ij")
    inside = x**2 + y**2 < 0.8
    bright = inside & (torch.sin(14 * x) * torch.sin(11 * y) > 0)
    field = torch.exp(0.25 * x - 0.15 * y + (0.1 * z if slices > 3 else 0))
    return ((0.3 * inside + 0.3 * bright) * field)[:, None], bright[:, None]


def variation(values):
    return values.std() / values.mean()


@pytest.mark.parametrize("slices", [1, 3, 8])
def test_a_tissue_becomes_even_and_the_background_stays_zero(slices, device):
    volume, bright = phantom(slices)
    result = n4(volume.to(device))
    assert (result.shape, result.device.type) == (volume.shape, device.type)
    result = result.cpu()
    assert variation(result[bright]) < variation(volume[bright]) / 5
    assert torch.equal(result == 0, volume == 0)
    assert result.mean() == pytest.approx(volume.mean().item(), rel=1e-4)


def test_channels_are_corrected_apart_and_repeatably():
    volume, _ = phantom(1)
    both = torch.cat([volume.flip(3), volume], 1)
    assert torch.equal(n4(both)[:, 1:], n4(volume))
    assert torch.equal(both[:, 1:], volume)


def test_a_bright_spot_in_the_shade_is_scaled_to_one_not_clipped():
    volume, _ = phantom(1)
    volume[0, 0, 35, 15:17] = torch.tensor([1.0, 0.95])
    result = n4(volume)
    assert result.max() == 1
    assert result[0, 0, 35, 16] == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize(
    "volume",
    [
        torch.zeros(9, 1, 20, 20),
        torch.full((1, 2, 20, 20), 0.5),
        torch.linspace(0, 1, 50).view(1, 1, 1, 50),
        torch.linspace(0, 1, 4).view(1, 1, 2, 2),
    ],
)
def test_flat_and_tiny_images_come_back_unchanged(volume):
    assert torch.equal(n4(volume), volume)


@pytest.mark.parametrize("volume", [torch.zeros(8, 8), torch.full((1, 1, 8, 8), 2.0), torch.zeros(1, 1, 8, 8) / 0])
def test_refusals(volume):
    with pytest.raises(UserError, match="N4 takes"):
        n4(volume)
