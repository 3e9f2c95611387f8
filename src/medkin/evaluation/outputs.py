"""What a model makes of some items."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.retrieval import Embedded


def codes(names: pd.Series | Sequence[object], known: Sequence[object]) -> Tensor:
    """Each name's place in `known`, or -1."""
    return torch.tensor(pd.Index(known, dtype=object).get_indexer(pd.Index(names, dtype=object)), dtype=torch.int64)


def distinct(*columns: pd.Series) -> list[object]:
    return list(pd.concat([column.astype(object) for column in columns]).dropna().unique())


def group_means(values: Tensor, groups: Tensor) -> Tensor:
    """(N, D) → (G, D), for groups numbered from 0."""
    sizes = groups.bincount()
    sums = values.new_zeros(len(sizes), values.shape[1], dtype=torch.float64).index_add_(0, groups, values.double())
    return (sums / sizes[:, None]).float()


@dataclass
class Outputs:
    """Row for row with `items`, which has at least `id`, `case`, `label`, `value` and `patient`.

    Attributes:
        embeddings: (N, D).
        answers: The final head's class shares (N, K), or its number (N, 1) in a regression. None with no head.
        network: The network's own head's answers, where another head is the final one.
    """

    items: pd.DataFrame
    embeddings: Tensor
    answers: Tensor | None = None
    network: Tensor | None = None

    def take(self, chosen: pd.Series | np.ndarray) -> "Outputs":
        rows = torch.from_numpy(np.flatnonzero(chosen))
        answers, network = (None if part is None else part[rows] for part in (self.answers, self.network))
        return Outputs(self.items.iloc[rows.numpy()].reset_index(drop=True), self.embeddings[rows], answers, network)

    def by_case(self) -> "Outputs":
        """One row a volume, with the mean of its slices' embeddings and answers."""
        cases = self.items.drop_duplicates("case").reset_index(drop=True)
        groups = codes(self.items["case"], list(cases["case"]))
        answers, network = (
            None if part is None else group_means(part, groups) for part in (self.answers, self.network)
        )
        return replace(
            self,
            items=cases.assign(id=cases["case"]),
            embeddings=group_means(self.embeddings, groups),
            answers=answers,
            network=network,
        )

    def predicted(self, classes: list[str]) -> list[str] | list[None]:
        if self.answers is None or not classes:
            return [None] * len(self.items)
        return [classes[i] for i in self.answers.argmax(1).tolist()]


def embedded(queries: Outputs, gallery: Outputs, device: torch.device | str = "cpu") -> tuple[Embedded, Embedded]:
    """Both sides as tensors, with their labels and patients numbered alike."""
    labels, patients = (distinct(queries.items[name], gallery.items[name]) for name in ("label", "patient"))

    def side(outputs: Outputs) -> Embedded:
        groups = None if outputs.answers is None else outputs.answers.argmax(1)
        names = codes(outputs.items["label"], labels), codes(outputs.items["patient"], patients)
        return Embedded(outputs.embeddings, *names, groups).to(device)

    return side(queries), side(gallery)
