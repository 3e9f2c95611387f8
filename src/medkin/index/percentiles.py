"""Where a score stands among the gallery's own neighbour scores. RDBSM's raw scores all crowd near 1."""

import numpy as np
import torch

from medkin.retrieval import Embedded, Ranking

SAMPLE, NEIGHBOURS = 500, 10

Reference = dict[str, list[float]]


def neighbour_scores(ranking: Ranking, gallery: Embedded) -> Reference:
    """The percentiles of a sample of items' scores with their nearest item, and nearest ten, of other patients."""
    rows = torch.randperm(len(gallery.embeddings), generator=torch.Generator().manual_seed(0))[:SAMPLE].sort().values
    scores = ranking.top_k(gallery.take(rows.to(gallery.embeddings.device)), gallery, NEIGHBOURS)[0].cpu().numpy()
    finite = {"nearest": scores[np.isfinite(scores[:, 0]), 0], "neighbours": scores[np.isfinite(scores)]}
    return {name: np.percentile(values, np.arange(101)).tolist() for name, values in finite.items() if len(values)}


def percentile_ranks(scores: np.ndarray, reference: Reference) -> np.ndarray:
    """The percentage of the gallery's own top-ten scores that each score reaches. NaN for a gallery of one patient."""
    if not reference:
        return np.full(len(scores), np.nan)
    return np.searchsorted(reference["neighbours"][1:], scores, side="right").astype(float)


def is_far(best: np.ndarray, reference: Reference) -> np.ndarray:
    """Whether a query's best hit is worse than 99% of the gallery's items' own best hits."""
    return best < (reference["nearest"][1] if reference else -np.inf)
