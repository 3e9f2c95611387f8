"""Queries and their hits. The browser holds an upload's embeddings, and sends one back with each search."""

import base64
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel, Field, FiniteFloat

from medkin.data.cache.scales import own_scale
from medkin.data.paths import text_path
from medkin.data.record import options_of
from medkin.errors import UserError
from medkin.index.table import GROUP_ROWS, KEPT_GROUPS
from medkin.inference.outputs import Outputs
from medkin.retrieval.search import expect_many_searches
from medkin.web.archive import Archive, plain
from medkin.web.regions import Shares, own_box
from medkin.web.study import Study
from medkin.web.uploads import Files, brings_mask, received

MOST_HITS, MOST_MARKS, MOST_CONDITIONS = 500, 500, 50
# A search for one hit of each patient goes deeper until it has enough, or has passed this many.
DEEPEST = 2000
# Plain torch searches so many in a few milliseconds.
FEW_VALUES = 500_000
KEPT = ["id", "patient", "known_patient", "pixels", "novelty", "slice"]
# A model switches its own modes and hooks as it runs, so all embedding takes turns on one thread.
MODEL_THREAD = ThreadPoolExecutor(1, "medkin-model")

Where = Annotated[list[str], Field(max_length=MOST_CONDITIONS)]


class Query(BaseModel):
    """One row of a model's outputs. `embedding` is float32 in base 64, and `model` the fingerprint of what made it."""

    model: str
    id: str
    embedding: str
    predictions: list[FiniteFloat] | None = None
    patient: str | None = None
    known_patient: bool | None = None
    pixels: str | None = None
    novelty: FiniteFloat | None = None


class Search(BaseModel):
    """From the item `id`, or from a `query`. With both, the query is a region of that item."""

    id: str | None = None
    query: Query | None = None
    k: int = Field(default=24, ge=1, le=MOST_HITS)
    like: list[str] = Field(default=[], max_length=MOST_MARKS)
    unlike: list[str] = Field(default=[], max_length=MOST_MARKS)
    where: Where = []
    other_patients: bool = False
    each_patient_once: bool = False


def as_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [{str(name): plain(cell) for name, cell in row.items()} for row in frame.to_dict("records")]


def embed(archive: Archive, x: Any, box: list[float] | None = None) -> Outputs:
    if not archive.index.has_model:
        raise UserError("This index holds imported vectors and no model, so it can be searched only from its items.")
    return MODEL_THREAD.submit(copy_context().run, archive.index.queries, x, box=box).result()


def as_queries(archive: Archive, outputs: Outputs) -> list[dict[str, Any]]:
    rows = as_records(outputs.items.reindex(columns=KEPT))
    for n, row in enumerate(rows):
        row["model"] = archive.index.header["model"]
        row["embedding"] = base64.b64encode(outputs.embeddings[n].numpy().astype("<f4").tobytes()).decode()
        row["predictions"] = None if outputs.predictions is None else outputs.predictions[n].tolist()
    return rows


def as_outputs(archive: Archive, query: Query) -> Outputs:
    index, embedding = archive.index, np.zeros(0, np.float32)
    with suppress(ValueError):
        embedding = np.frombuffer(base64.b64decode(query.embedding), "<f4")
    fits = embedding.shape == tuple(index.embeddings.shape[1:]) and len(query.predictions or ()) == index.task.outputs
    if query.model != index.header["model"] or not fits or not np.isfinite(embedding).all():
        raise UserError("This query was not made by the index's present model. Give the picture again.")
    items = pd.DataFrame([query.model_dump(include=set(KEPT), exclude_none=True)])
    return Outputs(
        items, torch.tensor(embedding)[None], torch.tensor([query.predictions]) if query.predictions else None
    )


def upload_queries(archive: Archive, files: Files, shares: Shares | None) -> list[dict[str, Any]]:
    """A query for each slice. There are none while the model still needs a region."""
    recipe = archive.recipe
    with received(files, archive.options) as (place, source):
        if recipe and archive.takes_boxes and not shares and not brings_mask(place, options_of(recipe)):
            return []
        box = own_box(Study(source, own_scale(archive.options)), shares) if shares else None
        return as_queries(archive, embed(archive, place, box))


def region_query(archive: Archive, id: str, shares: Shares) -> dict[str, Any]:
    """An indexed item, embedded again with a box of the user's own."""
    picture = archive.picture(id)
    if not (found := archive.shelf.find(picture)):
        raise UserError(f"The file of {id} has moved or changed, so no box can be cut from it.")
    path: Path = text_path(picture.path)
    queries = as_queries(archive, embed(archive, path, own_box(found.study, shares)))
    own = next((query for query in queries if query["slice"] == picture.slice), queries[0])
    (stored,) = archive.records([archive.row_of(id)])
    return own | {name: stored[name] for name in ("id", "patient", "known_patient", "pixels")}


def find_hits(archive: Archive, search: Search, tell: Callable[[str], object] = lambda _: None) -> pd.DataFrame:
    """The page shows the query beside its hits, so an item is not among its own."""
    index = archive.index
    if search.id is not None:
        archive.row_of(search.id)
    if search.query:
        queries = as_outputs(archive, search.query)
    elif search.id is not None:
        queries = index.indexed([search.id])
    else:
        raise UserError("A search needs an id or a query.")
    like, unlike = (still_there(archive, ids) for ids in (search.like, search.unlike))
    depth = search.k + 1
    while True:
        found = index.hits(queries, depth, like, unlike, search.where, search.other_patients, tell=tell)
        hits = found if search.id is None else found[found["id"] != search.id]
        hits = (hits.drop_duplicates("patient") if search.each_patient_once else hits).head(search.k)
        if len(hits) == search.k or len(found) < depth or depth > DEEPEST:
            return hits.assign(rank=np.arange(1, len(hits) + 1))
        depth *= 8


def still_there(archive: Archive, ids: list[str]) -> list[str]:
    return [row["id"] for row in archive.records(archive.table.find("id", ids))] if ids else []


def answer(archive: Archive, search: Search) -> dict[str, Any]:
    notes: list[str] = []
    hits = find_hits(archive, search, notes.append)
    scores = as_records(hits[["rank", "similarity", "standing", "is_query", "same_patient"]])
    marked = [*{*search.like, *search.unlike}]
    if gone := len(marked) - len(still_there(archive, marked)):
        notes.append(f"Marked items that are no longer in the index, and play no part: {gone}.")
    return {
        "hits": [item | own for item, own in zip(archive.items(hits["row"].to_numpy()), scores, strict=True)],
        "far": bool(hits["far"].any()),
        "more": len(hits) == search.k < MOST_HITS,
        "notes": list(dict.fromkeys(notes)),
    }


def warm_up(archive: Archive) -> None:
    """Load the model, read the rows and compile the search, so that the first click is as quick as the rest."""
    archive.about()
    if not len(archive.index):
        return
    first, middle, last = (row["id"] for row in archive.records(np.linspace(0, len(archive.index) - 1, 3).astype(int)))
    if archive.index.embeddings.numel() > FEW_VALUES:
        expect_many_searches()
    archive.records(np.arange(0, len(archive.index), GROUP_ROWS)[:KEPT_GROUPS])
    refined = Search(id=first, like=[middle], unlike=[last], where=["id is not missing"], other_patients=True)
    for search in (Search(id=first), refined):
        with suppress(UserError):
            answer(archive, search)
    if recipe := archive.recipe:
        with suppress(UserError):  # A model that needs a file's region or table warms up on its first query.
            embed(archive, torch.rand(1, len(recipe.channels), 64, 64))
