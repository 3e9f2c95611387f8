import pytest
import torch

from medkin.training.augment import GAIN, GAMMA, augment


@pytest.mark.parametrize("channels", [1, 2, 3, 7])
def test_any_channels_are_augmented_without_waiting_for_the_device(channels, pretend_cuda):
    images = torch.rand(4, channels, 20, 30, device="cuda")
    pretend_cuda.clear()
    augmented = augment(images, 1, True, 16, channels == 3)
    assert pretend_cuda["waits"] == pretend_cuda["uploads"] == 0
    assert augmented.is_cuda and augmented.shape == (4, channels, 16, 16)


@pytest.mark.parametrize("colour", [False, True])
def test_channels_share_a_warp_and_only_colour_shares_a_tone(colour):
    torch.manual_seed(0)
    augmented = augment(torch.rand(8, 1, 20, 20).repeat(1, 3, 1, 1), 1, True, 20, colour)
    assert augmented[:, 0].equal(augmented[:, 1]) == colour
    for image in augmented.log().flatten(2):
        assert torch.corrcoef(image).min() > 0.9999


def test_gain_and_gamma_fill_their_ranges_and_nothing_is_clipped():
    def centre_logs(value):
        torch.manual_seed(0)
        return augment(torch.full((500, 1, 9, 9), value), 1, False, 9, False)[:, 0, 4, 4].log()

    log_gain = centre_logs(1.0)
    log_gamma = ((centre_logs(0.5) - log_gain) / torch.tensor(0.5).log()).log()
    for drawn, limit in [(log_gain, GAIN), (log_gamma, GAMMA)]:
        assert [drawn.min().item(), drawn.max().item()] == pytest.approx([-limit, limit], rel=0.05)


def test_autocast_changes_nothing():
    images = torch.rand(2, 3, 20, 20)
    torch.manual_seed(0)
    expected = augment(images, 1, True, 20, True)
    torch.manual_seed(0)
    with torch.autocast("cpu", torch.bfloat16):
        assert augment(images, 1, True, 20, True).equal(expected)
