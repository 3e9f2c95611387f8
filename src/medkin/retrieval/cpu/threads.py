"""Laying a job out for the kernels, and sharing it among as many threads as torch uses."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from medkin.retrieval.cpu.bridge import compiled
from medkin.retrieval.cpu.heaps import ordering
from medkin.retrieval.cpu.kernels import Queries, Slab, Work, describing, scoring, searching_pairs, searching_panels
from medkin.retrieval.cpu.pairs import ROWS
from medkin.retrieval.cpu.products import GROUPS, searching_products
from medkin.retrieval.cpu.screen import WIDTH
from medkin.retrieval.hits import Candidates, Hits, no_hits, spans
from medkin.retrieval.inputs import Embedded, unrankable
from medkin.retrieval.measures import MEASURES, Measure, Total
from medkin.retrieval.tiles import prepared

COPIED = 2**22  # Values converted or gathered at once.
TERMS = 2**35  # Terms in one call, about a second's worth: Python sees Ctrl-C between calls.
MAX_SCREENED_LENGTH = 2**16  # Past this many values, float32's error bound says too little to be of use.
NO_PATIENTS, FLOAT32 = np.empty(0, np.int64), np.dtype(np.float32)
PLAIN_PRODUCTS = {measure for measure in MEASURES.values() if measure.total == Total.PRODUCTS and not measure.centred}
TERMS_A_THREAD = 2**20  # Starting a thread takes about as long as these.

Search = Callable[[int, Slab], int]  # Takes a member of a team and its slab; returns as the kernels do.


def scores(queries: Tensor, gallery: Tensor, measure: Measure) -> Tensor:
    """(Q, N) scores."""
    narrow, n = _is_narrow(queries, gallery, measure), gallery.shape[1]
    kernel = compiled(scoring, measure)
    described = _queries(_vectors(queries, measure, narrow), NO_PATIENTS, measure)
    out = np.empty((len(queries), len(gallery)))
    for span in spans(len(gallery), min(COPIED, TERMS // 8 // len(queries)) // n):
        vectors = _vectors(gallery[span], measure, narrow)
        parts = _partition(len(vectors), _threads(len(queries) * vectors.size))
        _run([partial(kernel, described, vectors[part], out, span.start + part.start) for part in parts])
    return torch.from_numpy(out)


def top_k_at_once(queries: object, gallery: object, k: int, measure: Measure) -> Hits | None:
    """A small search of plain float32 rows as one call. Any other job, and bad input, gets None or raises.

    Such a search takes microseconds, which is less than checking and laying out the general case.
    """
    if measure not in PLAIN_PRODUCTS:
        return None
    x = queries.numpy() if type(queries) is Tensor and queries.is_cpu else queries
    y = gallery.numpy() if type(gallery) is Tensor and gallery.is_cpu else gallery
    if not (type(x) is np.ndarray and type(y) is np.ndarray and x.dtype is y.dtype is FLOAT32):
        return None
    (count, n), (length, width) = x.shape, y.shape
    small = _product_terms(count, length, n) < 2 * TERMS_A_THREAD and k <= length and k <= GROUPS
    if not (small and 0 < n == width <= MAX_SCREENED_LENGTH and x.flags.carray and y.flags.carray):
        return None
    scores, rows = np.empty((count, k)), np.empty((count, k), np.int64)
    if compiled(searching_products, measure, True)(x, NO_PATIENTS, y, NO_PATIENTS, 0, scores, rows, True) >= 0:
        return None
    return torch.from_numpy(scores), torch.from_numpy(rows)


def best_candidates(queries: Embedded, candidates: Candidates, k: int, measure: Measure) -> Hits:
    count, n = queries.embeddings.shape
    by_products = measure.total == Total.PRODUCTS and n <= MAX_SCREENED_LENGTH
    threads = _threads(_product_terms(count, candidates.length, n) if by_products else count * candidates.length * n)
    step = COPIED // max(n, k * threads, 128)
    if count <= step:
        return _search(queries, candidates, k, measure, threads, by_products)
    scores, positions = no_hits(queries.embeddings, k)
    for span in spans(count, step):
        scores[span], positions[span] = _search(queries.take(span), candidates, k, measure, threads, by_products)
    return scores, positions


def _search(
    queries: Embedded, candidates: Candidates, k: int, measure: Measure, threads: int, by_products: bool
) -> Hits:
    (count, n), gallery = queries.embeddings.shape, candidates.gallery.embeddings
    narrow = _is_narrow(queries.embeddings, gallery, measure)
    x, own = _vectors(queries.embeddings, measure, narrow), _patients(queries)
    # Threads that split the gallery each fill hits from nothing; threads that split the queries each read every row.
    teams = threads if count >= WIDTH * threads and 5 * k * count > candidates.length else 1
    members = threads // teams
    scores, positions = np.full((members, count, k), -np.inf), np.full((members, count, k), -1, np.int64)
    start = _by_products if by_products else _by_gaps
    searches = [
        start(x[span], own[span], scores[:, span], positions[:, span], measure)
        for span in spans(count, WIDTH * ceil(count / teams / WIDTH))
    ]
    in_place = narrow and candidates.among is None and gallery.dtype == torch.float32 and gallery.is_contiguous()
    for first, items in candidates.slabs(min(TERMS // count, 32 * COPIED if in_place else COPIED) // n):
        vectors, patients = _vectors(items.embeddings, measure, narrow), _patients(items)
        slabs = [Slab(vectors[at], patients[at], first + at.start) for at in _partition(len(vectors), members)]
        jobs = [partial(search, member, slab) for search in searches for member, slab in enumerate(slabs)]
        if refused := [place for place in _run(jobs) if place >= 0]:
            raise unrankable(int(candidates.rows(torch.tensor(min(refused)))), "gallery")
    if members == 1:
        compiled(ordering, measure)(scores[0], positions[0])
        return torch.from_numpy(scores[0]), torch.from_numpy(positions[0])
    found, places = np.hstack(list(scores)), np.hstack(list(positions))
    best = np.arange(count)[:, None], np.lexsort((places, -found))[:, :k]
    return torch.from_numpy(found[best]), torch.from_numpy(places[best])


def _by_products(x: np.ndarray, own: np.ndarray, scores: np.ndarray, rows: np.ndarray, measure: Measure) -> Search:
    kernel = compiled(searching_products, measure, True)
    return lambda member, slab: kernel(x, own, *slab, scores[member], rows[member], False)


def _by_gaps(x: np.ndarray, own: np.ndarray, scores: np.ndarray, rows: np.ndarray, measure: Measure) -> Search:
    count, n = x.shape
    # Rounding float64 input to float32 can wipe out a gap.
    screened = count > WIDTH // 4 and n <= MAX_SCREENED_LENGTH and x.dtype == FLOAT32
    kernel = compiled(searching_panels if screened else searching_pairs, measure)
    queries = _queries(x, own, measure)
    panels = [_panels(queries)] if screened else []
    works = [_work(*hits, n) for hits in zip(scores, rows, strict=True)]
    return lambda member, slab: kernel(queries, slab, works[member], *panels)


def _product_terms(count: int, length: int, n: int) -> int:
    """The job in terms of gaps, which cost 16 products each. Reading the gallery and keeping the hits cost extra."""
    return (count * (length + 1024) + 8 * length) * n // 16


def _threads(terms: int) -> int:
    return max(1, min(torch.get_num_threads(), terms // TERMS_A_THREAD))


def _partition(count: int, threads: int) -> list[slice]:
    return list(spans(count, ceil(count / threads)))


def _run(jobs: Sequence[Callable[[], Any]]) -> list[Any]:
    """Run the jobs at once. No thread outlives the call, and none calls torch, whose own pool is left alone."""
    if len(jobs) == 1:
        return [jobs[0]()]
    with ThreadPoolExecutor(len(jobs)) as pool:
        others = [pool.submit(job) for job in jobs[1:]]
        return [jobs[0](), *(other.result() for other in others)]


def _is_narrow(queries: Tensor, gallery: Tensor, measure: Measure) -> bool:
    """Whether float32 holds the vectors without loss."""
    return not measure.centred and all(side.is_floating_point() and side.itemsize <= 4 for side in (queries, gallery))


def _vectors(vectors: Tensor, measure: Measure, narrow: bool) -> np.ndarray:
    return (vectors.float().contiguous() if narrow else prepared(vectors, measure)).numpy()


def _patients(items: Embedded) -> np.ndarray:
    return NO_PATIENTS if items.patients is None else items.patients.contiguous().numpy()


def _notes(count: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for the facts and marks of `count` vectors."""
    return np.zeros((count, 2)), np.zeros((count, ceil(n / 32)), np.int32)


def _queries(vectors: np.ndarray, patients: np.ndarray, measure: Measure) -> Queries:
    queries = Queries(vectors, *_notes(*vectors.shape), patients)
    compiled(describing, measure)(queries)
    return queries


def _panels(queries: Queries) -> Queries:
    def turned(array: np.ndarray) -> np.ndarray:
        # torch's memory starts on a cache line, which NumPy's need not.
        rows = torch.nn.functional.pad(torch.from_numpy(array), (0, 0, 0, -len(array) % WIDTH))
        return rows.unflatten(0, (-1, WIDTH)).mT.contiguous().numpy()

    return Queries(turned(queries.vectors), turned(queries.facts), turned(queries.marks), queries.patients)


def _work(scores: np.ndarray, rows: np.ndarray, n: int) -> Work:
    count = len(scores)
    floors = np.full((ceil(count / WIDTH), WIDTH), np.inf)  # Nothing passes in a lane that has no query.
    floors.flat[:count] = -np.inf
    return Work(scores, rows, floors, *_notes(256, n), np.zeros(ROWS, np.int64))
