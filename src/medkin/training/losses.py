"""Losses that never wait for the device."""

import torch
import torch.nn.functional as F
from torch import Tensor


def supervised_contrastive(embeddings: Tensor, same: Tensor, temperature: float = 0.1) -> Tensor:
    """Khosla et al. 2020, equation 2, averaged over the items that have a classmate. A batch of one class gives 0.

    `same` is bool (B, B), and true for classmates. Masks take the place of lists of pairs, whose lengths the
    host would have to wait for.
    """
    itself = torch.eye(len(same), dtype=torch.bool, device=same.device)
    logits = F.normalize(embeddings) @ F.normalize(embeddings).T / temperature
    logits = logits - logits.detach().amax(1, keepdim=True)
    log_probabilities = logits - logits.masked_fill(itself, -1e4).logsumexp(1, keepdim=True)
    classmates = same & ~itself
    losses = -((classmates * log_probabilities).sum(1) / classmates.sum(1).clamp_min(1))
    return losses.sum() / classmates.any(1).sum().clamp_min(1) * ~same.all()
