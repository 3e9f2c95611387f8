import numpy as np
import torch
from scipy import ndimage, stats
from skimage import feature, filters

from medkin.features import TextureVesselness
from medkin.features.texture_vesselness import percentiles


def test_matches_the_pipeline_on_scikit_image(grey_picture, as_batch):
    grey = ndimage.median_filter(grey_picture, 3)
    region = grey > filters.threshold_multiotsu(grey)[-1]
    matrix = feature.graycomatrix(np.where(region, grey.astype(int), 256), [1], [0], 257, symmetric=True)[:256, :256]
    properties = ("homogeneity", "energy", "correlation", "dissimilarity", "entropy")
    expected = [feature.graycoprops(matrix, name).item() for name in properties]
    for ridge in (filters.frangi, filters.sato, filters.meijering):
        values = ridge(grey / 255, [3])[region]  # at one scale, where the two Frangi filters agree
        expected += [values.mean(), values.std(), stats.skew(values), stats.kurtosis(values)]
        expected += list(np.percentile(values, [5, 10, 50, 90, 95]))
    np.testing.assert_allclose(TextureVesselness([3])(as_batch(grey_picture))[0].cpu(), expected, rtol=5e-3, atol=1e-5)


def test_percentiles_match_numpy_for_regions_of_any_size(device):
    generator = torch.Generator().manual_seed(0)
    maps = (torch.randn(5, 2, 20, 30, generator=generator) * 5).exp() * (torch.rand(20, 30, generator=generator) > 0.2)
    region = torch.arange(600).view(20, 30) < torch.tensor([600, 0, 1, 37, 0])[:, None, None, None]
    found = percentiles(maps.to(device), region.to(device), [0, 5, 50, 95, 100]).cpu()
    for image, inside, values in zip(maps, region[:, 0], found, strict=True):
        expected = np.percentile(image[:, inside], [0, 5, 50, 95, 100], axis=1).T if inside.any() else 0
        np.testing.assert_allclose(values, expected, rtol=1e-5)


def test_flat_image(as_batch):
    assert TextureVesselness()(as_batch(np.full((40, 50), 0.6)))[0].tolist() == [1, 1, 1, 0, 0] + [0] * 27
