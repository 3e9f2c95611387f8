"""The head of a model that has no classifier of its own."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from medkin.networks.fitted import Fitted
from medkin.retrieval import Embedded, Ranking

VOTERS = 10


class NeighbourVote(Fitted):
    """The mean answer of the nearest training items, the r-th nearest weighing 1/r."""

    embeddings: Tensor
    answers: Tensor

    def __init__(self) -> None:
        super().__init__("embeddings", "answers")

    def fit(self, inputs: Tensor, answers: Tensor) -> None:
        """`answers` is (N, K): one-hot classes, or one column of numbers."""
        # In the order of their ids, the rows would tell anyone who can guess the ids each patient's label.
        order = torch.from_numpy(np.lexsort(torch.cat([answers, inputs], 1).T.cpu().numpy())).to(inputs.device)
        self.embeddings, self.answers = inputs[order], answers[order].float()

    def forward(self, embeddings: Tensor, ranking: Ranking) -> Tensor:
        rows = replace(ranking, group_first=False).top_k(Embedded(embeddings), Embedded(self.embeddings), VOTERS)[1]
        weights = 1 / torch.arange(1, rows.shape[1] + 1, device=rows.device)
        return (self.answers[rows] * weights[:, None]).sum(1) / weights.sum()
