"""95% intervals over patients: a Bayesian bootstrap, with one more patient who is as bad, or as good, as can be.

Resampling alone cannot show what a few patients happen to lack. With the extra patient, an interval of right and wrong
answers, one a patient, is Clopper and Pearson's.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from medkin.retrieval.hits import TILE, spans
from medkin.tasks.statistics import Basis, Scores, Statistics

DRAWS = 1001  # So that 2.5% and 97.5% fall on a draw.


def over_classes(values: Tensor) -> Tensor:
    return values if values.ndim == 1 else values.nanmean(1)


def estimate(statistics: Statistics, patients: Tensor, bases: Mapping[str, Basis] | None = None) -> Scores:
    """Each statistic with every item counted once and, with `bases`, its interval as `NAME_low` and `NAME_high`."""
    observed = statistics(torch.ones(1, len(patients), dtype=torch.float64))
    scores = {name: over_classes(values).item() for name, values in observed.items()}
    if bases is None:
        return scores
    distinct, owners = patients.unique(return_inverse=True)
    random, drawn = np.random.default_rng(0), []
    if len(distinct) > 1:
        for span in spans(DRAWS, TILE // len(patients)):
            weights = random.standard_exponential((span.stop - span.start, len(distinct)))
            drawn.append(statistics(torch.from_numpy(weights)[:, owners]))
    rows: Scores = {}
    for name, value in scores.items():
        low, high = np.nan, np.nan
        if drawn and np.isfinite(value) and bases[name].least < bases[name].most:
            low, high = _ends(observed[name], torch.cat([some[name] for some in drawn]), bases[name])
            low, high = min(low, value), max(high, value)
        rows |= {name: value, f"{name}_low": low, f"{name}_high": high}
    return rows


def _ends(observed: Tensor, draws: Tensor, basis: Basis) -> tuple[float, float]:
    present = observed.isfinite().reshape(-1)
    values, parts = (side.reshape(len(side), -1)[:, present].numpy() for side in (observed, draws))
    parts = (values + basis.reach * (parts - values)).clip(basis.least, basis.most)

    def extra(patients: Tensor) -> np.ndarray:
        return _extra_weights(patients.reshape(-1)[present].clamp_min(1).numpy() / basis.reach)

    down = extra(basis.patients)
    up = down if basis.short is None else extra(basis.short.minimum(basis.patients))
    low = np.quantile((parts + down * (basis.least - parts)).mean(1), 0.025)
    high = np.quantile((parts + up * (basis.most - parts)).mean(1), 0.975)
    return max(basis.least, float(low)), min(basis.most, float(high))


def _extra_weights(patients: np.ndarray) -> np.ndarray:
    """(DRAWS, C): the extra patient's part of each class's weight. The rarest class, least known, gets most of them."""
    from scipy.special import betaincinv

    shares = (1 / patients) / (1 / patients).sum()
    levels = np.random.default_rng(1).permuted(np.linspace(np.zeros_like(shares), 1, DRAWS), axis=0)
    return betaincinv(shares, patients, levels)
