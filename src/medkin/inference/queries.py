"""Embedding files as they are read, so that no pixels pile up in memory or go to the disk."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from medkin.console import listing, say
from medkin.data.cache.pictures import with_channels
from medkin.data.cache.prepare import to_float
from medkin.data.catalogue import Catalogue
from medkin.data.items import require_channels
from medkin.data.queries import Paths, read_queries, with_pixels
from medkin.data.record import options_of
from medkin.data.tables.masks import refuse_segmentation_masks
from medkin.errors import UserError
from medkin.inference.infer import fuse, infer, outputs_of
from medkin.inference.inputs import Inputs, table_inputs
from medkin.inference.outputs import Outputs
from medkin.io.source import Source
from medkin.model.model import Model, float32_inference
from medkin.networks.fusion import Features

JOINED, NOVELTY = "joined", "novelty of the items"
MOST_BYTES, ITEMS_AT_ONCE = 2**28, 512


class BranchStream:
    """Takes sources' prepared planes, and runs the model's branches whenever it has a batch.

    A model that reads no columns is run to its fusion's output, which is far shorter than its branches' features.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.batch_size, self.count = model, options_of(model.recipe).batch_size, 0
        self.waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self.done: list[Features] = []

    def add(self, source: Source, planes: np.ndarray) -> Sequence[int]:
        """Returns the rows that the source's items will have in `features`."""
        own, wanted = planes.shape[1] - source.is_masked, self.model.recipe.channels
        require_channels(source.channels, wanted, source.path)
        # A source with no mask is refused later, if the model needs one and the source proves to be an item.
        self.waiting += zip(with_channels(planes[:, :own], len(wanted)), planes[:, -1:] > 0, strict=True)
        while len(self.waiting) >= self.batch_size:
            self.run_batch()
        self.count += len(planes)
        return range(self.count - len(planes), self.count)

    def run_batch(self) -> None:
        model, batch, self.waiting = self.model, self.waiting[: self.batch_size], self.waiting[self.batch_size :]
        pixels, masks = (torch.from_numpy(np.stack(part)).to(model.device) for part in zip(*batch, strict=True))
        with float32_inference(model):
            images, region = to_float(pixels), masks if model.recipe.masked else None
            fixed = {name: model.extract(name, images, region) for name in model.extractors()}
            done = model.branches(images, fixed) if model.recipe.columns else {JOINED: model.join(images, fixed)}
            done[NOVELTY] = model.novelty_of(fixed)
            self.done.append({name: values.float().cpu() for name, values in done.items()})

    def features(self, rows: list[int]) -> Features:
        if self.waiting:
            self.run_batch()
        return {name: torch.cat([part[name] for part in self.done])[rows] for name in self.done[0]}


class FirstPlanes:
    """Keeps the prepared planes of the sources that fit in `MOST_BYTES`. Any others are read again when wanted."""

    def __init__(self) -> None:
        self.room = MOST_BYTES

    def add(self, _: Source, planes: np.ndarray) -> Sequence[np.ndarray | None]:
        self.room -= planes.nbytes
        return list(planes) if self.room >= 0 else [None] * len(planes)


def infer_in_portions(model: Model, queries: Catalogue) -> Outputs:
    """For a model that must know an item's unit, or its original, before it can embed it."""
    items, parts = queries.items, []
    owners = pd.factorize(items[model.recipe.unit if model.recipe.pools else "case"])[0]
    for _, some in items.groupby((np.bincount(owners).cumsum() // ITEMS_AT_ONCE)[owners]):
        ready = with_pixels(queries, some) if some["kept"].isna().any() else some
        parts.append(infer(model, Inputs(model, ready, queries.options)))
    return Outputs.together(parts)


def infer_queries(
    model: Model, paths: Paths, table: str | None = None, box: Sequence[float] | None = None
) -> tuple[Catalogue, Outputs]:
    """The items of some files, cases or folders, and the model's outputs for them, a row a unit."""
    recipe, stream = model.recipe, BranchStream(model)
    if box is not None and not recipe.masked:
        raise UserError("This model was fitted without regions, so it cannot use a box. Fit one with lesion.yaml.")
    streams = model.reads_items_alone
    queries = read_queries(
        paths, options_of(recipe), table, model.device, (stream if streams else FirstPlanes()).add, box
    )
    refuse_segmentation_masks(queries.sources, model.task, queries.options)
    if recipe.columns and len(rowless := queries.items["id"][~queries.items["has_row"]]):
        say(f"With no row in the table, so that their columns count as missing: {listing(rowless, 3)}.")
    if recipe.masked and len(empty := (filled := queries.items.groupby("case")["left"].count()).index[filled == 0]):
        say(f"With an empty region, so that the answer may mean little: {listing(empty, 3)}.")
    if not streams:
        return queries, infer_in_portions(model, queries)
    features = table_inputs(queries.items, recipe) | stream.features(queries.items["kept"].tolist())
    novelty = features.pop(NOVELTY)
    joined = fuse(model, features) if recipe.columns else features[JOINED]
    return queries, outputs_of(model, queries.items, joined, novelty)
