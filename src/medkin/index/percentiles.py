"""Scores on scales that people can read, from the gallery's own. RDBSM's raw scores all crowd near 1."""

from typing import Any

import numpy as np
import torch

from medkin.retrieval import Embedded, Ranking

SAMPLE, NEIGHBOURS, UNRELATED_SAMPLE = 500, 10, 200

# The percentiles of the `nearest` and `neighbours` scores, which a gallery of one patient lacks, and `unrelated`.
Reference = dict[str, Any]


def sample(gallery: Embedded, count: int) -> Embedded:
    total = len(gallery.embeddings)
    rows = np.sort(np.random.default_rng(0).choice(total, min(count, total), replace=False))
    return gallery.take(torch.from_numpy(rows).to(gallery.embeddings.device))


def neighbour_scores(ranking: Ranking, gallery: Embedded) -> Reference:
    """The percentiles of a sample of items' scores with their nearest item, and nearest ten, of other patients."""
    if not len(gallery.embeddings):
        return {}
    scores = ranking.top_k(sample(gallery, SAMPLE), gallery, NEIGHBOURS)[0].cpu().numpy()
    finite = {"nearest": scores[np.isfinite(scores[:, 0]), 0], "neighbours": scores[np.isfinite(scores)]}
    return {name: np.percentile(values, np.arange(101)).tolist() for name, values in finite.items() if len(values)}


def unrelated_score(ranking: Ranking, gallery: Embedded) -> float | None:
    """The mean score of two items drawn at random, of different patients if there are several. None for one item."""
    some = sample(gallery, UNRELATED_SAMPLE)
    assert some.patients is not None
    if (count := len(some.embeddings)) < 2:
        return None
    apart = some.patients[:, None] != some.patients
    pairs = apart if apart.any() else ~torch.eye(count, dtype=torch.bool, device=apart.device)
    return ranking.scores(some.embeddings, some.embeddings)[pairs].mean().item()


def similarities(scores: np.ndarray, own: np.ndarray, reference: Reference) -> np.ndarray:
    """100 for the query's `own` score with itself, and 0 for that of unrelated items, or less."""
    if (unrelated := reference["unrelated"]) is None:
        return np.where(np.isclose(scores, own), 100, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(own > unrelated, 100 * (scores - unrelated) / (own - unrelated), np.nan).clip(0, 100)


def percentile_ranks(scores: np.ndarray, reference: Reference) -> np.ndarray:
    """The percentage of the gallery's own top-ten scores that each score reaches."""
    if "neighbours" not in reference:
        return np.full(len(scores), np.nan)
    return np.searchsorted(reference["neighbours"][1:], scores, side="right").astype(float)


def is_far(best: np.ndarray, reference: Reference) -> np.ndarray:
    """Whether a query's best hit is worse than 99% of the gallery's items' own best hits."""
    return best < (reference["nearest"][1] if "nearest" in reference else -np.inf)
