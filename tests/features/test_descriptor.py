"""What every descriptor promises."""

from functools import partial

import pytest
import torch

from medkin import features
from medkin.errors import UserError
from medkin.features.glcm import PROPERTIES

MAKERS = {
    "ColourClusters": features.ColourClusters,
    "ColourMoments": features.ColourMoments,
    "GLCM": features.GLCM,
    "GLCM-hsv": partial(features.GLCM, properties=PROPERTIES, channels="hsv"),
    "GLCM-rgb": partial(features.GLCM, distance=3, channels="rgb"),
    "HOG": features.HOG,
    "HSVHistogram": features.HSVHistogram,
    "LBP": features.LBP,
    "PulseNMI": features.PulseNMI,
    "PulseNMI-swarm": partial(features.PulseNMI, swarm=True),
    "RegionShape": features.RegionShape,
    "Tamura": features.Tamura,
    "TextureVesselness": features.TextureVesselness,
}


@pytest.fixture(params=MAKERS)
def descriptor(request, device):
    return MAKERS[request.param]().to(device)


def noise(*shape, device="cpu"):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(device)


def test_columns_are_named_and_nothing_trains(descriptor, device):
    values = descriptor(noise(2, 3, 20, 31, device=device).requires_grad_())
    assert values.shape == (2, len(set(descriptor.names))) == (2, len(descriptor.names))
    assert values.dtype == torch.float32 and not values.requires_grad
    assert not list(descriptor.parameters())
    assert set(descriptor.state_dict()) <= {"palette"}
    assert descriptor(torch.zeros(0, 1, 8, 8, device=device)).shape == (0, len(descriptor.names))


@pytest.mark.parametrize("masked", [False, True])
def test_an_image_ignores_the_rest_of_its_batch(descriptor, device, masked):
    images = noise(5, 3, 37, 60, device=device) * torch.tensor([1, 0, 0.2, 1, 0.6], device=device)[:, None, None, None]
    mask = noise(5, 37, 60, device=device) < torch.tensor([0.5, 1, 0.8, 0, 0.3], device=device)[:, None, None]
    alone = [descriptor(images[[row]], mask[[row]] if masked else None) for row in range(5)]
    torch.testing.assert_close(descriptor(images, mask if masked else None), torch.cat(alone), rtol=1e-4, atol=1e-6)


def test_grey_stored_as_rgb_gives_the_same_numbers(descriptor, device):
    grey = noise(2, 1, 24, 33, device=device)
    assert torch.equal(descriptor(grey.repeat(1, 3, 1, 1)), descriptor(grey))


def test_autocast_layout_and_dtype_change_nothing(descriptor, device):
    images = noise(2, 3, 24, 33, device=device)
    before, expected = images.clone(), descriptor(images)
    with torch.autocast(device.type, torch.bfloat16):
        assert torch.equal(descriptor(images.double().to(memory_format=torch.channels_last)), expected)
    assert torch.equal(images, before)


def test_every_spelling_of_a_mask_agrees(descriptor, device):
    images, mask = noise(2, 1, 24, 33, device=device), noise(2, 33, 24, device=device).mT > 0.3
    expected = descriptor(images, mask)
    assert not torch.equal(expected, descriptor(images))
    for spelling in (mask[:, None], mask.float(), mask.byte() * 255):
        assert torch.equal(descriptor(images, spelling), expected)


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (2, 3), (4, 4), (70, 5)])
def test_flat_tiny_and_empty_are_finite_or_refused(descriptor, device, size):
    images = torch.cat([torch.full((1, 3, *size), value) for value in (0, 0.3, 1.0)] + [noise(1, 3, *size)]).to(device)
    if isinstance(descriptor, features.HOG) and min(size) < 4:
        with pytest.raises(UserError, match="HOG needs a pixel"):
            descriptor(images)
        return
    assert descriptor(images).isfinite().all()
    empty = descriptor(images, torch.zeros(4, *size))
    expected = torch.tensor([float(name.endswith("correlation")) for name in descriptor.names])
    assert torch.equal(empty.cpu(), expected.expand(4, -1))


def test_a_large_batch_is_described_in_bounded_pieces():
    class Pieces(features.Descriptor):
        def __init__(self):
            super().__init__()
            self.names = ["corner", "piece"]

        def describe(self, images, mask):
            return torch.stack([images[:, 0, 0, 0] * mask[:, 0, 0, 0], torch.full((len(images),), len(images))], 1)

    images = noise(100, 1, 64, 64)
    values = Pieces()(images, images > 0.5)
    assert torch.equal(values[:, 0], images[:, 0, 0, 0] * (images[:, 0, 0, 0] > 0.5))
    assert values[:, 1].max() < 100


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([torch.zeros(1, 8, 8)], "B, C, H, W"),
        ([torch.zeros(1, 1, 0, 8)], "B, C, H, W"),
        ([torch.zeros(1, 4, 8, 8)], "1 or 3 channels, not 4"),
        ([torch.zeros(1, 1, 8, 8, dtype=torch.uint8)], "uint8"),
        ([torch.full((1, 1, 8, 8), 255.0)], "255"),
        ([torch.full((1, 1, 8, 8), torch.nan)], "nan"),
        ([torch.zeros(1, 1, 8, 8), torch.ones(1, 8, 9)], "mask"),
    ],
)
def test_wrong_input_is_refused_by_name(arguments, cause):
    with pytest.raises(UserError, match=f"LBP.*{cause}"):
        features.LBP()(*arguments)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("GLCM", "levels", 4096),
        ("GLCM", "properties", ["sharpness"]),
        ("GLCM", "properties", ["asm", "uniformity"]),
        ("GLCM", "angles", []),
        ("GLCM", "distance", 0),
        ("GLCM", "channels", "lab"),
        ("HOG", "cells", 1),
        ("ColourClusters", "colours", 65),
        ("PulseNMI", "iterations", 0),
        ("TextureVesselness", "sigmas", [0]),
    ],
)
def test_wrong_options_are_refused_by_name(name, option, value):
    with pytest.raises(UserError, match=f"{name}.*{option}="):
        getattr(features, name)(**{option: value})
