"""Relevance feedback: ranking again once some hits are marked right or wrong.

Kernel ridge regression learns 1 at the query and the liked items, and 0 at the unliked. Its kernel falls with the
ranking's own distance, so it serves every measure. With -1 for the unliked, the hits would flee the query too.
"""

from dataclasses import replace

import torch
from torch import Tensor

from medkin.errors import UserError
from medkin.retrieval.arrays import as_tensor
from medkin.retrieval.hits import Hits, best_first, no_hits
from medkin.retrieval.inputs import Embedded, checked, require_count, require_finite
from medkin.retrieval.ranking import Ranking

# How many of the nearest items to the query, and to the liked ones, are ranked again.
POOL = 500
# The kernel falls to 1/e at this share of the mean distance from the query to its pool.
REACH = 0.5
PENALTY = 0.1
# Under `group_first`, what is left of the kernel between items of different groups.
ACROSS_GROUPS = 0.5


def refined_top_k(ranking: Ranking, query: Embedded, liked: Tensor, unliked: Tensor, gallery: Embedded, k: int) -> Hits:
    """As `ranking.top_k` for one query, given the embeddings of `liked` (L, D) and `unliked` (U, D) items.

    With any marks, a score is about 1 beside the query or a liked item, and about 0 beside an unliked one or far from
    all. Rows beyond the pool follow in the ranking's own order, so the first hits do not depend on `k`.
    """
    require_count(k)
    query, gallery = checked(query, gallery)
    if len(query.embeddings) != 1:
        raise UserError(f"Marks refine one query, and there are {len(query.embeddings)}. Search with one at a time.")
    liked, unliked = _marks(liked, "liked items", query), _marks(unliked, "unliked items", query)
    if not len(liked) + len(unliked):
        return ranking.top_k(query, gallery, k)

    k = min(k, len(gallery.embeddings))
    scores, rows = no_hits(query.embeddings, k)
    order, pool = _candidates(ranking, query, liked, gallery, max(k, POOL))
    if not len(pool):
        return scores, rows
    anchors = torch.cat([query.embeddings, liked, unliked])
    wanted = (torch.arange(len(anchors), device=anchors.device) <= len(liked)).double()
    among, across = _kernels(ranking, anchors, query, gallery.take(pool), torch.isin(pool, order[:POOL]))
    # Not every measure gives a kernel without negative eigenvalues.
    strengths, vectors = torch.linalg.eigh((among + among.T) / 2)
    weights = vectors @ (wanted @ vectors / (strengths.clamp_min(0) + PENALTY))
    relevance = (weights[:, None] * across).sum(0)  # A matrix product rounds by position, so equal rows would not tie.

    best, later = best_first(relevance[None])[0], order[~torch.isin(order, pool)]
    below = relevance.min() - torch.arange(1, len(later) + 1, device=later.device) / len(gallery.embeddings)
    found = min(k, len(pool) + len(later))
    scores[0, :found], rows[0, :found] = torch.cat([relevance[best], below])[:k], torch.cat([pool[best], later])[:k]
    return scores, rows


def _marks(marks: Tensor, side: str, query: Embedded) -> Tensor:
    marks, width = as_tensor(marks, side).detach(), query.embeddings.shape[1]
    if not marks.numel():
        return query.embeddings[:0]
    if marks.shape[1:] != (width,):
        raise UserError(f"The {side} have shape {tuple(marks.shape)}: give a row of {width} values for each.")
    require_finite(marks, side)
    return marks.to(query.embeddings.device)


def _candidates(
    ranking: Ranking, query: Embedded, liked: Tensor, gallery: Embedded, depth: int
) -> tuple[Tensor, Tensor]:
    """The query's own first `depth` rows, and the pool's, which ascend.

    The liked items search by their mean and by the one least like the query, so the cost does not grow with them.
    """
    probes = query.embeddings
    if len(liked):
        farthest = liked[ranking.scores(probes, liked).argmin(1)]
        probes = torch.cat([probes, farthest, *([liked.float().mean(0, keepdim=True)] if len(liked) > 1 else [])])
    asking = query.take(probes.new_zeros(len(probes), dtype=torch.int64))._replace(embeddings=probes)
    rows = replace(ranking, group_first=False).top_k(asking, gallery, depth)[1]
    if ranking.group_first:
        rows = torch.cat([ranking.top_k(query, gallery, depth)[1], rows])
    pool = rows[:, :POOL].unique()
    return rows[0, rows[0] >= 0], pool[pool >= 0]


def _kernels(ranking: Ranking, anchors: Tensor, query: Embedded, pool: Embedded, own: Tensor) -> tuple[Tensor, Tensor]:
    """Between the anchors, of which the query is the first, and from them to the pool. `own` is the query's part."""
    count = len(anchors)
    scores = ranking.scores(anchors, torch.cat([anchors, pool.embeddings]))
    distances = (scores.diagonal()[:, None] - scores).clamp_min(0)
    reach = REACH * distances[0, count:][own].mean()
    kernel = (-distances / torch.where(reach > 0, reach, 1)).exp()
    if ranking.group_first and query.groups is not None and pool.groups is not None:
        # A mark counts as of its nearest item's group.
        groups = torch.cat([query.groups, pool.groups[scores[1:, count:].argmax(1)], pool.groups])
        kernel = torch.where(groups[:count, None] == groups, kernel, ACROSS_GROUPS * kernel)
    return kernel[:, :count], kernel[:, count:]
