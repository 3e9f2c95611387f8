"""Confidence intervals from a bootstrap over patients, whose items are not independent."""

from collections.abc import Callable

import torch
from torch import Tensor

from medkin.errors import UserError
from medkin.retrieval.arrays import Array, as_tensor
from medkin.retrieval.hits import TILE, spans


@torch.no_grad()
def bootstrap(
    statistic: Callable[[Tensor], Tensor], patients: Array, draws: int = 1000, seed: int = 0
) -> tuple[Tensor, Tensor]:
    """The ends of a 95% percentile interval: float64, of shape () or (M,), and NaN with fewer than two patients.

    `statistic` maps float64 item weights (R, N), how often each item's patient was drawn, to (R,) or (R, M) values.
    Draws that give NaN are left out.
    """
    if draws < 1:
        raise UserError(f"draws is {draws}: a bootstrap needs at least one, and 1000 is usual.")
    patients = as_tensor(patients, "patients")
    distinct, owners = patients.unique(return_inverse=True)
    count = len(distinct)
    generator = torch.Generator().manual_seed(seed)
    with torch.autocast(patients.device.type, enabled=False):
        if count < 2:
            shape = statistic(patients.new_ones(1, len(patients), dtype=torch.float64))[0]
            unknown = torch.full_like(shape, torch.nan, dtype=torch.float64)
            return unknown, unknown.clone()
        values = []
        for span in spans(draws, TILE // len(patients)):
            drawn = torch.randint(count, (span.stop - span.start, count), generator=generator).to(patients.device)
            times = torch.zeros_like(drawn).scatter_add_(1, drawn, torch.ones_like(drawn)).double()
            values.append(statistic(times[:, owners]).double())
    # On the host, as CUDA's `nanquantile` can give NaN where only some draws are NaN.
    every, device = torch.cat(values).cpu(), values[0].device
    return every.nanquantile(0.025, dim=0).to(device), every.nanquantile(0.975, dim=0).to(device)
