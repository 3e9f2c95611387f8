"""How far the regions of a query's hits lie where its own does."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.data.items import BOX
from medkin.retrieval import Embedded, Ranking
from medkin.retrieval.hits import TILE, spans

# The chance level is the mean over this many items of the gallery.
ITEMS_FOR_CHANCE = 4096


def boxes_of(items: pd.DataFrame) -> Tensor | None:
    """float64 (N, 4), and NaN for an item with no region. None if no item has one."""
    if BOX[0] not in items or items[BOX[0]].isna().all():
        return None
    return torch.tensor(items[BOX].to_numpy(np.float64))


def iou(one: Tensor, other: Tensor) -> Tensor:
    """The intersection over union of boxes (..., 4): left, top, right and bottom."""
    shared = (one[..., 2:].minimum(other[..., 2:]) - one[..., :2].maximum(other[..., :2])).clamp_min(0).prod(-1)
    return shared / (sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (one, other)) - shared)


def overlaps(
    ranking: Ranking, queries: Embedded, gallery: Embedded, asking: Tensor, found: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """Each query's mean overlap with its first `k` hits, and with any other patient's item.

    A hit with no region counts as 0, and a query with none gets NaN.
    """
    assert queries.patients is not None and gallery.patients is not None
    sample = torch.randperm(len(found), generator=torch.Generator().manual_seed(0))[:ITEMS_FOR_CHANCE]
    scores, chance = asking.new_empty(2, len(asking))
    for span in spans(len(asking), TILE // (4 * max(k, len(sample)))):
        rows, own = ranking.top_k(queries.take(span), gallery, k)[1].cpu(), asking[span, None]
        scores[span] = (iou(own, found[rows]).nan_to_num() * (rows >= 0)).sum(1) / k
        others = queries.patients[span, None].cpu() != gallery.patients.cpu()[sample]
        chance[span] = (iou(own, found[sample]).nan_to_num() * others).sum(1) / others.sum(1).clamp_min(1)
    has_region = asking[:, 0].isfinite()
    return scores.where(has_region, torch.nan), chance.where(has_region, torch.nan)
