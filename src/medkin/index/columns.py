"""The columns of items.parquet: medkin's own, and those that it carries over from the user's tables."""

from collections.abc import Collection

import pandas as pd

from medkin.data.items import BOX, COLUMN_PREFIX
from medkin.index.table import LATER_COLUMNS
from medkin.inference.outputs import Outputs
from medkin.model.recipe import Recipe
from medkin.tasks import Task
from medkin.user import digest

TEXT_COLUMNS = ("id", "path", "label", "patient", "split", "predicted", "case", "pixels")
WEIGHT = "slice_weight"
# What no table's column may be called: the index's own, and a hit's.
RESERVED = {
    *(*TEXT_COLUMNS, *LATER_COLUMNS, *BOX, WEIGHT, "slice", "known_patient", "value", "predicted_value", "novelty"),
    *("key_item", "members", "query", "rank", "score", "similarity", "standing", "is_query", "same_patient", "far"),
    *("row", "query_key_item"),
}
RENAMED = "table_"
# In memory, a carried column has this in front, as the items have further columns such as `width`.
CARRIED = "table:"


def stored_name(header: str) -> str:
    return RENAMED + header if header.casefold() in RESERVED or header.startswith(("p:", CARRIED)) else header


def carried(items: pd.DataFrame) -> list[str]:
    return [name for name in items if name.startswith(CARRIED)]


def in_memory(rows: pd.DataFrame, columns: Collection[str]) -> pd.DataFrame:
    return rows.rename(columns={name: CARRIED + name for name in columns})


def on_disk(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.rename(columns=lambda name: name.removeprefix(CARRIED))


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
    """Under the index of the outputs' items. A column that says nothing of any of them is left out."""
    items = pd.concat([outputs.items.rename(columns={"weight": WEIGHT}), prediction_columns(outputs, task)], axis=1)
    if task.column != "label":
        items["predicted"] = None
    optional = ["key_item", "members", "novelty", *BOX, *([WEIGHT] if items["slice"].notna().any() else [])]
    extra = [name for name in optional if name in items and items[name].notna().any()]
    own = [*TEXT_COLUMNS, "slice", "known_patient", "value", *task.output_columns, *LATER_COLUMNS, *extra]
    return items[[*own, *carried(items)]].astype(dict.fromkeys([*TEXT_COLUMNS, *LATER_COLUMNS], "string"))
