import numpy as np
import pytest
from skimage import feature

from medkin.features import LBP


def reference(picture, mask):
    codes = feature.local_binary_pattern(picture, 8, 1, "nri_uniform").astype(int)[mask]
    return np.bincount(codes, minlength=59) / codes.size


@pytest.mark.parametrize("floor", [0, 100])
def test_matches_scikit_image(grey_picture, as_batch, device, floor):
    mask = grey_picture >= floor
    values = LBP().to(device)(as_batch(grey_picture), as_batch(mask))[0].cpu().numpy()
    assert np.abs(values - reference(grey_picture, mask)).sum() < 0.02


def test_every_pattern_has_scikit_images_column(as_batch, device):
    picture = np.random.default_rng(0).integers(0, 2**16, (70, 90), dtype="u2")  # so many levels that none tie
    expected = reference(picture, picture >= 0)
    assert expected.all()
    np.testing.assert_allclose(LBP().to(device)(as_batch(picture / 65535))[0].cpu(), expected, atol=1e-7)


def test_every_flat_level_is_the_all_ones_pattern(as_batch, device):
    picture = np.arange(256, dtype="u1").reshape(16, 16).repeat(3, 0).repeat(3, 1)
    centres = np.tile(np.pad([[True]], 1), (16, 16))
    assert LBP().to(device)(as_batch(picture), as_batch(centres))[0, 57] == 1
