"""The sixteen formulas that runs (IBSI 3.7) and zones (3.8) share. Each is a group of voxels of one grey level."""

import torch
from torch import Tensor

from medkin.features.radiomics.first_order import entropy


def size_names(group: str, small: str, large: str, size: str) -> tuple[str, ...]:
    emphases = (
        f"{extent}{level}emphasis"
        for level in ("", "low_grey_level_", "high_grey_level_")
        for extent in ("", f"{small}_{group}_", f"{large}_{group}_")
        if extent or level
    )
    spreads = ("non_uniformity", "non_uniformity_normalised", "variance")
    uneven = (f"{of}_{spread}" for of in ("grey_level", f"{group}_{size}") for spread in spreads)
    return (*emphases, *uneven, f"{group}_percentage", f"{group}_entropy")


def size_features(counts: Tensor, sizes: Tensor) -> Tensor:
    """(P, 16) from the counts (P, levels from 1, S) of groups of those sizes (S)."""
    total = counts.sum((1, 2))[:, None]
    shares = counts / total[..., None]
    levels = torch.arange(1, counts.shape[1] + 1, dtype=counts.dtype, device=counts.device)
    powers = counts.new_tensor([[0], [-2], [2]])
    columns = [(levels**powers @ shares @ (sizes**powers).T).flatten(1)[:, 1:]]
    for margin, values in ((shares.sum(2), levels), (shares.sum(1), sizes)):
        uniformity, mean = margin.square().sum(1, keepdim=True), margin @ values[:, None]
        columns += [total * uniformity, uniformity, (margin * (values - mean) ** 2).sum(1, keepdim=True)]
    return torch.cat([*columns, 1 / mean, entropy(shares.flatten(1))[:, None]], 1)
