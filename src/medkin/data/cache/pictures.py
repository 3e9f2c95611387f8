"""Batches of items' prepared pixels."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.data.cache.prepare import to_float, to_uint16
from medkin.data.cache.store import read_rows
from medkin.data.items import require_channels
from medkin.imaging.grey import to_grey
from medkin.io.channels import Channels


def with_channels(pixels: np.ndarray, count: int) -> np.ndarray:
    """uint16 (B, C, H, W), with colour made grey or grey made colour if that is what `count` needs."""
    if pixels.shape[1] > count:
        return to_uint16(to_grey(to_float(torch.from_numpy(pixels))))
    return pixels if pixels.shape[1] == count else pixels.repeat(count, 1)


class Pictures:
    """The given items, from the cache or as they are `kept` in memory, brought to the same channels."""

    def __init__(self, items: pd.DataFrame, size: int, channels: Channels) -> None:
        self.size, self.channels = size, len(channels)
        for own, path in items[["channels", "path"]].drop_duplicates("channels").itertuples(index=False):
            require_channels(own, channels, path)
        self.own = items["channels"].map(len).to_numpy()
        self.places = {name: items[name].to_numpy() for name in ("shard", "offset", "kept") if name in items}

    def images(self, rows: np.ndarray) -> Tensor:
        """uint16 (B, C, size, size); `to_float` finishes the job on the device."""
        own = self.own[rows]
        if (own == self.channels).all():
            return torch.from_numpy(self.read(rows, self.channels))
        batch = np.empty((len(rows), self.channels, self.size, self.size), np.uint16)
        for count in np.unique(own):
            batch[own == count] = with_channels(self.read(rows[own == count], count), self.channels)
        return torch.from_numpy(batch)

    def masks(self, rows: np.ndarray) -> Tensor:
        """bool (B, 1, size, size)."""
        return torch.from_numpy(self.read(rows, 1, mask=True) > 0)

    def read(self, rows: np.ndarray, planes: int, mask: bool = False) -> np.ndarray:
        if "kept" in self.places:
            return np.stack([kept[-1:] if mask else kept[:planes] for kept in self.places["kept"][rows]])
        offsets = self.places["offset"][rows] + (self.own[rows] * 2 * self.size**2 if mask else 0)
        return read_rows(self.places["shard"][rows], offsets, (planes, self.size, self.size), np.uint16)
