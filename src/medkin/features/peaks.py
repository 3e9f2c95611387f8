"""How bright a picture's brightest patches are."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from medkin.errors import UserError
from medkin.features.descriptor import Descriptor
from medkin.imaging.grey import to_grey


class Peaks(Descriptor):
    """Upper percentiles of the means of square windows. A small bright lesion moves them, wherever it lies.

    Args:
        window: A window's side, as a share of the picture's shorter side. Windows overlap by half.
        percentiles: Which of the windows' means to give, from 0 to 100.
    """

    def __init__(self, window: float = 0.05, percentiles: Sequence[float] = (100, 99.8, 99.4, 98, 94)) -> None:
        super().__init__()
        if not (0 < window <= 1 and percentiles and all(0 <= p <= 100 for p in percentiles)):
            raise UserError(
                f"Peaks got window={window} and percentiles={percentiles}: give a share above 0 and up to 1, and "
                "numbers from 0 to 100."
            )
        self.window, self.percentiles = window, list(percentiles)
        self.names = [f"peaks_{percentile:g}" for percentile in percentiles]

    def describe(self, images: Tensor, mask: Tensor | None) -> Tensor:
        grey = to_grey(images) if mask is None else to_grey(images) * mask
        side = max(1, round(self.window * min(images.shape[2:])))
        means = F.avg_pool2d(grey, side, max(1, side // 2)).flatten(1)
        return means.quantile(means.new_tensor(self.percentiles) / 100, dim=1).T
