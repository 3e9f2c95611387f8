"""Standardisation by the training split's statistics."""

import torch
from torch import Tensor, nn


class Scaler(nn.Module):
    """(B, F) → (B, F) with zero mean and unit variance, cut to ±`clip`. A constant feature is only centred."""

    mean: Tensor
    std: Tensor

    def __init__(self, width: int, clip: float | None = None) -> None:
        super().__init__()
        self.clip = clip
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def fit(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        std, mean = torch.std_mean(inputs.double(), 0, correction=0)
        self.mean.copy_(mean)
        self.std.copy_(torch.where(std > 1e-6 * mean.abs(), std, 1))

    def forward(self, features: Tensor) -> Tensor:
        standard = (features - self.mean) / self.std
        return standard.clamp(-self.clip, self.clip) if self.clip else standard
