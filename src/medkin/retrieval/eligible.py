"""What a query may retrieve: anything but its own patient's items and its own copies."""

import torch
from torch import Tensor

from medkin.retrieval.inputs import Embedded


def matches(asked: list[Tensor], held: list[Tensor]) -> Tensor:
    """For each row of the columns `asked`, how many rows of the columns `held` equal it."""
    keys, *others = (torch.cat(sides) for sides in zip(asked, held, strict=True))
    for column in others:
        keys = keys.unique(return_inverse=True)[1] * len(keys) + column.unique(return_inverse=True)[1]
    wanted, known = keys[: len(asked[0])], keys[len(asked[0]) :].sort().values
    return torch.searchsorted(known, wanted, right=True) - torch.searchsorted(known, wanted)


def stray_copies(queries: Embedded, gallery: Embedded, alike: tuple[str, ...] = ()) -> Tensor:
    """How many of each query's copies the gallery holds under other patients, with the query's codes in `alike`."""
    if queries.copies is None or gallery.copies is None:
        return queries.embeddings.new_zeros(len(queries.embeddings), dtype=torch.int64)
    rows = (torch.isin(gallery.copies, queries.copies) & (gallery.copies >= 0)).nonzero()[:, 0]
    copies = gallery._replace(embeddings=gallery.embeddings[:, :0]).take(rows)
    return _of_other_patients(queries, copies, ("copies", *alike))


def counts(queries: Embedded, gallery: Embedded) -> tuple[Tensor, Tensor]:
    """Float64 (Q,): how many gallery items each query may retrieve, and how many of those have its label."""
    eligible, relevant = (
        (_of_other_patients(queries, gallery, alike) - stray_copies(queries, gallery, alike)).double()
        for alike in ((), ("labels",))
    )
    return eligible, relevant


def without_own_copies(scores: Tensor, queries: Embedded, gallery: Embedded) -> Tensor:
    if queries.copies is None or gallery.copies is None:
        return scores
    return scores.masked_fill_((queries.copies[:, None] == gallery.copies) & (gallery.copies >= 0), -torch.inf)


def _of_other_patients(queries: Embedded, gallery: Embedded, alike: tuple[str, ...]) -> Tensor:
    def sharing(*fields: str) -> Tensor:
        if not fields:
            return queries.embeddings.new_full((len(queries.embeddings),), len(gallery.embeddings), dtype=torch.int64)
        return matches(*([getattr(side, field) for field in fields] for side in (queries, gallery)))

    return sharing(*alike) - (0 if queries.patients is None else sharing(*alike, "patients"))
