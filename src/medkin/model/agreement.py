"""An embedding whose plain dot product ranks by the agreement of predictions, and then by visual likeness."""

import torch
import torch.nn.functional as F
from torch import Tensor


def with_agreement(probabilities: Tensor, likeness: Tensor, weight: float) -> Tensor:
    """[√w p, √(1 − w |p|²) f / |f|], of length 1, so that inner product, cosine and distance all give one order.

    The likeness fills what the probabilities leave, so it counts for more where the model is unsure. Without it, the
    few surest items of a class would answer every query.
    """
    agreement = weight**0.5 * F.normalize(probabilities, eps=1.0)  # Several labels can be longer than 1.
    rest = (1 - agreement.square().sum(1, keepdim=True)).sqrt()
    return spread(torch.cat([agreement, rest * F.normalize(likeness)], 1), probabilities.shape[1])


def spread(vectors: Tensor, count: int) -> Tensor:
    """Swap the first `count` axes with cosine waves over the others. It keeps every dot product, and undoes itself.

    RDBSM and other measures that weigh each value alike would overlook a few large ones.
    """
    length = vectors.shape[1] - count
    swapped, places = min(count, length), torch.arange(length, device=vectors.device) + 0.5
    waves = (2 / length) ** 0.5 * (torch.pi / length * places[:swapped, None] * places).cos()  # The DCT-IV's.
    first, kept, others = vectors.split([swapped, count - swapped, length], 1)
    along = others @ waves.T
    return torch.cat([along, kept, others + (first - along) @ waves], 1)
