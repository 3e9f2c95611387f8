"""What a model makes of some items."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.data.units import units_of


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
    """Row for row with `items`, which has `id`, `case`, `label`, `value`, `patient`, and may have `copy` and `group`.

    A model adds `novelty`, which is above 1 for an item that is far from those it was fitted on, and NaN if unknown.

    Attributes:
        embeddings: (N, D).
        predictions: The final head's, (N, outputs). None with no head.
        network: The network's own head's predictions, where another head is the final one.
    """

    items: pd.DataFrame
    embeddings: Tensor
    predictions: Tensor | None = None
    network: Tensor | None = None

    def take(self, chosen: pd.Series | np.ndarray) -> Outputs:
        rows = torch.from_numpy(np.flatnonzero(chosen))
        return self._mapped(self.items.iloc[rows.numpy()].reset_index(drop=True), lambda values: values[rows])

    @classmethod
    def together(cls, parts: Sequence[Outputs]) -> Outputs:
        columns = zip(*((part.embeddings, part.predictions, part.network) for part in parts), strict=True)
        embeddings, predictions, network = (None if own[0] is None else torch.cat(own) for own in columns)
        assert embeddings is not None
        return cls(pd.concat([part.items for part in parts], ignore_index=True), embeddings, predictions, network)

    def by_case(self) -> Outputs:
        """One row a volume, with the mean of its slices' embeddings, predictions and novelty."""
        cases = units_of(self.items, "case")
        groups = codes(self.items["case"], list(cases["case"]))
        if "novelty" in cases:
            novelty = torch.tensor(self.items[["novelty"]].to_numpy(np.float32))
            cases = cases.assign(novelty=group_means(novelty, groups)[:, 0].numpy())
        return self._mapped(cases, lambda values: group_means(values, groups))

    def _mapped(self, items: pd.DataFrame, change: Callable[[Tensor], Tensor]) -> Outputs:
        predictions, network = (None if part is None else change(part) for part in (self.predictions, self.network))
        return Outputs(items, change(self.embeddings), predictions, network)
