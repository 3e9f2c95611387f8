"""The features that never change: in the cache or, for queries, in memory."""

import hashlib
import sys
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from medkin.data.cache.pictures import Pictures
from medkin.data.cache.prepare import preprocessing, to_float
from medkin.data.cache.store import Entry, Store, read_rows
from medkin.data.options import DataOptions
from medkin.data.originals import Original, by_source, fill_by_source
from medkin.data.threads import in_threads
from medkin.io.formats import reading
from medkin.io.labelled import read_labelled
from medkin.model.digests import state_digest
from medkin.model.model import Model, float32_inference
from medkin.user import cache_folder

# From some items' rows to their features.
Extracted = Callable[[np.ndarray], np.ndarray]


def batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def extracted(model: Model, name: str, items: pd.DataFrame, pictures: Pictures, options: DataOptions) -> Extracted:
    """One extractor's outputs, from the pictures of its view."""

    @torch.no_grad()
    def one_batch(some: np.ndarray) -> np.ndarray:
        masks = pictures.masks(some).to(model.device) if model.recipe.masked and not is_backbone else None
        return model.extract(name, to_float(pictures.images(some).to(model.device)), masks).cpu().numpy()

    def compute(places: list[int]) -> Iterator[tuple[np.ndarray, None]]:
        # A descriptor is many small operations, which use the cores better side by side than one after another.
        each = map if is_backbone or model.device.type != "cpu" else in_threads
        with float32_inference(model):
            for values in each(one_batch, batches(np.array(places), options.batch_size)):
                yield from ((row, None) for row in values)

    is_backbone = name in model.backbones
    if "key" not in items:
        return np.stack([row for row, _ in compute(list(range(len(items))))]).__getitem__
    width = model.extracted_width(name)
    entries = feature_store(model, name, options).fill(
        list(items["key"]), compute, 512, f"Computing {name}", lambda _: 4 * width
    )
    return in_cache([entry for entry in entries if entry], width)


def measured(model: Model, name: str, items: pd.DataFrame, options: DataOptions) -> Extracted:
    """A branch of radiomics. All the items of a source have the source's."""

    @torch.no_grad()
    def measure(original: Original) -> tuple[np.ndarray, None]:
        source = original.source if model.recipe.masked else replace(original.source, masks=(), boxes=None)
        labelled = read_labelled(source, original.rules)
        with reading(source.path):
            return model.regional[name](labelled).cpu().numpy(), None

    firsts, owners = by_source(items)
    if "key" not in items:
        return np.stack([row for row, _ in in_threads(measure, firsts["original"].tolist())])[owners].__getitem__
    entries = fill_by_source(firsts, feature_store(model, name, options), measure, f"Measuring {name}")
    return in_cache([entries[owner] for owner in owners], model.extracted_width(name))


def in_cache(entries: list[Entry], width: int) -> Extracted:
    shards, offsets = (
        np.array([entry.shard for entry in entries], object),
        np.array([entry.offset for entry in entries]),
    )
    return partial(cached_rows, shards, offsets, width)


def cached_rows(shards: np.ndarray, offsets: np.ndarray, width: int, rows: np.ndarray) -> np.ndarray:
    return read_rows(shards[rows], offsets[rows], (width,), np.float32)


def feature_store(model: Model, name: str, options: DataOptions) -> Store:
    recipe, part = model.recipe, model.extractors()[name]
    regions = None if name in model.backbones else [recipe.masked, model.is_measured(name) and recipe.label_maps]
    specs = [model.specs[name], regions]
    settings = [preprocessing(options), recipe.channels, specs, state_digest(part.state_dict()), code_stamp(part)]
    return Store(cache_folder(options.cache_dir), "features", settings)


def code_stamp(part: nn.Module) -> list[str]:
    """Digests of the source files of a user's own classes, so that editing one leaves no stale features."""
    modules = {type(module).__module__ for module in part.modules()}
    own = sorted(name for name in modules if name.partition(".")[0] not in ("medkin", "torch", "torchvision", "timm"))
    files = [getattr(sys.modules[name], "__file__", None) for name in own]
    return [hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else uuid.uuid4().hex for file in files]
