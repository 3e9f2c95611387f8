import numpy as np
from skimage import color

from medkin.features import HSVHistogram


def test_matches_scikit_image(colour_picture, as_batch, device):
    # Rounding puts the colours that lie on a cut exactly on it.
    hue, saturation, value = (color.rgb2hsv(colour_picture) * [360, 1, 1]).round(9).reshape(-1, 3).T
    bins = 4 * (np.digitize(hue, [20, 40, 75, 155, 190, 270, 295, 315]) % 8) + 2 * (saturation > 0.5) + (value > 0.5)
    values = HSVHistogram().to(device)(as_batch(colour_picture))[0].cpu()
    np.testing.assert_allclose(values, np.bincount(bins, minlength=32) / bins.size, atol=1e-7)


def test_known_colours(as_batch, device):
    histogram = HSVHistogram().to(device)
    values = histogram(as_batch(np.uint8([[[255, 0, 0], [255, 0, 9], [0, 0, 99], [200, 200, 200]]])))[0].tolist()
    found = {name: value for name, value in zip(histogram.names, values, strict=True) if value}
    assert found == {"hsv_h0_s1_v1": 0.5, "hsv_h5_s1_v0": 0.25, "hsv_h0_s0_v1": 0.25}
