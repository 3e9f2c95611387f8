"""The sheet of a search: some queries and their hits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from medkin.data.catalogue import Catalogue
from medkin.data.items import BOX
from medkin.data.queries import with_pixels
from medkin.data.record import options_of
from medkin.errors import UserError
from medkin.index.askers import Askers
from medkin.index.index import Index
from medkin.inference.inputs import Inputs
from medkin.inference.outputs import Outputs
from medkin.io.boxes import draw_box
from medkin.io.source import Box
from medkin.reports.gallery import indexed_pictures, read_again
from medkin.reports.gradcam import likeness, overlays, require_backbone
from medkin.reports.sheets import MOST_HITS, MOST_ROWS, SIDE, draw_sheet, hit_row, masks_of, outlined, pictures_of


def spread(hits: pd.DataFrame, most: int = MOST_ROWS) -> list[pd.DataFrame]:
    """The hits of a few queries, evenly spread over all of them."""
    bounds = [*np.flatnonzero(hits["rank"] == 1), len(hits)]
    chosen = np.unique(np.linspace(0, len(bounds) - 2, most).round().astype(int))
    return [hits[bounds[i] : bounds[i + 1]] for i in chosen]


def explained(index: Index, hits: pd.DataFrame, towards: Tensor) -> list[Tensor | None]:
    """Each hit's picture, tinted where it resembles its row of `towards`."""
    model = index.checkpoint.model
    require_backbone(model)
    if model.recipe.columns:
        raise UserError("Grad-CAM cannot redraw the hits of a model that reads table columns. Leave out --gradcam.")
    pictures: dict[int, Tensor] = {}
    for read in read_again(hits, options_of(model.recipe)):
        places = np.flatnonzero(hits["pixels"].isin(read.items["pixels"]))
        if len(places):
            by_pixels = read.items.drop_duplicates("pixels").set_index("pixels", drop=False)
            inputs = Inputs(model, by_pixels.loc[hits["pixels"].iloc[places]], read.options)
            drawn = overlays(model, inputs, np.arange(len(places)), likeness(model, towards[places]))
            pictures |= zip(places.tolist(), drawn, strict=True)
    return [pictures.get(place) for place in range(len(hits))]


def indexed_masks(index: Index, hits: pd.DataFrame) -> list[Tensor | None]:
    """The hits' masks, where the model's `mask_pattern` finds them again, and else the boxes that bound them."""
    options = replace(
        options_of(index.checkpoint.model.recipe), size=SIDE, denoise=0, bias_correction=False, columns=[], unit="item"
    )
    masks: dict[str, Tensor | None] = {}
    for read in read_again(hits, options) if options.mask_pattern else ():
        masks |= zip(read.items["pixels"], masks_of(read.items, SIDE), strict=True)
    boxes = hits.reindex(columns=BOX).to_numpy(float)
    return [masks.get(pixels, as_mask(box)) for pixels, box in zip(hits["pixels"], boxes, strict=True)]


def as_mask(box: np.ndarray) -> Tensor | None:
    if np.isnan(box).any():
        return None
    left, top, right, bottom = box * SIDE
    return torch.from_numpy(draw_box(Box(left, top, right - left, bottom - top), SIDE, SIDE))[None]


def stored_pictures(index: Index, rows: pd.DataFrame, towards: Tensor | None) -> Sequence[Tensor | None]:
    """Some indexed items with any regions outlined and, with `towards`, tinted where they resemble its rows."""
    if towards is None and not index.has_model:
        return indexed_pictures(rows, index.header)
    model = index.checkpoint.model
    pictures = indexed_pictures(rows, model.recipe.data) if towards is None else explained(index, rows, towards)
    if not model.recipe.masked:
        return pictures
    pairs = zip(pictures, indexed_masks(index, rows), strict=True)
    return [None if picture is None else outlined(picture, mask) for picture, mask in pairs]


def read_pictures(index: Index, read: Catalogue, items: pd.DataFrame, towards: Tensor | None) -> Sequence[Tensor]:
    """The same of some queries' items, whose pixels are kept."""
    model, side = index.checkpoint.model, read.options.side
    if towards is None:
        pictures = pictures_of(items, side)
    else:
        pictures = overlays(model, Inputs(model, items, read.options), np.arange(len(items)), likeness(model, towards))
    return list(map(outlined, pictures, masks_of(items, side), strict=True)) if model.recipe.masked else pictures


def search_sheet(
    index: Index, read: Catalogue | None, queries: Outputs, hits: pd.DataFrame, by: str, gradcam: bool
) -> Image.Image:
    """With `by="patient"`, a query shows as its item that is closest to its first hit.

    `read` has the queries' files, unless they are indexed items.
    """
    shown = [group[:MOST_HITS] for group in spread(hits)]
    names = Askers.of(index, queries.items).patients if by == "patient" else queries.items["id"]

    def closest(group: pd.DataFrame) -> int:
        own, hit = np.flatnonzero(names == group["query"].iloc[0]), index.embeddings[group["row"].iloc[0]]
        return own[int(index.ranking().scores(queries.embeddings[own], hit[None]).argmax())]

    rows = np.array(list(map(closest, shown)))
    asked, best = queries.items.iloc[rows], index.embeddings[[group["row"].iloc[0] for group in shown]]
    towards = queries.embeddings[rows.repeat([len(group) for group in shown])]
    pictures = iter(stored_pictures(index, index.table.take(pd.concat(shown)["row"]), towards if gradcam else None))
    if read is None:
        query_pictures = stored_pictures(index, asked, best if gradcam else None)
    else:
        query_pictures = read_pictures(index, read, with_pixels(read, asked), best if gradcam else None)

    # A query's folder gives its label only if the index has that class. Its copy in the index is surer still.
    copies = index.table.take(index.table.find("pixels", asked["pixels"])).groupby("pixels")["label"].first()
    labels = asked["pixels"].map(copies).astype(object).combine_first(asked["label"])
    labels = labels.where(labels.isin(index.table.codes("label")[1].to_pylist()))
    drawn = []
    for group, picture, label in zip(shown, query_pictures, labels, strict=True):
        row = pd.concat([pd.DataFrame({"id": group["query"][:1], "label": [label]}), group[["id", "label"]]])
        drawn.append(hit_row(row, index.task, [picture, *(next(pictures) for _ in range(len(group)))]))
    return draw_sheet(drawn)
