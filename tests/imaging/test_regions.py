import pytest
import torch
from scipy import ndimage

from medkin.errors import UserError
from medkin.imaging.regions import MRFRegion, OtsuRegion, _neighbours

both = pytest.mark.parametrize("region", [OtsuRegion(), MRFRegion()], ids=["otsu", "mrf"])


def phantom(noise, channels=1, seed=0):
    """Three nested discs on a background of exact zeros, and the innermost, which is the brightest."""
    radius = torch.hypot(torch.arange(96.0)[:, None] - 48, torch.arange(112.0) - 50)
    clean = 0.3 + 0.2 * (radius < 32) + 0.2 * (radius < 18)
    noisy = clean + noise * torch.randn(1, channels, 96, 112, generator=torch.Generator().manual_seed(seed))
    return noisy.clamp(0.01, 1) * (radius < 44), (radius < 18)[None, None]


def dice(found, truth):
    return 2 * (found.cpu() & truth).sum() / (found.sum().cpu() + truth.sum())


@both
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_background_takes_no_class(region, channels, device):
    images, truth = phantom(0.01, channels)
    assert torch.equal(region(images.to(device)).cpu(), truth)


@pytest.mark.parametrize("seed", range(3))
def test_mrf_beats_thresholding_on_a_noisy_phantom(seed, device):
    images, truth = phantom(0.1, seed=seed)
    assert dice(OtsuRegion()(images.to(device)), truth) < 0.8
    assert dice(MRFRegion()(images.to(device)), truth) > 0.95


@both
def test_flat_and_two_level_images(region, device):
    steps = torch.tensor([[0, 0, 0, 0], [0.4, 0.4, 0.4, 0.4], [0, 0, 1, 1], [0.2, 0.2, 0.9, 0.9]], device=device)
    found = region(steps[:, None, None].expand(-1, -1, 3, -1))
    assert found[:, 0, 1].tolist() == [[0, 0, 0, 0], [1, 1, 1, 1], [0, 0, 1, 1], [0, 0, 1, 1]]
    assert region(torch.ones(1, 1, 1, 1, device=device)).all()


@both
def test_an_image_ignores_the_rest_of_its_batch(region, device):
    images = torch.cat([phantom(0.02 * seed, seed=seed)[0] * (seed % 5) / 4 for seed in range(14)]).to(device)
    assert torch.equal(region(images), torch.cat([region(image[None]) for image in images]))


@pytest.mark.parametrize("shape", [(1, 2, 1, 1), (1, 3, 4, 9), (1, 3, 23, 1), (2, 3, 11, 8), (7, 3, 5, 6)])
def test_neighbours_match_scipy(shape):
    planes = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    expected = ndimage.correlate(planes.numpy(), [[[[1, 1, 1], [1, 0, 1], [1, 1, 1]]]], mode="constant")
    torch.testing.assert_close(_neighbours(planes), torch.from_numpy(expected))


@pytest.mark.parametrize("rows", [1, 7])
def test_mrf_gives_the_same_mask_a_few_rows_at_a_time(rows):
    images, region = phantom(0.1)[0], MRFRegion()
    region.cpu_chunk = rows * images.shape[3]
    assert torch.equal(region(images), MRFRegion()(images))


def test_mrf_updates_the_foreground_to_its_edges():
    images = phantom(0.1)[0][..., 35:60, 35:70]
    framed = MRFRegion()(torch.nn.functional.pad(images, (3, 9, 5, 2)))
    assert torch.equal(framed[..., 5:-2, 3:-9], MRFRegion()(images))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: OtsuRegion(1),
        lambda: MRFRegion(iterations=0),
        lambda: OtsuRegion()(torch.zeros(8, 8)),
        lambda: MRFRegion()(torch.zeros(1, 1, 8, 8, dtype=torch.uint8)),
    ],
)
def test_mistakes_are_refused_by_name(mistake):
    with pytest.raises(UserError, match="Region"):
        mistake()
