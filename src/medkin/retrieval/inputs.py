"""What a search takes, and what it refuses."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from medkin.errors import UserError
from medkin.retrieval.arrays import as_tensor

LARGEST = 1e150  # A norm much beyond this makes squares overflow float64.


class Embedded(NamedTuple):
    """Items as retrieval sees them: `embeddings` (N, D), and int64 (N,) codes.

    `labels` may instead be bool (N, L), for several labels an item. `groups` are predicted classes. Copies of one
    picture share a code in `copies`. A negative label or copy means none.
    """

    embeddings: Tensor
    labels: Tensor | None = None
    patients: Tensor | None = None
    groups: Tensor | None = None
    copies: Tensor | None = None

    def take(self, rows: Tensor | slice) -> Embedded:
        return Embedded(self.embeddings[rows], *(None if codes is None else codes[rows] for codes in self[1:]))

    def to(self, device: torch.device | str) -> Embedded:
        embeddings, *others = _tensors(self, "items")
        return Embedded(embeddings.to(device), *(None if codes is None else codes.to(device) for codes in others))


def checked(queries: Embedded, gallery: Embedded) -> tuple[Embedded, Embedded]:
    """Both sides as tensors, detached and on the gallery's device, with `patients` on both or on neither."""
    queries, gallery = _tensors(queries, "queries"), _tensors(gallery, "gallery")
    shapes = tuple(queries.embeddings.shape), tuple(gallery.embeddings.shape)
    if len(shapes[0]) != 2 or len(shapes[1]) != 2 or shapes[0][1] != shapes[1][1] or shapes[0][1] == 0:
        raise UserError(
            f"The queries have shape {shapes[0]} and the gallery {shapes[1]}: "
            "give both one row an item, with the same number of values, at least one."
        )
    if queries.patients is None or gallery.patients is None:
        queries, gallery = queries._replace(patients=None), gallery._replace(patients=None)
    # Other accelerators, such as Apple's, may have no float64.
    device = gallery.embeddings.device if gallery.embeddings.is_cuda else torch.device("cpu")
    return _placed(queries, "queries", device), _placed(gallery, "gallery", device)


def _tensors(items: Embedded, side: str) -> Embedded:
    if not isinstance(items, Embedded):
        raise UserError(f"The {side} cannot be a {type(items).__name__}: give Embedded(embeddings, labels, patients).")
    named = zip(items._fields[1:], items[1:], strict=True)
    codes = (None if values is None else as_tensor(values, f"{name} of the {side}") for name, values in named)
    return Embedded(as_tensor(items.embeddings, side), *codes)


def _placed(items: Embedded, side: str, device: torch.device) -> Embedded:
    count, placed = len(items.embeddings), {}
    for name, codes in zip(items._fields[1:], items[1:], strict=True):
        if codes is None:
            continue
        multilabel = name == "labels" and is_multilabel(codes)
        if codes.shape[:1] != (count,) or not (codes.ndim == 1 or multilabel):
            raise UserError(f"The {name} of the {side} have shape {tuple(codes.shape)}: give one for each of {count}.")
        placed[name] = codes.to(device, torch.bool if multilabel else torch.int64)
    return Embedded(items.embeddings.detach().to(device), **placed)


def is_multilabel(labels: Tensor) -> bool:
    """Whether `labels` are bool (N, L). Any other table is refused, as a -1 for unknown would count as true."""
    if labels.ndim == 2 and (labels.dtype != torch.bool or labels.shape[1] == 0):
        raise UserError(
            f"The labels have shape {tuple(labels.shape)} and dtype {labels.dtype}: "
            "give one integer code an item, or a bool column for each label."
        )
    return labels.ndim == 2


def labels_of(queries: Embedded, gallery: Embedded) -> tuple[Tensor, Tensor]:
    if queries.labels is None or gallery.labels is None:
        raise UserError("Retrieval cannot be scored without labels: give them for the queries and the gallery.")
    if queries.labels.shape[1:] != gallery.labels.shape[1:]:
        raise UserError(
            f"The queries' labels have shape {tuple(queries.labels.shape)} and the gallery's "
            f"{tuple(gallery.labels.shape)}: give both one code an item, or the same columns."
        )
    return queries.labels, gallery.labels


def require_finite(vectors: Tensor, side: str) -> None:
    step = max(1, 2**20 // vectors.shape[1])
    for start in range(0, len(vectors), step):
        part = vectors[start : start + step]
        if part.is_cpu and part.dtype == torch.float32:
            # torch's sum would wake its threads, which then spin on the cores that the search is about to use.
            if np.isfinite(part.numpy(force=True)).all():
                continue
        elif part.is_floating_point() and part.itemsize < 8 and part.sum().isfinite():
            continue
        finite = part.double().norm(dim=1) < LARGEST
        if not finite.all():
            raise unrankable(start + int(finite.byte().argmin()), side)


def unrankable(row: int, side: str) -> UserError:
    return UserError(
        f"Row {row} of the {side} holds NaN, infinity or values beyond {LARGEST:g}, which cannot be ranked: "
        "check the image and the model that gave it."
    )


def require_count(k: int) -> None:
    if k < 1:
        raise UserError(f"k is {k}: ask for at least one hit.")
