"""Queries as an index takes them: its own items, vectors, and files that it may already hold."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from medkin.console import listing
from medkin.data.membership import among
from medkin.data.paths import is_there, text_path
from medkin.errors import UserError
from medkin.index.columns import WEIGHT
from medkin.index.stored import StoredIndex
from medkin.index.table import LATER_COLUMNS
from medkin.inference.infer import in_chunks
from medkin.inference.outputs import Outputs
from medkin.inference.queries import infer_queries
from medkin.retrieval.arrays import Array, as_tensor


def shown_columns(index: StoredIndex) -> list[str]:
    """Those that a search reads of a row. Every search names the same, so that rows once read serve them all."""
    return [name for name in index.table.names if name not in (*LATER_COLUMNS, "members")]


def rows_named(index: StoredIndex, ids: Sequence[str], option: str) -> np.ndarray:
    """The rows of these ids, in their order. A volume's id stands for its slices."""
    rows: dict[str, list[int]] = {name: [] for name in ids}
    for column in ("id", "case"):
        if lacking := [name for name, own in rows.items() if not own]:
            found = index.table.find(column, lacking)
            for row, name in zip(found.tolist(), index.table.column(column).take(found).to_pylist(), strict=True):
                rows[name].append(row)
    if lacking := [name for name, own in rows.items() if not own]:
        example = f", such as {index.table.column('id')[0]}" if len(index) else ""
        raise UserError(f"{option}: the index has no item {listing(lacking, 3)}. Give ids as hits show them{example}.")
    return pd.unique(np.array([row for own in rows.values() for row in own], np.int64))


def indexed_ids(index: StoredIndex, x: object, with_region: bool) -> list[str]:
    """The names in `x`, if they are ids and no files. A name that is both is the file, if the index can embed one."""
    given = [x] if isinstance(x, str | Path) else x if isinstance(x, list | tuple | pd.Series) else []
    names = [str(one) for one in given if isinstance(one, str | Path)]
    if len(names) < len(given) or not (names and index.has_model):
        return names if len(names) == len(given) else []
    absent = [name for name in names if not is_there(str(Path(name).expanduser()))]
    if not absent or not any(index.table.has(column, absent).any() for column in ("id", "case")):
        return []
    if with_region:
        raise UserError(f"{absent[0]} is an indexed item, whose region and columns are set. Give its file instead.")
    return names


def of_rows(index: StoredIndex, rows: np.ndarray) -> Outputs:
    items = index.table.take(rows, shown_columns(index)).reset_index(names="row")
    own = items.drop(columns=index.columns).rename(columns={WEIGHT: "weight"})
    return Outputs(own, index.embeddings[rows], index.predictions(items))


def of_vectors(index: StoredIndex, vectors: Array) -> Outputs:
    values, width = as_tensor(vectors, "vectors").detach().cpu(), index.embeddings.shape[1]
    if values.ndim not in (1, 2) or values.shape[-1] != width or not values.numel():
        raise UserError(f"The vectors have shape {tuple(values.shape)}. Give one or more rows of {width:,} values.")
    values, predictions = values.reshape(-1, width).float(), None
    if index.ranking().group_first:
        model = index.checkpoint.model
        probe = torch.linspace(1, 2, model.fusion.width)[None]
        if not torch.equal(in_chunks(model, model.embeddings, probe), probe):
            raise UserError("This index ranks the predicted class first, which a vector does not tell. Use `search`.")
        predictions = in_chunks(model, model.predictions, values)
    return Outputs(pd.DataFrame({"id": [f"vector {n}" for n in range(len(values))]}), values, predictions)


def as_indexed(index: StoredIndex, outputs: Outputs) -> Outputs:
    """Some queries' outputs, in which a DICOM slice that is indexed has the numbers that it has there.

    Alone it would have its own window or range, and not its series'.
    """
    model, items, table = index.checkpoint.model, outputs.items, index.table
    if model.recipe.columns or model.recipe.pools or "frame" not in items or items["frame"].isna().all():
        return outputs
    indexed = table.take(table.find("frame", items["frame"]))
    if model.recipe.masked or not model.reads_items_alone:
        if not (items["slice"].isna() & among(items["frame"], indexed["frame"])).any():
            return outputs
        return Outputs.together([in_its_series(index, outputs.take(items.index == n), indexed) for n in items.index])
    frames = indexed["frame"].drop_duplicates()
    rows = items["frame"].map(pd.Series(frames.index, frames.to_numpy(object)))
    known = table.column("pixels").filter(table.has("pixels", items["pixels"])).to_pandas()
    rows = rows[rows.notna() & ~among(items["pixels"], known)].astype(int)
    items, stored = outputs.items.copy(), indexed.loc[rows]
    items.loc[rows.index, "pixels"] = stored["pixels"].to_numpy()
    outputs.embeddings[rows.index.tolist()] = index.embeddings[rows.tolist()]
    if outputs.predictions is not None and (predictions := index.predictions(stored)) is not None:
        outputs.predictions[rows.index.tolist()] = predictions
    return replace(outputs, items=items)


def in_its_series(index: StoredIndex, query: Outputs, indexed: pd.DataFrame) -> Outputs:
    """One indexed DICOM slice with a box of its own, embedded as its series shows it, if that is still there."""
    (item,) = query.items.to_dict("records")
    boxes, indexed = item["original"].source.boxes, indexed[indexed["frame"].isin([item["frame"]])]
    if not boxes or len(boxes) > 1 or indexed.empty or indexed["pixels"].isin([item["pixels"]]).any():
        return query
    with suppress(UserError):
        series = infer_queries(index.checkpoint.model, text_path(indexed["path"].iloc[0]), box=boxes[0][:4])[1]
        if (own := (series.items["frame"] == item["frame"]) & ~series.items["frame"].duplicated()).any():
            found = series.take(own)
            return replace(found, items=query.items.assign(pixels=found.items["pixels"]))
    return query
