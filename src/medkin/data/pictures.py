"""The prepared pictures in the cache: filling it, and reading batches from it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.data.content import content_keys
from medkin.data.options import DataOptions
from medkin.data.prepare import preparation, prepare, quantise, to_float
from medkin.data.store import Store, cache_folder, digest, read_rows
from medkin.data.threads import in_threads
from medkin.errors import UserError
from medkin.imaging.grey import to_grey
from medkin.imaging.source import MODALITIES, Source

COLUMNS = (
    *("id", "source", "case", "path", "slice", "tumour", "has_region", "pixels", "key", "shard", "offset"),
    *("channels", "format", "stored_channels", "width", "height"),
)
KINDS = {1: "grey", 3: "in colour", 4: "four-modality MRI"}


def item_id(source: Source, number: int | None) -> str:
    return source.id if number is None else f"{source.id}/{number}"


def planes_in(source: Source) -> int:
    """About how many planes a source will fill, from its header alone. A picture is taken to be grey."""
    first = source.files[0] if source.files else ()
    slices = len(first)
    if slices == 1 and first[0].name.lower().endswith((".nii", ".nii.gz")):
        import nibabel

        with suppress(Exception):  # Decoding names a broken file.
            slices = nibabel.load(first[0]).shape[2]  # type: ignore[attr-defined]
    return slices * ((len(MODALITIES) if source.kind == "brats" else 1) + bool(source.masks))


def cache_items(sources: list[Source], options: DataOptions) -> tuple[pd.DataFrame, dict[str, str]]:
    """Prepare what the cache lacks. Returns one row an item, and why each unreadable source is so."""
    cache, plane = cache_folder(options.cache_dir), 2 * options.size**2
    keys = content_keys(sources, cache)
    unreadable: dict[str, str] = {}

    def attempt(i: int) -> tuple[np.ndarray, Any] | None:
        try:
            return prepare(sources[i], options)
        except UserError as error:
            unreadable[sources[i].id] = str(error)
            return None

    flat = all(source.kind == "picture" for source in sources)
    chunk, store = (
        512 if flat else 8,
        Store(cache, "images", preparation(options), ", or three times that in colour" * flat),
    )
    together = max(1, min(16, 2**21 // plane)) if flat else 1
    entries = store.fill(
        keys,
        lambda places: in_threads(attempt, places, together),
        chunk,
        "Preparing images",
        lambda i: plane * planes_in(sources[i]),
    )

    def rows() -> Iterator[tuple[Any, ...]]:
        for i, (source, key, entry) in enumerate(zip(sources, keys, entries, strict=True)):
            if entry is None:
                # Of several copies of one broken file, the fill tries only one.
                if source.id not in unreadable and attempt(i):
                    unreadable[source.id] = f"{source.path} changed while it was being read. Run the command again."
                continue
            facts, path = json.loads(entry.facts), str(source.path)
            stride = plane * (facts["traits"][0] + bool(source.masks))
            for n, pixels in enumerate(facts["pixels"]):
                number, tumour, has_region = (facts[k] and facts[k][n] for k in ("slice", "tumour", "has_region"))
                name = item_id(source, number)
                # Blank pictures are alike without being copies of each other.
                described = (name, i, source.id, path, number, tumour, has_region, pixels or digest(name)[:24])
                yield (*described, f"{key}/{n}", entry.shard, entry.offset + n * stride, *facts["traits"])

    return pd.DataFrame(rows(), columns=COLUMNS).astype({"slice": "Int64"}), unreadable


class Pictures:
    """Batches of the given items' prepared pixels, brought to one number of channels."""

    def __init__(self, items: pd.DataFrame, size: int, channels: int) -> None:
        self.size, self.channels = size, channels
        self.shard, self.offset, self.own = (items[name].to_numpy() for name in ("shard", "offset", "channels"))
        if (unlike := (self.own == 4) != (channels == 4)).any():
            odd = items[unlike].iloc[0]
            raise UserError(
                f"{odd['path']} is {KINDS[odd['channels']]}, but the model's images are {KINDS[channels]}. "
                "Keep BraTS cases and other images apart."
            )

    def images(self, rows: np.ndarray) -> Tensor:
        """uint16 (B, C, size, size); `to_float` finishes the job on the device."""
        own = self.own[rows]
        if (own == self.channels).all():
            return torch.from_numpy(self.read(rows, self.channels))
        batch = np.empty((len(rows), self.channels, self.size, self.size), np.uint16)
        for channels in np.unique(own):
            pixels = self.read(rows[own == channels], channels)
            too_many = channels > self.channels
            batch[own == channels] = quantise(to_grey(to_float(torch.from_numpy(pixels)))) if too_many else pixels
        return torch.from_numpy(batch)

    def masks(self, rows: np.ndarray) -> Tensor:
        """bool (B, 1, size, size)."""
        return torch.from_numpy(self.read(rows, 1, skip=self.own[rows]) > 0)

    def read(self, rows: np.ndarray, planes: int, skip: np.ndarray | int = 0) -> np.ndarray:
        offsets = self.offset[rows] + skip * 2 * self.size**2
        return read_rows(self.shard[rows], offsets, (planes, self.size, self.size), np.uint16)
