"""Validation outputs from every batch and process, each item once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.distributed import gather


class Collector:
    """Keeps each batch's columns, which are tensors, arrays or lists, one of them `ids`."""

    def __init__(self) -> None:
        self.batches: list[dict[str, Any]] = []

    def add(self, outputs: Mapping[str, Any]) -> None:
        def plain(column: Any) -> np.ndarray:
            if isinstance(column, Tensor):
                column = column.detach().cpu()
                return (column.float() if column.dtype in (torch.bfloat16, torch.float16) else column).numpy()
            return np.asarray(column)

        self.batches.append({name: plain(column) for name, column in outputs.items() if column is not None})

    def drain(self) -> dict[str, np.ndarray]:
        """All processes' rows in the order of their ids, less the repeats with which a sampler pads."""
        batches = [batch for of_process in gather(self.batches) for batch in of_process]
        self.batches = []
        if not batches:
            return {}
        columns = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        first = pd.Series(columns["ids"]).drop_duplicates().sort_values().index.to_numpy()
        return {name: column[first] for name, column in columns.items()}
