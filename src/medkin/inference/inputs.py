"""What a model reads for some items: their pictures, and the features that never change."""

import hashlib
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from medkin.console import listing
from medkin.data.cache.pictures import Pictures
from medkin.data.cache.prepare import preprocessing, to_float
from medkin.data.cache.store import Store, read_rows
from medkin.data.columns import encode_columns
from medkin.data.options import DataOptions
from medkin.data.threads import in_threads
from medkin.errors import UserError
from medkin.model.digests import state_digest
from medkin.model.model import COLUMNS, DESCRIPTORS, Model, float32_inference
from medkin.model.recipe import Recipe
from medkin.networks.fusion import Features
from medkin.user import cache_folder

Batch = dict[str, Any]


def batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def table_inputs(items: pd.DataFrame, recipe: Recipe) -> Features:
    """The items' input columns. Items that lack one, or lack a mask that the model reads, are refused."""
    if recipe.masked and (unmasked := items["has_region"].isna()).any():
        raise UserError(
            f"The model describes the region inside a mask, and there is none for "
            f"{listing(items['id'][unmasked], 3)}. Give each item one, by --data.mask_pattern or a table."
        )
    return {COLUMNS: encode_columns(items, recipe.columns)} if recipe.columns else {}


class Inputs:
    """Making it fills the cache of descriptors and frozen backbones' outputs. Queries' are only held in memory."""

    def __init__(self, model: Model, items: pd.DataFrame, options: DataOptions) -> None:
        recipe = model.recipe
        if changed := [name for name, value in preprocessing(options).items() if value != recipe.data[name]]:
            raise UserError(
                f"The model was fitted with --data.{changed[0]} {recipe.data[changed[0]]}, and its "
                "numbers mean nothing under another. Keep that, or fit a new model."
            )
        self.items, self.batch_size = items.reset_index(drop=True), options.batch_size
        self.pictures = Pictures(items, options.side, recipe.channels)
        self.needs_images = bool(model.trained_backbones)
        self.held, self.cached = table_inputs(items, recipe), {}
        for name in model.extractors():
            if "key" in items:
                self.cached[name] = self.cache(model, name, options)
            else:
                parts = list(self.extract(model, name, np.arange(len(items))))
                self.held[name] = torch.from_numpy(np.concatenate(parts))

    def extract(self, model: Model, name: str, rows: np.ndarray) -> Iterator[np.ndarray]:
        @torch.no_grad()
        def one_batch(some: np.ndarray) -> np.ndarray:
            masks = self.pictures.masks(some).to(model.device) if model.recipe.masked else None
            return model.extract(name, to_float(self.pictures.images(some).to(model.device)), masks).cpu().numpy()

        # A descriptor is many small operations, which use the cores better side by side than one after another.
        each = in_threads if name == DESCRIPTORS and model.device.type == "cpu" else map
        with float32_inference(model):
            yield from each(one_batch, batches(rows, self.batch_size))

    def cache(self, model: Model, name: str, options: DataOptions) -> tuple[np.ndarray, np.ndarray, tuple[int]]:
        recipe, part = model.recipe, model.extractors()[name]
        if name == DESCRIPTORS:
            width, specs = len(model.descriptors.names), [recipe.parts["descriptors"], recipe.parts["region"]]
        else:
            width, specs = model.widths[name], [recipe.parts["backbones"][list(model.backbones).index(name)]]

        def compute(places: list[int]) -> Iterator[tuple[np.ndarray, None]]:
            return ((row, None) for values in self.extract(model, name, np.array(places)) for row in values)

        state = state_digest(part.state_dict()), code_stamp(part)
        settings = [preprocessing(options), recipe.channels, recipe.masked, specs, *state]
        store = Store(cache_folder(options.cache_dir), "features", settings)
        entries = store.fill(list(self.items["key"]), compute, 512, f"Computing {name}", lambda _: 4 * width)
        found = [entry for entry in entries if entry]
        return np.array([entry.shard for entry in found], object), np.array([entry.offset for entry in found]), (width,)

    def __len__(self) -> int:
        return len(self.items)

    def fixed(self, rows: np.ndarray) -> Features:
        fixed = {
            name: torch.from_numpy(read_rows(shards[rows], offsets[rows], shape, np.float32))
            for name, (shards, offsets, shape) in self.cached.items()
        }
        return fixed | {name: values[rows] for name, values in self.held.items()}

    def __getitem__(self, rows: np.ndarray) -> Batch:
        images = self.pictures.images(rows) if self.needs_images else None
        return {"rows": torch.from_numpy(rows), "images": images, "fixed": self.fixed(rows)}


def code_stamp(part: nn.Module) -> list[str]:
    """Digests of the source files of a user's own classes, so that editing one leaves no stale features."""
    modules = {type(module).__module__ for module in part.modules()}
    own = sorted(name for name in modules if name.partition(".")[0] not in ("medkin", "torch", "torchvision", "timm"))
    files = [getattr(sys.modules[name], "__file__", None) for name in own]
    return [hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else uuid.uuid4().hex for file in files]


def unpack(batch: Batch, device: torch.device) -> tuple[Tensor | None, Features]:
    """A batch as a model's arguments."""
    images = None if batch["images"] is None else to_float(batch["images"].to(device))
    return images, {name: values.to(device) for name, values in batch["fixed"].items()}
