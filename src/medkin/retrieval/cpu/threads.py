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
from medkin.retrieval.cpu.kernels import Queries, Slab, Work, describing, scoring, searching_pairs, searching_panels
from medkin.retrieval.cpu.pairs import ROWS
from medkin.retrieval.cpu.screen import WIDTH
from medkin.retrieval.hits import Candidates, Hits, merged, no_hits, spans
from medkin.retrieval.inputs import Embedded, unrankable
from medkin.retrieval.measures import Measure, Total
from medkin.retrieval.tiles import prepared

COPIED = 2**22  # Values converted or gathered at once.
TERMS = 2**35  # Terms in one call, about a second's worth: Python sees Ctrl-C between calls.
MAX_SCREENED_LENGTH = 2**16  # Past this many values, float32's error bound says too little to be of use.


def scores(queries: Tensor, gallery: Tensor, measure: Measure) -> Tensor:
    """(Q, N) scores."""
    narrow, n = _is_narrow(queries, gallery, measure), gallery.shape[1]
    kernel = compiled(scoring, measure)
    described = _queries(Embedded(queries), measure, narrow)
    out = np.empty((len(queries), len(gallery)))
    for span in spans(len(gallery), min(COPIED, TERMS // 8 // len(queries)) // n):
        vectors = _vectors(gallery[span], measure, narrow)
        parts = _partition(len(vectors), _threads(len(queries) * vectors.size))
        _run([partial(kernel, described, vectors[part], out, span.start + part.start) for part in parts])
    return torch.from_numpy(out)


def best_candidates(queries: Embedded, candidates: Candidates, k: int, measure: Measure) -> Hits:
    scores, positions = no_hits(queries.embeddings, k)
    threads = _threads(queries.embeddings.numel() * candidates.length)
    for span in spans(len(scores), COPIED // max(queries.embeddings.shape[1], k * threads, 128)):
        scores[span], positions[span] = _search(queries.take(span), candidates, k, measure, threads)
    return scores, positions


def _search(queries: Embedded, candidates: Candidates, k: int, measure: Measure, threads: int) -> Hits:
    (count, n), gallery = queries.embeddings.shape, candidates.gallery.embeddings
    narrow = _is_narrow(queries.embeddings, gallery, measure)
    # Rounding float64 input to float32 costs a dot product little, but can wipe out a gap.
    screened = count > WIDTH // 4 and n <= MAX_SCREENED_LENGTH and (narrow or measure.total == Total.PRODUCTS)
    kernel = compiled(searching_panels if screened else searching_pairs, measure)
    # Threads that split the gallery each fill hits from nothing; threads that split the queries each read every row.
    teams = threads if count >= WIDTH * threads and 5 * k * count > candidates.length else 1
    members = threads // teams
    searches = []
    for span in spans(count, WIDTH * ceil(count / teams / WIDTH)):
        described = _queries(queries.take(span), measure, narrow)
        searches.append(
            (described, [_panels(described)] if screened else [], [_work(described, k) for _ in range(members)])
        )
    in_place = narrow and candidates.among is None and gallery.dtype == torch.float32 and gallery.is_contiguous()
    for first, items in candidates.slabs(min(TERMS // count, 32 * COPIED if in_place else COPIED) // n):
        vectors, patients = _vectors(items.embeddings, measure, narrow), _patients(items, np.zeros)
        rough = _rough(vectors) if screened else vectors
        slabs = [
            Slab(vectors[at], rough[at], patients[at], first + at.start) for at in _partition(len(vectors), members)
        ]
        jobs = [
            partial(kernel, described, slab, work, *panels)
            for described, panels, works in searches
            for slab, work in zip(slabs, works, strict=False)
        ]
        if refused := [place for place in _run(jobs) if place >= 0]:
            raise unrankable(int(candidates.rows(torch.tensor(min(refused)))), "gallery")
    scores = torch.from_numpy(np.block([[work.scores for work in works] for *_, works in searches]))
    positions, order = torch.from_numpy(np.block([[work.rows for work in works] for *_, works in searches])).sort(1)
    return merged([(scores.gather(1, order), positions)], k)


def _threads(terms: int) -> int:
    """Starting a thread takes as long as a million terms."""
    return max(1, min(torch.get_num_threads(), terms // 2**20))


def _partition(count: int, threads: int) -> list[slice]:
    return list(spans(count, ceil(count / threads)))


def _run(jobs: Sequence[Callable[[], Any]]) -> list[Any]:
    """Run the jobs at once. No thread outlives the call, and none calls torch, whose own pool is left alone."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        others = [pool.submit(job) for job in jobs[1:]]
        return [jobs[0](), *(other.result() for other in others)]


def _is_narrow(queries: Tensor, gallery: Tensor, measure: Measure) -> bool:
    """Whether float32 holds the vectors without loss."""
    return not measure.centred and all(side.is_floating_point() and side.itemsize <= 4 for side in (queries, gallery))


def _vectors(vectors: Tensor, measure: Measure, narrow: bool) -> np.ndarray:
    return (vectors.float().contiguous() if narrow else prepared(vectors, measure)).numpy()


def _rough(vectors: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # The bounds allow for it.
        return vectors.astype(np.float32, copy=False)


def _patients(items: Embedded, absent: Callable[..., np.ndarray]) -> np.ndarray:
    """With no patients, the queries get ones and the gallery zeros, so that nothing is excluded."""
    return absent(len(items.embeddings), np.int64) if items.patients is None else items.patients.contiguous().numpy()


def _notes(count: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for the facts and marks of `count` vectors."""
    return np.zeros((count, 2)), np.zeros((count, ceil(n / 32)), np.int32)


def _queries(items: Embedded, measure: Measure, narrow: bool) -> Queries:
    vectors = _vectors(items.embeddings, measure, narrow)
    queries = Queries(vectors, *_notes(*vectors.shape), _patients(items, np.ones))
    compiled(describing, measure)(queries)
    return queries


def _panels(queries: Queries) -> Queries:
    def turned(array: np.ndarray) -> np.ndarray:
        # torch's memory starts on a cache line, which NumPy's need not.
        rows = torch.nn.functional.pad(torch.from_numpy(array), (0, 0, 0, -len(array) % WIDTH))
        return rows.unflatten(0, (-1, WIDTH)).mT.contiguous().numpy()

    return Queries(turned(_rough(queries.vectors)), turned(queries.facts), turned(queries.marks), queries.patients)


def _work(queries: Queries, k: int) -> Work:
    count, n = queries.vectors.shape
    floors = np.full((ceil(count / WIDTH), WIDTH), np.inf)  # Nothing passes in a lane that has no query.
    floors.flat[:count] = -np.inf
    hits = np.full((count, k), -np.inf), np.full((count, k), -1, np.int64)
    return Work(*hits, floors, *_notes(256, n), np.zeros(ROWS, np.int64))
