"""Embedding files as they are read, so that no pixels pile up in memory or go to the disk."""

from collections.abc import Sequence

import numpy as np
import torch

from medkin.console import listing, say
from medkin.data.cache.pictures import with_channels
from medkin.data.cache.prepare import to_float
from medkin.data.catalogue import Catalogue
from medkin.data.items import require_channels
from medkin.data.queries import Paths, read_queries
from medkin.data.record import options_of
from medkin.data.tables.masks import refuse_segmentation_masks
from medkin.inference.infer import fuse, outputs_of
from medkin.inference.inputs import table_inputs
from medkin.inference.outputs import Outputs
from medkin.io.source import Source
from medkin.model.model import Model, float32_inference
from medkin.networks.fusion import Features

JOINED = "joined"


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
        own, wanted = planes.shape[1] - bool(source.masks), self.model.recipe.channels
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
            self.done.append({name: values.float().cpu() for name, values in done.items()})

    def features(self, rows: list[int]) -> Features:
        if self.waiting:
            self.run_batch()
        return {name: torch.cat([part[name] for part in self.done])[rows] for name in self.done[0]}


def infer_queries(model: Model, paths: Paths, table: str | None = None) -> tuple[Catalogue, Outputs]:
    """The items of some files, cases or folders, and the model's outputs for them."""
    stream = BranchStream(model)
    queries = read_queries(paths, options_of(model.recipe), table, model.device, stream.add)
    refuse_segmentation_masks(queries.sources, model.task, queries.options)
    if model.recipe.columns and len(rowless := queries.items["id"][~queries.items["has_row"]]):
        say(f"With no row in the table, so that their columns count as missing: {listing(rowless, 3)}.")
    features = table_inputs(queries.items, model.recipe) | stream.features(queries.items["kept"].tolist())
    joined = fuse(model, features) if model.recipe.columns else features[JOINED]
    return queries, outputs_of(model, queries.items, joined)
