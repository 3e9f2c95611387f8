import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from medkin.errors import UserError
from medkin.features import ColourClusters


@pytest.mark.parametrize("colours", [2, 16, 64])
def test_counts_the_nearest_colour(colour_picture, as_batch, device, colours):
    clusters = ColourClusters(colours).to(device)
    assert clusters.palette[:2].tolist() == [[0, 0, 0], [255, 255, 255]]
    nearest = cdist(colour_picture.reshape(-1, 3), clusters.palette.cpu(), "sqeuclidean").argmin(1)
    expected = np.bincount(nearest, minlength=colours) / nearest.size
    np.testing.assert_allclose(clusters(as_batch(colour_picture))[0].cpu(), expected, atol=1e-7)


def test_fit_is_as_tight_as_scikit_learns(colour_picture, as_batch, device):
    clusters, pixels = ColourClusters(8).to(device), colour_picture.reshape(-1, 3).astype(float)
    clusters.fit(as_batch(colour_picture))
    inertia = cdist(pixels, clusters.palette.cpu(), "sqeuclidean").min(1).sum()
    assert inertia < 1.1 * KMeans(8, random_state=0).fit(pixels).inertia_


def test_fit_repeats_is_saved_and_leaves_the_global_generator(colour_picture, as_batch):
    images, (first, second, loaded) = as_batch(colour_picture), (ColourClusters(4) for _ in range(3))
    state = torch.get_rng_state()
    first.fit(images)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    second.fit(images)
    assert not torch.equal(loaded.palette, first.palette)
    loaded.load_state_dict(second.state_dict())
    assert torch.equal(loaded.palette, first.palette)


def test_fewer_colours_than_clusters(as_batch, device):
    images, clusters = as_batch(np.uint8([[10, 10, 10, 200]])), ColourClusters(4).to(device)
    clusters.fit(images)
    assert clusters.palette.unique().tolist() == [10, 200]
    assert sorted(clusters(images)[0].tolist()) == [0, 0, 0.25, 0.75]


def test_fit_needs_images():
    with pytest.raises(UserError, match="no images"):
        ColourClusters().fit(torch.zeros(0, 3, 4, 4))
