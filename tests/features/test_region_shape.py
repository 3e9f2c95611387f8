import numpy as np
import pytest
from skimage import measure

from medkin.features import RegionShape


@pytest.mark.parametrize("ragged", [False, True])
def test_matches_scikit_image(grey_picture, as_batch, device, ragged):
    mask = np.random.default_rng(0).random(grey_picture.shape) > 0.4 if ragged else grey_picture > 120
    (region,) = measure.regionprops(mask.astype(int))
    expected = [*region.centroid[::-1], region.area, region.perimeter, region.eccentricity]
    values = RegionShape().to(device)(as_batch(grey_picture), as_batch(mask))[0].cpu()
    np.testing.assert_allclose(values, expected, rtol=1e-6)


def test_finds_the_brightest_region_itself(as_batch, device):
    picture = np.pad(np.full((30, 40), 60, "u1"), 5)
    picture[25:] //= 2
    picture[10:15, 20:29] = 220
    expected = [24, 12, 45, 24, (1 - (5**2 - 1) / (9**2 - 1)) ** 0.5]
    assert RegionShape().to(device)(as_batch(picture))[0].tolist() == pytest.approx(expected)
