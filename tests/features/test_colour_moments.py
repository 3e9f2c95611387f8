import numpy as np
import pytest
from skimage import color

from medkin.features import ColourMoments
from medkin.imaging.colour import to_hsv


def test_hsv_matches_scikit_image(as_batch):
    picture = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 60, 128, 200, 254, 255]), (60, 70, 3))
    np.testing.assert_allclose(to_hsv(as_batch(picture))[0].permute(1, 2, 0).cpu(), color.rgb2hsv(picture), atol=1e-5)


@pytest.mark.parametrize("floor", [0, 150])
def test_matches_numpy(colour_picture, as_batch, floor):
    mask = colour_picture[..., 0] >= floor
    expected = []
    for channel in color.rgb2hsv(colour_picture)[mask].T:
        third, fourth = (((channel - channel.mean()) ** power).mean() for power in (3, 4))
        variance = channel.var()
        expected += [channel.mean(), variance, channel.std(), np.cbrt(third), fourth**0.25, 1 - 1 / (1 + variance)]
    values = ColourMoments()(as_batch(colour_picture), as_batch(mask) if floor else None)[0].cpu()
    np.testing.assert_allclose(values, expected, rtol=1e-5)


def test_a_flat_image_has_no_spread_at_all(as_batch):
    values = ColourMoments()(as_batch(np.full((97, 131, 3), (51, 153, 204), "u1"))).view(3, 6).cpu()
    np.testing.assert_allclose(values[:, 0], [200 / 360, 0.75, 0.8], rtol=1e-6)
    assert not values[:, 1:].any()
