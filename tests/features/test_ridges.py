import numpy as np
import pytest
import torch
from skimage import filters

from medkin.errors import UserError
from medkin.features import frangi, meijering, sato


def assert_same_map(ours, theirs):
    """Frangi and Meijering jump where the eigenvalues' magnitudes tie, so a few pixels may land on the other side."""
    gap = np.abs(ours[0, 0].cpu().numpy() - theirs) / theirs.max()
    assert (gap > 1e-3).mean() < 1e-3
    assert gap.mean() < 1e-4


def test_sato_matches_scikit_image(grey_picture, as_batch):
    ours = sato(as_batch(grey_picture))[0, 0].cpu()
    np.testing.assert_allclose(ours, filters.sato(grey_picture / 255), atol=2e-5)


def test_meijering_matches_scikit_image(grey_picture, as_batch):
    assert_same_map(meijering(as_batch(grey_picture)), filters.meijering(grey_picture / 255))


@pytest.mark.parametrize(("sigma", "dark"), [(1, True), (2.5, False), (9, True)])
def test_frangi_matches_scikit_image_at_one_scale(grey_picture, as_batch, sigma, dark):
    theirs = filters.frangi(grey_picture / 255, [sigma], black_ridges=dark)
    assert_same_map(frangi(as_batch(grey_picture), [sigma], dark), theirs)


@pytest.mark.parametrize("shape", [(2, 3), (7, 50), (49, 97)])
def test_edges_reflect_even_on_images_smaller_than_the_filter(as_batch, shape):
    picture = np.random.default_rng(0).random(shape)
    np.testing.assert_allclose(sato(as_batch(picture), [4])[0, 0].cpu(), filters.sato(picture, [4]), atol=2e-5)


def bars(*widths):
    return np.hstack([np.pad(np.zeros((8, width)), ((0, 0), (60, 60)), constant_values=1) for width in widths])


@pytest.mark.parametrize("sigma", [3, 5, 7])
def test_a_bar_answers_most_at_half_its_width(as_batch, sigma):
    scales = [1, 3, 5, 7, 9]
    strengths = [sato(as_batch(bars(2 * sigma)), [scale])[0, 0, 4, 60 + sigma].item() for scale in scales]
    assert scales[np.argmax(strengths)] == sigma


def test_frangi_scores_wide_and_narrow_bars_alike(as_batch):
    centres = frangi(as_batch(bars(6, 18)))[0, 0, 4, [63, 126 + 69]]
    assert centres.tolist() == pytest.approx([1 - np.exp(-2)] * 2, abs=0.02)


@pytest.mark.parametrize("ridge", [frangi, sato, meijering])
def test_flat_images_have_no_ridges_and_bad_input_is_refused(ridge, device):
    assert not ridge(torch.full((2, 3, 60, 9), 0.37, device=device)).any()
    with pytest.raises(UserError, match=ridge.__name__):
        ridge(torch.zeros(8, 8))
