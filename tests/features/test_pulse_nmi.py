import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import data

from medkin.features import PulseNMI
from medkin.imaging.otsu2d import otsu_2d


def test_follows_the_papers_equations(as_batch):
    picture = data.coins()[::4, ::4] / 255
    bright = otsu_2d(as_batch(picture).float())[1][0, 0].cpu().numpy()
    weights = np.where([[1, 0, 1], [0, 0, 0], [1, 0, 1]], 0.5**0.5, 1)
    pulses, threshold, expected, agreement = np.zeros_like(picture), 1, [], []
    for _ in range(32):
        pulses = picture * (1 + 0.2 * ndimage.convolve(pulses * 1.0, weights, mode="constant")) > threshold
        threshold = np.exp(-0.1) * threshold + 0.2 * pulses
        places = np.argwhere(pulses)
        expected.append(np.sqrt(((places - places.mean(0)) ** 2).sum()) / len(places) if len(places) else 0)
        agreement.append((pulses == bright).mean())
    kept = np.arange(32) <= np.argmax(agreement)
    assert 3 < kept.sum() < 32
    np.testing.assert_allclose(PulseNMI()(as_batch(picture))[0].cpu(), expected * kept, rtol=1e-5)


def test_a_square_on_paper(as_batch):
    # 0.8 first exceeds the threshold, e^−0.3, at the fourth iteration. A square of side n has J = n²(n² − 1)/6.
    values = PulseNMI()(as_batch(np.pad(np.full((10, 10), 0.8), 7)))[0].tolist()
    assert values == pytest.approx([0, 0, 0, (100 * 99 / 6) ** 0.5 / 100] + [0] * 28)


def test_shifts_and_quarter_turns_change_nothing(as_batch):
    image = as_batch(np.pad(data.camera()[::8, ::10], 12))
    expected = PulseNMI()(image)
    assert expected.count_nonzero() > 2
    for moved in (image.roll((5, -7), (2, 3)), *(image.rot90(turns, (2, 3)) for turns in (1, 2, 3))):
        torch.testing.assert_close(PulseNMI()(moved), expected)
