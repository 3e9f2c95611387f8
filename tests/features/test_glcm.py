import math

import numpy as np
import pytest
from skimage import color, feature, util

from medkin.features import GLCM

SHARED = ["contrast", "correlation", "energy", "homogeneity", "ASM", "dissimilarity", "entropy"]


def reference(levels, count, distance=1, angles=(0, 45, 90, 135), mask=True):
    """Pixels outside the mask take an extra level, whose row and column are then dropped."""
    levels = np.where(mask, levels.astype(int), count)
    matrix = feature.graycomatrix(levels, [distance], np.radians(angles), count + 1, symmetric=True)[:count, :count]
    return [feature.graycoprops(matrix, name).mean() for name in SHARED]


@pytest.mark.parametrize(("levels", "distance", "angles"), [(256, 1, (0, 45, 90, 135)), (32, 3, (45,)), (8, 2, (120,))])
def test_matches_scikit_image(grey_picture, as_batch, levels, distance, angles):
    values = GLCM(levels, SHARED, angles, distance)(as_batch(grey_picture))[0].cpu()
    np.testing.assert_allclose(values, reference(grey_picture // (256 // levels), levels, distance, angles), rtol=1e-6)


def test_a_pair_counts_only_inside_the_mask(grey_picture, as_batch):
    mask = grey_picture > 100
    values = GLCM(256, SHARED)(as_batch(grey_picture), as_batch(mask))[0].cpu()
    np.testing.assert_allclose(values, reference(grey_picture, 256, mask=mask), rtol=1e-6)


@pytest.mark.parametrize(
    ("channels", "convert", "tolerance"),
    [("rgb", np.asarray, 1e-6), ("grey", color.rgb2gray, 1e-4), ("hsv", color.rgb2hsv, 1e-2)],
)
def test_colour_channels(colour_picture, as_batch, channels, convert, tolerance):
    # Many saturations lie exactly between two levels, where rounding decides, in scikit-image too.
    planes = np.atleast_3d(util.img_as_ubyte(convert(colour_picture))).transpose(2, 0, 1)
    values = GLCM(32, SHARED, channels=channels)(as_batch(colour_picture))[0].cpu()
    np.testing.assert_allclose(values, np.ravel([reference(plane // 8, 32) for plane in planes]), rtol=tolerance)


def test_on_paper(as_batch):
    row = np.uint8([[0, 0, 2, 5]])  # gaps of 0, 2 and 3; one cell of 1/3 and four of 1/6
    glcm = GLCM(256, ["inverse_difference", "homogeneity", "uniformity", "entropy"], [0])
    expected = [(1 + 1 / 3 + 1 / 4) / 3, (1 + 1 / 5 + 1 / 10) / 3, 1 / 9 + 4 / 36, math.log(3 * 6**2) / 3]
    assert glcm(as_batch(row))[0].tolist() == pytest.approx(expected)


def test_flat_image(as_batch):
    assert GLCM(256, SHARED)(as_batch(np.full((9, 7), 77, "u1")))[0].tolist() == [0, 1, 1, 1, 1, 0, 0]
