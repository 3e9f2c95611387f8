"""Losses that never wait for the device."""

import torch
import torch.nn.functional as F
from torch import Tensor


def supervised_contrastive(embeddings: Tensor, labels: Tensor, temperature: float = 0.1) -> Tensor:
    """Khosla et al. 2020, equation 2, averaged over the items that have a classmate. A batch of one class gives 0.

    Masks take the place of lists of pairs, whose lengths the host would have to wait for.
    """
    unit, itself = F.normalize(embeddings), torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    log_probabilities = (unit @ unit.T / temperature).masked_fill(itself, -1e4).log_softmax(1)
    same = labels[:, None] == labels
    classmates = same & ~itself
    losses = -(log_probabilities * classmates).sum(1) / classmates.sum(1).clamp_min(1)
    return losses.sum() / classmates.any(1).sum().clamp_min(1) * ~same.all()
