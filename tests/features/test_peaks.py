import pytest
import torch

from medkin.errors import UserError
from medkin.features import Peaks


def test_peaks_worked_out_on_paper(device):
    images = torch.zeros(2, 1, 4, 4, device=device)
    images[0, 0, :2, :2] = images[1, 0, 2:, 2:] = 1
    # The nine windows of 2 × 2 have the means 1, ½, ½, ¼ and five of 0.
    peaks = Peaks(0.5, [100, 87.5, 62.5, 50])
    assert peaks(images).tolist() == [[1, 0.5, 0.25, 0]] * 2
    top_row = torch.zeros_like(images, dtype=torch.bool)
    top_row[:, :, 0] = True
    assert peaks(images, top_row).tolist() == [[0.5, 0.25, 0, 0], [0] * 4]
    assert peaks.names[1] == "peaks_87.5"


@pytest.mark.parametrize("arguments", [{"window": 0}, {"window": 8}, {"percentiles": [101]}, {"percentiles": []}])
def test_peaks_refuses_what_is_no_share_or_percentile(arguments):
    with pytest.raises(UserError, match="Peaks got"):
        Peaks(**arguments)
