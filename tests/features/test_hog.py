import numpy as np
import pytest
from skimage import feature

from medkin.features import HOG


@pytest.mark.parametrize(("cells", "orientations"), [(4, 9), (7, 5)])
def test_matches_scikit_image(grey_picture, as_batch, cells, orientations):
    cell = tuple(size // cells for size in grey_picture.shape)
    expected = feature.hog(grey_picture / 255, orientations, cell, (2, 2))
    np.testing.assert_allclose(HOG(cells, orientations)(as_batch(grey_picture))[0].cpu(), expected, atol=1e-3)


def test_only_masked_pixels_vote(as_batch):
    picture = np.zeros((16, 16), "u1")
    picture[4:, 8:] = 255
    mask = np.indices(picture.shape)[0] > 8  # sees only the upright edge
    values = HOG(2)(as_batch(picture), as_batch(mask)).view(4, 9).cpu()
    np.testing.assert_allclose(values[:, 0], [0, 0, 0.5**0.5, 0.5**0.5], atol=1e-6)
    assert not values[:, 1:].any()
