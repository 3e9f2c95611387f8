"""Descriptors and regions run on Kornia, on every call and not only while they fill their caches."""

import subprocess
import sys
from operator import attrgetter
from unittest import mock

import kornia
import pytest
import torch

from medkin import features
from medkin.imaging.colour import luminance
from medkin.imaging.grey import to_grey
from medkin.imaging.regions import MRFRegion, OtsuRegion

USES = [
    (features.ColourMoments, "color.rgb_to_hsv"),
    (features.HSVHistogram, "color.rgb_to_hsv"),
    (features.Tamura, "filters.spatial_gradient3d"),
    (features.HOG, "filters.spatial_gradient3d"),
    (features.TextureVesselness, "filters.median_blur"),
    (features.MKSIFT, "feature.dog_response"),
    (features.MKSIFT, "geometry.remap"),
    (features.MKSIFT, "filters.spatial_gradient3d"),
    (features.RegionShape, "morphology.erosion"),
    (MRFRegion, "filters.filter2d"),
]


def noise(channels):
    coarse = torch.rand(2, channels, 12, 12, generator=torch.Generator().manual_seed(0))
    return torch.nn.functional.interpolate(coarse, 48, mode="bilinear")


def assert_depends_on(name, module, images):
    """Spoiling what Kornia's function returns must change the module's output."""
    expected, function = module(images), attrgetter(name)(kornia)
    with mock.patch(f"kornia.{name}", lambda *args, **kwargs: function(*args, **kwargs).roll(3, -1) / 2):
        assert not module(images).equal(expected)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("make", "name"), USES)
def test_kornia_does_the_work(make, name, channels):
    state = torch.get_rng_state()
    assert_depends_on(name, make(), noise(channels))
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("make", [features.GLCM, features.LBP, OtsuRegion])
def test_kornia_turns_colour_to_grey(make):
    assert_depends_on("color.rgb_to_grayscale", make(), noise(3))


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
def test_descriptors_and_decoding_see_the_same_grey(channels):
    torch.testing.assert_close(luminance(noise(channels)), to_grey(noise(channels)), atol=2e-7, rtol=0)


def test_decoding_does_not_import_kornia():
    program = "import sys, medkin.imaging.grey, medkin.imaging.resize; assert 'kornia' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
