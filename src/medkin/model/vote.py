"""The head of a model that has no classifier of its own."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from medkin.networks.fitted import Fitted
from medkin.retrieval import Embedded, Ranking

VOTERS = 10


class NeighbourVote(Fitted):
    """The mean target of the nearest training items for which it is known, the r-th nearest weighing 1/r."""

    embeddings: Tensor
    targets: Tensor

    def __init__(self) -> None:
        super().__init__("embeddings", "targets")

    def fit(self, inputs: Tensor, targets: Tensor) -> None:
        """`targets` is (N, K), with NaN for unknown."""
        # In the order of their ids, the rows would tell anyone who can guess the ids each patient's label.
        order = torch.from_numpy(np.lexsort(torch.cat([targets, inputs], 1).T.cpu().numpy())).to(inputs.device)
        self.embeddings, self.targets = inputs[order], targets[order]

    def forward(self, embeddings: Tensor, ranking: Ranking) -> Tensor:
        rows = replace(ranking, group_first=False).top_k(Embedded(embeddings), Embedded(self.embeddings), VOTERS)[1]
        votes = self.targets[rows]
        weights = votes.isfinite() / torch.arange(1, rows.shape[1] + 1, device=rows.device)[:, None]
        means = (votes * weights).nansum(1) / weights.sum(1)
        return means.where(means.isfinite(), self.targets.nanmean(0).nan_to_num())
