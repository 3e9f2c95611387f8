"""A sample of the archive in the plane, and the colours that a column gives it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from medkin.index.index import Index
from medkin.retrieval import Embedded, Ranking
from medkin.web.layout import NEIGHBOURS, lay_out

MOST_POINTS, MOST_COLOURS = 4000, 9
# A wide embedding gets fewer points, as the time to find their neighbours grows with both.
MOST_PRODUCTS = 2e10


class Map(NamedTuple):
    rows: np.ndarray
    points: np.ndarray


def make_map(index: Index) -> Map:
    """Neighbours are those of the index's own measure."""
    count = min(len(index), MOST_POINTS, int((MOST_PRODUCTS / max(1, index.embeddings.shape[1])) ** 0.5))
    rows = np.sort(np.random.default_rng(0).choice(len(index), count, replace=False))
    vectors = np.array(np.asarray(index.embeddings)[rows], np.float32)
    neighbours = np.zeros((count, 0), int)
    if count > 1:
        ranking = Ranking.from_dict(index.header["ranking"] | {"group_first": False})
        sample = Embedded(torch.from_numpy(vectors), patients=torch.arange(count))
        neighbours = ranking.top_k(sample, sample, min(NEIGHBOURS, count - 1))[1].numpy()
    return Map(rows, lay_out(vectors, neighbours))


def colouring(values: pd.Series) -> dict[str, Any]:
    """Many numbers get a ramp between `low` and `high`. Else the commonest `names` get colours, and the rest one."""
    values = values.astype(object).where(values.notna() & (values.astype("string") != ""), None)
    numbers = pd.to_numeric(values, errors="coerce").astype(float)
    numbers = numbers.where(np.isfinite(numbers))
    if numbers.nunique() > MOST_COLOURS and numbers.count() >= 0.95 * values.count() and values.name != "patient":
        low, high = numbers.quantile([0.01, 0.99])
        return {"values": numbers.astype(object).where(numbers.notna(), None).tolist(), "low": low, "high": high}
    texts = values.map(as_text, na_action="ignore")
    names = sorted(texts.value_counts().index[:MOST_COLOURS])
    return {"values": texts.astype(object).where(texts.notna(), None).tolist(), "names": names}


def as_text(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)
