"""Writing an index, whole or by adding to it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.console import listing
from medkin.errors import UserError
from medkin.evaluation.outputs import Outputs
from medkin.index.files import EMBEDDINGS, FORMAT, HEADER, ITEMS, MODEL, staging
from medkin.index.index import SHARE, Index, as_gallery
from medkin.index.standing import neighbour_scores
from medkin.model.checkpoint import Checkpoint, write_contents
from medkin.model.recipe import Recipe

TEXT = ("id", "path", "label", "patient", "split", "predicted", "case", "pixels")
ROWS_AT_ONCE = 2**14


def answer_columns(outputs: Outputs, recipe: Recipe) -> pd.DataFrame:
    """`predicted` and a `p:CLASS` for each class, or `predicted_value` in a regression."""
    names = ["predicted_value"] if recipe.regression else [SHARE + name for name in recipe.classes]
    answers = pd.DataFrame(None if outputs.answers is None else outputs.answers.numpy(), outputs.items.index, names)
    return pd.concat([pd.DataFrame({"predicted": outputs.predicted(recipe.classes)}, answers.index), answers], axis=1)


def item_table(outputs: Outputs, recipe: Recipe) -> pd.DataFrame:
    items = pd.concat([outputs.items, answer_columns(outputs, recipe)], axis=1)
    answers = [name for name in items if name.startswith((SHARE, "predicted_"))]
    return items[[*TEXT, "slice", "known_patient", "value", *answers]].astype(dict.fromkeys(TEXT, "string"))


def new_items(index: Index, items: pd.DataFrame, root: Path) -> pd.DataFrame:
    """The items that the index lacks, or holds with other pixels. Another folder's namesakes get its name in front."""

    def among(*columns: str) -> np.ndarray:
        ours, theirs = (pd.MultiIndex.from_frame(side[list(columns)].astype(object)) for side in (items, index.items))
        return ours.isin(theirs)

    def namesakes() -> np.ndarray:
        return among("id") & ~among("id", "path") & ~among("id", "pixels")

    renamed = namesakes()
    stand_ins = renamed & ~items["known_patient"]
    chosen = {"id": renamed, "case": renamed, "patient": stand_ins}
    items = items.assign(
        **{name: items[name].mask(rows, f"{root.name}/" + items[name]) for name, rows in chosen.items()}
    )
    if namesakes().any():
        raise UserError(f"The index has other images called {listing(items['id'][namesakes()], 3)}. Rename {root}.")
    # A file that is indexed under another root has another id, and is still not new.
    return items[~(among("id", "pixels") | among("path", "pixels"))]


def write_index(
    folder: Path, checkpoint: Checkpoint, outputs: Outputs, synthetic: bool, old: Index | None = None
) -> None:
    """Write `outputs` after the rows of `old` that they do not replace."""
    model, recipe = checkpoint.model, checkpoint.model.recipe
    items, width = item_table(outputs, recipe), outputs.embeddings.shape[1]
    parts: list[tuple[Tensor, Tensor]] = [(outputs.embeddings, torch.arange(len(items)))]
    if old is not None:
        kept = np.flatnonzero(~old.items["id"].isin(items["id"]))
        items = pd.concat([old.items.iloc[kept], items], ignore_index=True)
        parts.insert(0, (old.embeddings, torch.from_numpy(kept)))
    with staging(folder) as stage:
        with (stage / EMBEDDINGS).open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (len(items), width)}
            )
            for embeddings, rows in parts:
                for some in rows.split(ROWS_AT_ONCE):
                    file.write(embeddings[some].numpy().astype("<f4").tobytes())
        items.to_parquet(stage / ITEMS, index=False)
        gallery = as_gallery(items, torch.from_numpy(np.load(stage / EMBEDDINGS, mmap_mode="c")), recipe.classes)
        header = {
            "format": FORMAT,
            "ranking": recipe.ranking,
            "model": checkpoint.fingerprint(),
            "intensity": recipe.options.intensity,
            "target": recipe.target,
            "classes": recipe.classes,
            "regression": recipe.regression,
            "per_case": recipe.per_case,
            "fitted": checkpoint.has_fitted_embedding(),
            "synthetic": synthetic or checkpoint.synthetic or (old is not None and old.header["synthetic"]),
            "standing": {model.ranking.name: neighbour_scores(model.ranking, gallery)},
        }
        (stage / HEADER).write_text(json.dumps(header, indent=1), encoding="utf-8")
        if old is None:
            write_contents(checkpoint.contents(), stage / MODEL)
