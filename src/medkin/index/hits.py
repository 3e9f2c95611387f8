"""Ranking an index's rows for some queries, under filters and marks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.console import listing
from medkin.errors import UserError, nearest
from medkin.index.askers import Askers
from medkin.index.columns import WEIGHT
from medkin.index.hit_table import hit_table
from medkin.index.percentiles import NEIGHBOURS, is_far
from medkin.index.stored import StoredIndex
from medkin.inference.outputs import Outputs
from medkin.retrieval import Embedded, Ranking
from medkin.retrieval.by_patient import top_patients
from medkin.retrieval.feedback import refined_top_k
from medkin.retrieval.hits import Hits, no_hits

MOST_MARKS = 1000
# The model may find a whole kind of picture novel that was appended later. A far query is more so than its hits are.
NOVELTY_MARGIN = 1.3
BARRED = 1

Found = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Request:
    """`liked` and `unliked` are rows, and `allowed` is a mask of the rows that meet any conditions."""

    k: int
    ranking: Ranking
    liked: np.ndarray
    unliked: np.ndarray
    allowed: np.ndarray | None
    other_patients: bool
    by: str
    expand: int

    def __post_init__(self) -> None:
        if not isinstance(self.k, Integral) or self.k < 1:
            raise UserError(f"k is {self.k}: ask for at least one hit.")
        if self.by not in ("item", "patient"):
            raise UserError(f"--by cannot be {self.by}. {nearest(self.by, ('item', 'patient'))}")
        if self.expand < 0:
            raise UserError(f"--expand cannot be {self.expand}. Give a number of hits, or 0.")
        if len(self.marked) > MOST_MARKS:
            raise UserError(f"--like and --unlike name {len(self.marked):,} items. Give at most {MOST_MARKS:,}.")
        if len(np.intersect1d(self.liked, self.unliked)):
            raise UserError("--like and --unlike name the same item. Leave it out of one of them.")
        if len(self.marked) and (self.by == "patient" or self.expand):
            raise UserError("--like and --unlike do not go with --by patient or --expand. Give an id as --query.")

    @property
    def marked(self) -> np.ndarray:
        return np.concatenate([self.liked, self.unliked])

    @property
    def only_filters(self) -> bool:
        return self.by == "item" and not (len(self.marked) or self.other_patients or self.expand)


def find_hits(index: StoredIndex, queries: Outputs, request: Request, tell: Callable[[str], object]) -> pd.DataFrame:
    if not len(index):
        raise UserError(f"{index.folder} holds no item. Add some with `export --append true`.")
    ranking, askers, found = request.ranking, Askers.of(index, queries.items), None
    groups = queries.predictions.argmax(1) if ranking.group_first and queries.predictions is not None else None
    asked = Embedded(queries.embeddings, groups=groups).to(index.device)
    if not askers.are_indexed.all():
        (scores, rows), found = with_and_without_filters(index, asked, request)
        askers.recognise(index, queries.embeddings, rows[:, 0])
        novel = is_novel(index, askers.novelty, rows[:, :NEIGHBOURS]) & ~askers.are_indexed
        askers.far = novel | (is_far(scores[:, 0], index.reference(ranking)) & ~askers.are_indexed)
        askers.discount[novel] = askers.novelty[novel]
    if request.other_patients and (strangers := askers.strangers(index)):
        tell(
            f"Nobody is left out for {listing(strangers, 3)}, whose patient is unknown, or has no item under that name."
        )
    probes = asked
    if request.expand:
        probes = expanded(index, asked, among_allowed(index, asked, askers, replace(request, k=request.expand)))
    if request.by == "patient":
        return patients_table(index, queries, probes, askers, request)
    scores, rows = (side[:, : request.k] for side in found or on_host(among_allowed(index, probes, askers, request)))
    if len(request.marked) or request.expand:
        return hit_table(index, ranking, askers, rows, scores, *closest_wanted(index, asked, rows, request))
    own = ranking.own_scores(asked.embeddings).cpu().numpy()[:, None]
    return hit_table(index, ranking, askers, rows, scores, scores, own)


def with_and_without_filters(index: StoredIndex, asked: Embedded, request: Request) -> tuple[Found, Found | None]:
    """The nearest of all rows, which tell who a query is and whether it is far, and the hits if one pass gives them."""
    depth = max(NEIGHBOURS, request.k if request.only_filters else 0)
    if request.allowed is None or not request.only_filters:
        found = on_host(request.ranking.top_k(asked, index.gallery, depth))
        return found, found if request.only_filters else None
    count = len(asked.embeddings)
    places = torch.arange(2 * count, device=index.device)
    twice = asked.take(places % count)._replace(patients=BARRED + (places < count))
    scores, rows = on_host(request.ranking.top_k(twice, without(index, ~request.allowed), depth))
    return (scores[:count], rows[:count]), (scores[count:], rows[count:])


def without(index: StoredIndex, barred: np.ndarray) -> Embedded:
    """A ranking passes over the query's own patient as it reads the rows, so the barred ones become one patient's."""
    if not barred.any():
        return index.gallery
    return index.gallery._replace(patients=torch.from_numpy(barred.astype(np.int64)).to(index.device))


def on_host(hits: Hits) -> Found:
    return hits[0].cpu().numpy(), hits[1].cpu().numpy()


def is_novel(index: StoredIndex, novelty: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Whether a query is unlike what the model was fitted on, and more so than its `nearest` rows are."""
    if "novelty" not in index.table.names or not (novel := novelty > 1).any():
        return np.zeros(len(novelty), bool)
    theirs = index.table.gather(nearest[novel].ravel(), ["novelty"])["novelty"].to_numpy()
    novel[novel] = novelty[novel] > NOVELTY_MARGIN * np.median(theirs.reshape(novel.sum(), -1), axis=1)
    return novel


