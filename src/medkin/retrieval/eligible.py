"""What a query may retrieve: anything but its own patient's items and its own copies."""

from collections.abc import Iterable

import torch
from torch import Tensor

from medkin.retrieval.hits import TILE, spans, without_own_patient
from medkin.retrieval.inputs import Embedded, is_multilabel, labels_of


def eligible_counts(queries: Embedded, gallery: Embedded) -> Tensor:
    """Float64 (Q, 1 + L): in column g, how many items each query may retrieve that share at least g labels with it.

    So column 0 counts the eligible items and column 1 the relevant ones. With class codes, L is 1.
    """
    if is_multilabel(labels_of(queries, gallery)[0]):
        return _overlap_histogram(queries, gallery).flip(1).cumsum(1).flip(1).double()
    columns = [
        _of_other_patients(queries, gallery, *fields) - stray_copies(queries, gallery, *fields)
        for fields in ((), ("labels",))
    ]
    return torch.stack(columns, 1).double()


def stray_copies(queries: Embedded, gallery: Embedded, *fields: str) -> Tensor:
    """How many of each query's copies the gallery holds under other patients, with the query's codes in `fields`."""
    if queries.copies is None or gallery.copies is None:
        return queries.embeddings.new_zeros(len(queries.embeddings), dtype=torch.int64)
    rows = (torch.isin(gallery.copies, queries.copies) & (gallery.copies >= 0)).nonzero()[:, 0]
    return _of_other_patients(queries, _codes_only(gallery).take(rows), "copies", *fields)


def without_own_copies(scores: Tensor, queries: Embedded, gallery: Embedded) -> Tensor:
    if queries.copies is None or gallery.copies is None:
        return scores
    return scores.masked_fill_((queries.copies[:, None] == gallery.copies) & (gallery.copies >= 0), -torch.inf)


def _of_other_patients(queries: Embedded, gallery: Embedded, *fields: str) -> Tensor:
    own = 0 if queries.patients is None else _matches(queries, gallery, *fields, "patients")
    return _matches(queries, gallery, *fields) - own


def _matches(queries: Embedded, gallery: Embedded, *fields: str) -> Tensor:
    """How many gallery items have each query's codes in all of `fields`."""
    count = len(queries.embeddings)
    if not fields:
        return queries.embeddings.new_full((count,), len(gallery.embeddings), dtype=torch.int64)
    keys = _row_keys(torch.cat([getattr(queries, field), getattr(gallery, field)]) for field in fields)
    wanted, known = keys[:count], keys[count:].sort().values
    return torch.searchsorted(known, wanted, right=True) - torch.searchsorted(known, wanted)


def _row_keys(columns: Iterable[Tensor]) -> Tensor:
    """One integer a row, equal only where every column is."""
    keys, *others = columns
    for column in others:
        keys = keys.unique(return_inverse=True)[1] * len(keys) + column.unique(return_inverse=True)[1]
    return keys


def _overlap_histogram(queries: Embedded, gallery: Embedded) -> Tensor:
    """(Q, 1 + L): how many eligible items share exactly 0, 1, … L labels with each query.

    The whole gallery is counted by its distinct sets of labels, which are few. The query's own items are taken back.
    """
    query_labels, gallery_labels = labels_of(queries, gallery)
    label_sets, sizes = _distinct_rows(gallery_labels)
    histogram = sizes.new_zeros(len(query_labels), 1 + query_labels.shape[1])
    for span in spans(len(histogram), 512):
        batch, wanted = queries.take(span), query_labels[span].double()
        step = TILE // len(wanted)
        for part in spans(len(sizes), step):
            overlaps = (wanted @ label_sets[part].double().T).long()
            histogram[span].scatter_add_(1, overlaps, sizes[part].expand_as(overlaps))
        for rows in _related_rows(batch, gallery).split(step):
            related = _codes_only(gallery).take(rows)
            overlaps = wanted @ gallery_labels[rows].double().T
            own = without_own_copies(without_own_patient(overlaps.clone(), batch, related), batch, related).isinf()
            histogram[span].scatter_add_(1, overlaps.long(), -own.long())
    return histogram


def _distinct_rows(labels: Tensor) -> tuple[Tensor, Tensor]:
    """`labels.unique(dim=0, return_counts=True)`, many times faster for packing each row into integers."""
    packed = ((bits.long() << torch.arange(bits.shape[1], device=bits.device)).sum(1) for bits in labels.split(62, 1))
    _, inverse, sizes = _row_keys(packed).unique(return_inverse=True, return_counts=True)
    return labels[inverse.argsort()[sizes.cumsum(0) - 1]], sizes


def _related_rows(queries: Embedded, gallery: Embedded) -> Tensor:
    """The gallery's rows that have the patient, or are a copy, of any of the queries."""
    related = gallery.embeddings.new_zeros(len(gallery.embeddings), dtype=torch.bool)
    if queries.patients is not None and gallery.patients is not None:
        related |= torch.isin(gallery.patients, queries.patients)
    if queries.copies is not None and gallery.copies is not None:
        related |= torch.isin(gallery.copies, queries.copies) & (gallery.copies >= 0)
    return related.nonzero()[:, 0]


def _codes_only(items: Embedded) -> Embedded:
    """The items with embeddings of no width, so that taking rows copies little."""
    return items._replace(embeddings=items.embeddings[:, :0])
