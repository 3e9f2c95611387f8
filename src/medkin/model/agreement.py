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
    return torch.cat([agreement, rest * F.normalize(likeness)], 1)
