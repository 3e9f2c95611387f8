import numpy as np
import pytest

from medkin.features import Tamura


def coarseness_by_definition(picture):
    padded, sizes = np.pad(picture.astype(int), 32, "edge"), 2 ** np.arange(6)
    best = np.zeros(picture.shape)
    for row, column in np.ndindex(picture.shape):
        y, x, gaps = row + 32, column + 32, []
        for size in sizes:
            top, left = y - size // 2, x - size // 2
            across, down = (
                padded[top : top + size, x - size : x + size],
                padded[y - size : y + size, left : left + size],
            )
            halves = [(across[:, :size], across[:, size:]), (down[:size], down[size:])]
            gaps.append(max(abs(first.mean() - second.mean()) for first, second in halves))
        best[row, column] = sizes[np.equal(gaps, max(gaps))].max()
    return best


def test_coarseness_follows_its_definition(as_batch):
    picture = np.random.default_rng(0).choice(np.uint8([0, 90, 255]), (6, 8)).repeat(4, 0).repeat(3, 1)
    best, mask = coarseness_by_definition(picture), picture > 0
    assert Tamura()(as_batch(picture))[0, 0].item() == pytest.approx(best.mean())
    assert Tamura()(as_batch(picture), as_batch(mask))[0, 0].item() == pytest.approx(best[mask].mean())


def test_coarseness_grows_with_the_grain(as_batch):
    grains = np.random.default_rng(0).random((128, 128))
    pictures = [grains.repeat(size, 0).repeat(size, 1)[:128, :128] for size in (1, 4, 8, 16)]
    assert (np.diff([Tamura()(as_batch(picture))[0, 0].item() for picture in pictures]) > 1).all()


@pytest.mark.parametrize("degrees", [0, 45, 90, 170])
def test_stripes_are_directional_at_any_angle(as_batch, degrees):
    y, x = np.indices((96, 96))
    stripes = 0.5 + 0.5 * np.sin((x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))) / 3)
    assert Tamura()(as_batch(stripes))[0, 1] > 0.99


def test_rings_have_edges_of_every_direction(as_batch):
    radius = np.hypot(*(np.indices((129, 129)) - 64))
    values = Tamura()(as_batch(0.5 + 0.5 * np.sin(radius / 3)), as_batch(radius < 60))
    assert values[0, 1].item() == pytest.approx(2 / 3, abs=0.02)


def test_flat_image(as_batch):
    assert Tamura()(as_batch(np.full((20, 30), 0.7))).tolist() == [[32, 0]]
