"""Running a model over items: cached features, batches, and outputs gathered from every process."""

import hashlib
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from medkin.console import listing, progress
from medkin.data.cache.pictures import Pictures
from medkin.data.cache.prepare import preparation, to_float
from medkin.data.cache.store import Store, read_rows
from medkin.data.columns import encode_columns
from medkin.data.options import DataOptions
from medkin.data.threads import in_threads
from medkin.distributed import gather, rank, world_size
from medkin.errors import UserError
from medkin.inference.outputs import Outputs
from medkin.networks.eval_mode import eval_mode
from medkin.networks.fusion import Features
from medkin.precision import full_float32
from medkin.user import cache_folder

if TYPE_CHECKING:
    from medkin.model.model import Model

Batch = dict[str, Any]


def state_digest(module: nn.Module) -> str:
    hashed = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        hashed.update(name.encode())
        hashed.update(tensor.cpu().contiguous().numpy().tobytes())
    return hashed.hexdigest()


@contextmanager
def float32_inference(model: "Model") -> Iterator[None]:
    """Evaluate in full float32, so that an item's numbers do not depend on the device or on how it was trained."""
    with eval_mode(model), full_float32(), torch.no_grad(), torch.autocast(model.device.type, enabled=False):
        yield


def batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


class Inputs:
    """What a model reads for some items. Making it fills the cache of descriptors and frozen backbones' outputs."""

    def __init__(self, model: "Model", items: pd.DataFrame, options: DataOptions) -> None:
        recipe = model.recipe
        if changed := [name for name, value in preparation(options).items() if value != getattr(recipe.options, name)]:
            raise UserError(
                f"The model was fitted with --data.{changed[0]} {getattr(recipe.options, changed[0])}, and its "
                "numbers mean nothing under another. Keep that, or fit a new model."
            )
        self.items, self.batch_size = items.reset_index(drop=True), options.batch_size
        self.pictures = Pictures(items, options.size, recipe.channels)
        self.needs_images = bool(model.trained_backbones)
        self.columns = encode_columns(items, recipe.columns) if recipe.columns else None
        if recipe.masked and (unmasked := items["has_region"].isna()).any():
            raise UserError(
                f"The model describes the region inside a mask, and there is none for "
                f"{listing(items['id'][unmasked], 3)}. Give each item one, by --data.mask_pattern or a table."
            )
        self.cached = {name: self.cache(model, name, part, options) for name, part in model.extractors().items()}

    def cache(
        self, model: "Model", name: str, part: nn.Module, options: DataOptions
    ) -> tuple[np.ndarray, np.ndarray, tuple[int]]:
        recipe, described = model.recipe, part is model.descriptors
        width = len(model.descriptors.names) if described else model.widths[name]

        @torch.no_grad()
        def extract(rows: np.ndarray) -> np.ndarray:
            masks = [self.pictures.masks(rows).to(model.device)] if described and recipe.masked else []
            return part(to_float(self.pictures.images(rows).to(model.device)), *masks).float().cpu().numpy()

        def compute(places: list[int]) -> Iterator[tuple[np.ndarray, None]]:
            # A descriptor is many small operations, which use the cores better side by side than one after another.
            each = in_threads if described and model.device.type == "cpu" else map
            with float32_inference(model):
                for values in each(extract, batches(np.array(places), self.batch_size)):
                    yield from ((row, None) for row in values)

        parts = recipe.parts
        specs = (
            [parts["descriptors"], parts["region"]]
            if described
            else [parts["backbones"][list(model.backbones).index(name)]]
        )
        settings = [preparation(options), recipe.channels, recipe.masked, specs, state_digest(part), code_stamp(part)]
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
        return fixed if self.columns is None else fixed | {"columns": self.columns[rows]}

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


def over_batches(model: "Model", inputs: Inputs, job: Callable[..., Features], title: str) -> Features:
    """`job(images, fixed)` for every item, on the CPU. Processes take whole batches in turn, so none is padded."""
    everything = batches(np.arange(len(inputs)), inputs.batch_size)
    with float32_inference(model):
        done = [
            {name: values.cpu() for name, values in job(*unpack(inputs[rows], model.device)).items()}
            for rows in progress(everything[rank() :: world_size()], title)
        ]
    shares = gather(done)
    ordered = [shares[i % len(shares)][i // len(shares)] for i in range(len(everything))]
    return {name: torch.cat([part[name] for part in ordered]) for name in ordered[0]}


def answer(model: "Model", items: pd.DataFrame, embeddings: Tensor) -> Outputs:
    """The heads' answers to the items' embeddings."""
    if (broken := ~embeddings.isfinite().all(1)).any():
        raise UserError(
            f"The model gives NaN or infinity for {listing(items['id'][broken.numpy()], 3)}. "
            "If training diverged, lower --model.lr."
        )

    def run(head: Callable[[Tensor], Tensor | None]) -> Tensor | None:
        with float32_inference(model):
            parts = [head(chunk.to(model.device)) for chunk in embeddings.split(4096)]
        return None if parts[0] is None else torch.cat([part.cpu() for part in parts if part is not None])

    both = model.head and model.classifier and model.finished
    return Outputs(items, embeddings, run(model.answers), run(model.network_answers) if both else None)


def infer(model: "Model", inputs: Inputs) -> Outputs:
    embeddings = over_batches(model, inputs, lambda *batch: {"embeddings": model(*batch).float()}, "Embedding")
    return answer(model, inputs.items, embeddings["embeddings"])
