import itertools
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data, filters

from medkin.imaging.otsu import otsu_thresholds


def variance_within(picture, cuts):
    labels = np.digitize(picture, cuts, right=True)
    return sum(picture[labels == label].var() * (labels == label).sum() for label in np.unique(labels))


def thresholds(picture, classes, device="cpu"):
    return otsu_thresholds(torch.tensor(picture, device=device)[None, None] / 255, classes)[0].tolist()


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize("name", ["camera", "coins", "text"])
def test_matches_scikit_image(name, classes, device):
    picture = getattr(data, name)()
    np.testing.assert_allclose(
        thresholds(picture, classes, device), filters.threshold_multiotsu(picture, classes), atol=1
    )


def test_matches_scikit_image_on_x_rays(shared):
    for path in sorted((shared / "cxr").glob("*/*.png"))[::70]:
        picture = np.array(Image.open(path).convert("L"))
        ours, theirs = thresholds(picture, 3), filters.threshold_multiotsu(picture)
        np.testing.assert_allclose(ours, theirs, atol=2)
        assert variance_within(picture, ours) <= variance_within(picture, theirs) * (1 + 1e-6)


@pytest.mark.parametrize(("seed", "classes"), list(itertools.product(range(3), [2, 3, 5])))
def test_no_other_thresholds_leave_less_variance(seed, classes):
    picture = np.random.default_rng(seed).integers(0, 256, (3, 4), dtype="u1")

    within = partial(variance_within, picture)
    least = min(map(within, itertools.combinations(np.unique(picture), classes - 1)))
    assert within(thresholds(picture, classes)) == pytest.approx(least)
