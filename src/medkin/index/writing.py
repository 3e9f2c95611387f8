"""Writing an index, whole or by adding to it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from medkin.data.items import BOX, COLUMN_PREFIX
from medkin.data.options import READING
from medkin.data.run_items import digest_of_split
from medkin.index.files import EMBEDDINGS, FORMAT, HEADER, ITEMS, MODEL, read_header, staging
from medkin.index.index import LATER_COLUMNS, as_gallery, checksum
from medkin.index.percentiles import neighbour_scores
from medkin.inference.outputs import Outputs
from medkin.model.checkpoint import Checkpoint, write_contents
from medkin.model.recipe import Recipe
from medkin.tasks import Task
from medkin.user import digest

TEXT_COLUMNS = ("id", "path", "label", "patient", "split", "predicted", "case", "pixels")
ROWS_AT_ONCE = 2**14
# The percentiles of the hits' scores hold until this fraction of the rows are newer than they are.
STALE_FRACTION = 0.1


def prediction_columns(outputs: Outputs, task: Task) -> pd.DataFrame:
    """`predicted`, as the truth is written, then the task's own columns."""
    if outputs.predictions is None:
        return pd.DataFrame({"predicted": None}, outputs.items.index)
    table = pd.DataFrame(outputs.predictions.numpy(), outputs.items.index, task.output_columns)
    return pd.concat([pd.DataFrame({"predicted": task.decode(outputs.predictions)}, table.index), table], axis=1)


def other_inputs(items: pd.DataFrame, recipe: Recipe) -> list[str] | None:
    """For each item, a digest of what the model reads beside its picture: its masks and its table's columns."""
    columns = [
        *(["key"] if recipe.masked or recipe.label_maps else []),
        *(COLUMN_PREFIX + name for name in recipe.columns),
    ]
    return [digest(*map(str, row)) for row in items.reindex(columns=columns).to_numpy()] if columns else None


def index_rows(outputs: Outputs, task: Task) -> pd.DataFrame:
    items = pd.concat([outputs.items, prediction_columns(outputs, task)], axis=1)
    if task.column != "label":
        items["predicted"] = None
    extra = ["key_item", "members"] if "key_item" in items else BOX if items[BOX[0]].notna().any() else []
    extra = [*extra, "weight"] if items["slice"].notna().any() else extra
    items = items[[*TEXT_COLUMNS, "slice", "known_patient", "value", *task.output_columns, *LATER_COLUMNS, *extra]]
    return items.astype(dict.fromkeys([*TEXT_COLUMNS, *LATER_COLUMNS], "string"))


def write_index(
    folder: Path, checkpoint: Checkpoint, outputs: Outputs | None, about: dict[str, Any], kept: pd.DataFrame | None
) -> None:
    """Write `outputs`, after the `kept` rows of the index that is there, if any. `about` joins the header."""
    model, recipe = checkpoint.model, checkpoint.model.recipe
    old = {} if kept is None else read_header(folder)
    items = pd.concat([kept, index_rows(outputs, model.task) if outputs else None], ignore_index=True)
    header = {
        "format": FORMAT,
        "ranking": model.ranking.to_dict(),
        "model": checkpoint.stored_fingerprint if old and checkpoint.stored_fingerprint else checkpoint.fingerprint(),
        **{name: recipe.data[name] for name in READING},
        **model.task.to_dict(),
        "per_case": recipe.per_case,
        "unit": recipe.unit,
        "fitted": checkpoint.has_fitted_embedding(),
        **about,
        "holds_run": old.get("holds_run", False) if old else digest_of_split(items) == checkpoint.split_digest,
        "rows": len(items),
        "rows_since_percentiles": old.get("rows_since_percentiles", 0) + (len(outputs.items) if outputs else 0),
    }

    def fill(stage: Path) -> None:
        """The maps that it opens close as it returns."""
        if outputs or old.get("rows") != len(items):
            write_embeddings(stage / EMBEDDINGS, folder / EMBEDDINGS, kept, outputs, model.width)
        written = stage / EMBEDDINGS if (stage / EMBEDDINGS).exists() else folder / EMBEDDINGS
        embeddings = torch.from_numpy(np.load(written, mmap_mode="c"))
        header["checksum"], header["standing"] = checksum(items, embeddings), old.get("standing")
        if not old or header["rows_since_percentiles"] > STALE_FRACTION * len(items):
            reference = neighbour_scores(model.ranking, as_gallery(items, embeddings, model.task, model.ranking))
            header.update(standing={model.ranking.name: reference}, rows_since_percentiles=0)

    with staging(folder) as stage:
        fill(stage)
        with (stage / ITEMS).open("wb") as file:
            items.to_parquet(file, index=False)
        (stage / HEADER).write_text(json.dumps(header, indent=1), encoding="utf-8")
        if not old or old.get("bit_depth", 0) != header["bit_depth"]:
            write_contents(checkpoint.contents(), stage / MODEL)


def write_embeddings(path: Path, old: Path, kept: pd.DataFrame | None, outputs: Outputs | None, width: int) -> None:
    parts = [] if kept is None else [(np.load(old, mmap_mode="r"), kept.index.to_numpy())]
    if outputs:
        parts.append((outputs.embeddings.numpy(), np.arange(len(outputs.items))))
    shape = sum(len(rows) for _, rows in parts), width
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for embeddings, rows in parts:
            for start in range(0, len(rows), ROWS_AT_ONCE):
                file.write(embeddings[rows[start : start + ROWS_AT_ONCE]].astype("<f4", copy=False).data)