def barred_rows(index: StoredIndex, askers: Askers, places: np.ndarray, request: Request) -> np.ndarray:
    """For each row, whether it may not be a hit of these queries."""
    barred = np.zeros(len(index), bool) if request.allowed is None else ~request.allowed
    barred[request.marked] = True
    return barred | askers.own_rows(index, places) if request.other_patients else barred


def among_allowed(index: StoredIndex, asked: Embedded, askers: Askers, request: Request) -> Hits:
    """Each query's best rows."""
    ranking, k, device = request.ranking, min(request.k, len(index)), index.device
    liked, unliked = (index.embeddings[marks].to(device) for marks in (request.liked, request.unliked))
    scores, rows = no_hits(asked.embeddings, k)
    for places in askers.by_patient() if request.other_patients else [np.arange(len(scores))]:
        gallery = without(index, barred_rows(index, askers, places, request))
        members = torch.from_numpy(places).to(device)
        for some in members.split(1 if len(request.marked) else len(members)):
            queries = asked.take(some)._replace(patients=torch.full_like(some, BARRED))
            others = liked[(liked != queries.embeddings[0]).any(1)]
            if len(others) or len(unliked):
                scores[some], rows[some] = refined_top_k(ranking, queries, others, unliked, gallery, k)
            else:
                scores[some], rows[some] = ranking.top_k(queries, gallery, k)
    return scores, rows


def expanded(index: StoredIndex, asked: Embedded, hits: Hits) -> Embedded:
    found = (hits[1] >= 0)[..., None]
    total = asked.embeddings + (index.gallery.embeddings[hits[1]] * found).sum(1)
    return asked._replace(embeddings=total / (1 + found.sum(1)))


def closest_wanted(index: StoredIndex, asked: Embedded, rows: np.ndarray, request: Request) -> tuple[np.ndarray, ...]:
    """Each hit's plain score with the closest of its query and the liked items, and that one's with itself."""
    ranking, liked, scores, own = request.ranking, index.embeddings[request.liked], [], []
    for query, hits in zip(asked.embeddings.cpu(), rows, strict=True):
        wanted = torch.cat([query[None], liked])
        best, which = ranking.scores(wanted, index.embeddings[hits]).max(0)
        scores.append(best.numpy())
        own.append(ranking.own_scores(wanted)[which].numpy())
    return np.stack(scores), np.stack(own)


def patients_table(
    index: StoredIndex, queries: Outputs, asked: Embedded, askers: Askers, request: Request
) -> pd.DataFrame:
    """Each patient among the queries is one query."""
    ranking, device, gallery = request.ranking, index.device, index.by_patient()
    asking = torch.tensor(queries.items.reindex(columns=["weight"])["weight"].fillna(1).to_numpy(np.float32))
    weights = weights_of(index).to(device)
    members = askers.by_patient()
    k = min(request.k, len(index))
    scores, rows = np.full((len(members), k), -np.inf), np.full((len(members), k), -1)
    for n, places in enumerate(members):
        barred = torch.from_numpy(barred_rows(index, askers, places, request)).to(device)
        own = asked.embeddings[torch.from_numpy(places).to(device)]
        found = on_host(top_patients(ranking, own, gallery, k, (asking[places].to(device), weights), barred))
        scores[n, : len(found[0])], rows[n, : len(found[0])] = found
    itself = ranking.own_scores(asked.embeddings).cpu().numpy()
    firsts = askers.take(np.array([places[0] for places in members]))
    far, discount, best = (
        np.array([values[places].mean() for places in members]) for values in (askers.far, askers.discount, itself)
    )
    patients = replace(firsts, names=firsts.patients, far=far > 0.5, discount=discount)
    return hit_table(index, ranking, patients, rows, scores, scores, best[:, None])


def weights_of(index: StoredIndex) -> Tensor:
    """The first indexes hold none, and nor do those of pictures."""
    if WEIGHT not in index.table.names:
        return torch.ones(len(index))
    return torch.tensor(index.table.column(WEIGHT).fill_null(1).to_numpy(), dtype=torch.float32)
