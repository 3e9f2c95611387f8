import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import data

from medkin.imaging.otsu2d import otsu_2d


def scatter(picture, level, mean):
    points = np.stack([picture, ndimage.uniform_filter(picture * 1.0, 3, mode="nearest").round()], -1).reshape(-1, 2)
    dark = (points <= [level, mean]).all(1)
    return sum(
        side.mean() * ((points[side].mean(0) - points.mean(0)) ** 2).sum() for side in (dark, ~dark) if side.any()
    )


def test_no_other_thresholds_scatter_more(device):
    picture = np.random.default_rng(0).integers(0, 24, (9, 12), dtype="u1")
    found, bright = otsu_2d(torch.tensor(picture, device=device)[None, None] / 255)
    level, mean = found[0].tolist()
    assert scatter(picture, level, mean) == pytest.approx(max(scatter(picture, *pair) for pair in np.ndindex(24, 24)))
    expected = (picture > level) | (ndimage.uniform_filter(picture * 1.0, 3, mode="nearest").round() > mean)
    np.testing.assert_array_equal(bright[0, 0].cpu(), expected)


@pytest.mark.parametrize("name", ["camera", "coins", "text"])
def test_the_swarm_comes_within_a_hundredth_of_the_exact_search(name, device):
    picture = getattr(data, name)()[::2, ::2]
    grey, state = torch.tensor(picture, device=device)[None, None] / 255, torch.get_rng_state()
    exact, swarm = (scatter(picture, *otsu_2d(grey, swarm=swarm)[0][0].tolist()) for swarm in (False, True))
    assert 0.99 * exact <= swarm <= exact
    assert torch.equal(torch.get_rng_state(), state)
