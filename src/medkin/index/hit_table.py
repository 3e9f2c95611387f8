"""Ranked rows as the table that a search returns."""

import numpy as np
import pandas as pd
import pyarrow as pa

from medkin.index.askers import Askers
from medkin.index.percentiles import percentile_ranks, similarities
from medkin.index.queries import shown_columns
from medkin.index.stored import StoredIndex
from medkin.index.table import TEXT, as_frame
from medkin.retrieval import Ranking


def hit_table(
    index: StoredIndex,
    ranking: Ranking,
    askers: Askers,
    rows: np.ndarray,
    scores: np.ndarray,
    plain: np.ndarray,
    own: np.ndarray,
) -> pd.DataFrame:
    """`rows`, `scores` and `plain`, the scores without marks, are (Q, k). `own` are those of a perfect match."""
    which, place = hit = np.nonzero(rows >= 0)
    asked, found, reference = (
        askers.take(which),
        index.table.gather(rows[hit], shown_columns(index)),
        index.reference(ranking),
    )
    pixels, patients = (np.array(found[name].to_pylist(), object) for name in ("pixels", "patient"))
    columns = {
        "query": pa.array(asked.names, TEXT),
        "rank": place + 1,
        "id": found["id"],
        "label": found["label"],
        "score": scores[hit],
        "similarity": similarities(plain, own, reference)[hit] / asked.discount,
        "standing": percentile_ranks(plain[hit], reference),
        "patient": found["patient"],
        "is_query": asked.pixels == pixels,
        "same_patient": asked.identified & ((asked.patients == patients) | (asked.indexed_patients == patients)),
        "far": asked.far,
        **{name: found[name] for name in ("predicted", "path", "slice")},
        "row": rows[hit],
    }
    if "key_item" in index.table.names:
        columns |= {"key_item": found["key_item"], "query_key_item": pa.array(asked.key_items, TEXT)}
    table = as_frame(pa.table(columns | {name: found[name] for name in index.columns}))
    table["rank"], table["row"] = place + 1, rows[hit]  # These have no gaps, and so are plain integers.
    return table
