"""The prepared pictures in the cache: filling it, and reading batches from it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.data.cache.content import content_keys
from medkin.data.cache.depth import SharedDepth, share_depth
from medkin.data.cache.prepare import preparation, prepare, quantise, to_float
from medkin.data.cache.store import Entry, Store, read_rows
from medkin.data.options import DataOptions
from medkin.data.paths import path_text
from medkin.data.threads import in_threads
from medkin.errors import UserError
from medkin.imaging.grey import to_grey
from medkin.io.source import MODALITIES, Depth, Source
from medkin.user import cache_folder, digest

COLUMNS = (
    *("id", "source", "case", "path", "slice", "tumour", "has_region", "pixels", "sketch", "frame", "key"),
    *("shard", "offset", "channels", "format", "stored_channels", "width", "height"),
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


def cache_items(
    sources: list[Source], options: DataOptions, device: torch.device
) -> tuple[pd.DataFrame, dict[str, str], SharedDepth]:
    """Prepare what the cache lacks. Returns one row an item, why each unreadable source is so, and the bit depth."""
    cache, plane = cache_folder(options.cache_dir), 2 * options.size**2
    keys = content_keys(sources, cache)
    unreadable: dict[str, str] = {}
    flat = all(source.kind == "picture" for source in sources)
    store = Store(cache, "images", preparation(options), ", or three times that in colour" if flat else "")
    chunk, together = (512, max(1, min(16, 2**21 // plane))) if flat else (8, 1)

    def fill(chosen: Sequence[int], bit_depth: int) -> list[Entry | None]:
        def attempt(place: int) -> tuple[np.ndarray, Any] | None:
            source = sources[chosen[place]]
            try:
                return prepare(source, options, bit_depth, device)
            except UserError as error:
                unreadable[source.id] = str(error)
                return None

        entries = store.fill(
            [keys[i] for i in chosen],
            lambda places: in_threads(attempt, places, together),
            chunk,
            "Preparing images",
            lambda place: plane * planes_in(sources[chosen[place]]),
        )
        for place, (i, entry) in enumerate(zip(chosen, entries, strict=True)):
            # Of several copies of one broken file, the fill tries only one.
            if entry is None and sources[i].id not in unreadable and attempt(place):
                unreadable[sources[i].id] = f"{sources[i].path} changed while it was read. Run the command again."
        return entries

    # Each file is first read at its own depth, which gives it the same digest in any data set.
    entries = fill(range(len(sources)), 0)
    depths = [Depth(*bits) if entry and (bits := json.loads(entry.facts)["depth"]) else None for entry in entries]
    depth = share_depth(sources, depths, options.bit_depth)
    if depth.bits and depth.redo:
        for i in depth.redo:
            keys[i] = digest(keys[i], depth.bits)
        for i, entry in zip(depth.redo, fill(depth.redo, depth.bits), strict=True):
            first = entries[i]
            entries[i] = entry._replace(facts=first.facts) if entry and first else None

    def rows() -> Iterator[tuple[Any, ...]]:
        for i, (source, key, entry) in enumerate(zip(sources, keys, entries, strict=True)):
            if entry is None:
                continue
            own = json.loads(entry.facts)
            path, stride = path_text(source.path), plane * (own["traits"][0] + bool(source.masks))
            for n, pixels in enumerate(own["pixels"]):
                number, tumour, has_region, frame = (
                    own[name] and own[name][n] for name in ("slice", "tumour", "has_region", "frame")
                )
                name = item_id(source, number)
                # Blank pictures are alike without being copies of each other.
                known = (pixels, own["sketch"][n], frame) if pixels else (digest(name)[:24], None, None)
                stored = (f"{key}/{n}", entry.shard, entry.offset + n * stride)
                yield (name, i, source.id, path, number, tumour, has_region, *known, *stored, *own["traits"])

    return pd.DataFrame(rows(), columns=COLUMNS).astype({"slice": "Int64"}), unreadable, depth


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
