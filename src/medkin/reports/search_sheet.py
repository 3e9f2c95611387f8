"""The sheet of a search: some queries and their hits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from medkin.data.catalogue import Catalogue
from medkin.data.items import BOX
from medkin.data.membership import among
from medkin.data.queries import with_pixels
from medkin.data.record import options_of
from medkin.errors import UserError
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


def search_sheet(
    index: Index, read: Catalogue, queries: Outputs, hits: pd.DataFrame, by: str, gradcam: bool
) -> Image.Image:
    """With `by="patient"`, a query shows as its item that is closest to its first hit."""
    shown, model = [group[:MOST_HITS] for group in spread(hits)], index.checkpoint.model
    names = index.patients_of(queries.items) if by == "patient" else queries.items["id"]

    def closest(group: pd.DataFrame) -> int:
        own, hit = np.flatnonzero(names == group["query"].iloc[0]), index.embeddings[group["row"].iloc[0]]
        return own[int(index.ranking().scores(queries.embeddings[own], hit[None]).argmax())]

    rows = np.array(list(map(closest, shown)))
    asked, options = with_pixels(read, queries.items.iloc[rows]), read.options
    found = index.items.iloc[pd.concat(shown)["row"]]
    if gradcam:
        require_backbone(model)
        best = index.embeddings[[group["row"].iloc[0] for group in shown]]
        query_pictures = overlays(model, Inputs(model, asked, options), np.arange(len(rows)), likeness(model, best))
        pictures = iter(explained(index, found, queries.embeddings[rows.repeat([len(group) for group in shown])]))
    else:
        query_pictures, pictures = pictures_of(asked, options.side), iter(indexed_pictures(found, vars(options)))
    if model.recipe.masked:
        query_pictures = list(map(outlined, query_pictures, masks_of(asked, options.side), strict=True))
        pairs = zip(pictures, indexed_masks(index, found), strict=True)
        pictures = (None if picture is None else outlined(picture, mask) for picture, mask in pairs)

    # A query's folder gives its label only if the index has that class. Its copy in the index is surer still.
    copies = index.items[among(index.items["pixels"], asked["pixels"])].groupby("pixels")["label"].first()
    labels = asked["pixels"].map(copies).astype(object).combine_first(asked["label"])
    labels = labels.where(labels.isin(index.items["label"].dropna().unique()))
    drawn = []
    for group, picture, label in zip(shown, query_pictures, labels, strict=True):
        row = pd.concat([pd.DataFrame({"id": group["query"][:1], "label": [label]}), group[["id", "label"]]])
        drawn.append(hit_row(row, index.task, [picture, *(next(pictures) for _ in range(len(group)))]))
    return draw_sheet(drawn)
