"""What some data changes in an index: new items, changed pictures, moved files and corrected labels."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from medkin.console import listing
from medkin.data.membership import among, as_spelled
from medkin.data.paths import is_there, path_text
from medkin.data.run_items import pair_off, with_copies
from medkin.errors import UserError
from medkin.index.columns import carried
from medkin.index.table import ItemTable
from medkin.tasks import Task


class Changes(NamedTuple):
    """What to write. Rows are under their present numbers.

    Attributes:
        corrected: The rows that keep their embeddings but differ from before, as corrected.
        dropped: The ids of the rows that go, or are embedded again.
        new: The items to embed.
    """

    corrected: pd.DataFrame
    dropped: pd.Series
    new: pd.DataFrame


def corrected_rows(indexed: pd.DataFrame, rows: np.ndarray, items: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Those of the `rows` that differ from their items in these columns or a carried one, with the items' values."""
    before, columns = indexed.loc[rows], [*names, *carried(items)]
    differs = ~np.all([same(items[name], before[name]) for name in columns], axis=0)
    return before.assign(**{name: items[name].astype(before[name].dtype).array for name in columns})[differs]


def with_earlier_cells(items: pd.DataFrame, before: pd.DataFrame, described: np.ndarray) -> pd.DataFrame:
    """A carried cell stays as it is, unless a table has that column and a row for the item."""
    given = carried(items)
    cells = {
        name: items[name].where(described, before[name]) if name in given else before[name] for name in carried(before)
    }
    return items.assign(**cells)


def under_indexed_names(items: pd.DataFrame, before: pd.DataFrame) -> pd.DataFrame:
    """Each file of which any item has a row `before` keeps its name. Its slices have their present numbers."""
    first = before.groupby(items["source"])[["case", "patient", "known_patient"]].first()
    old = first.reindex(items["source"]).set_axis(items.index)
    cases = old["case"].fillna(items["case"].astype("string"))
    ids = cases.mask(items["slice"].notna(), cases + "/" + items["slice"].astype("string"))
    # A volume's new slices are its patient's too.
    joins = old["case"].notna() & ~items.index.isin(before.index) & ~items["known_patient"]
    patients = {name: items[name].mask(joins, old[name]).astype(items[name].dtype) for name in old.columns[1:]}
    return items.assign(id=ids, case=cases, **patients)


def find_changes(
    indexed: pd.DataFrame, items: pd.DataFrame, task: Task, root: Path, tabled: bool, was_tabled: bool, whole: bool
) -> Changes:
    """`indexed` has at least the related rows, under their numbers.

    `tabled` and `was_tabled` tell whether tables describe these items, and whether any described the index's.
    `whole` tells whether the items are all of their files' slices.
    """
    items = items.reset_index(drop=True)
    named = items["patient"].where(items["known_patient"])
    items["patient"] = items["patient"].mask(named.notna(), as_spelled(named, indexed["patient"]))
    match = np.full(len(items), -1)
    pair_off(items, indexed, ["pixels", "id", "path"], match)
    pair_off(items, indexed, ["pixels", "id"], match)
    # A file that is indexed under another root has another id, and is still not new.
    pair_off(items, indexed, ["pixels", "path"], match)
    stayed = match >= 0
    gone = indexed[among(indexed["pixels"], items["pixels"][~stayed])]
    pair_off(items, gone.loc[[not is_there(path) for path in gone["path"]]], ["pixels"], match)

    known, before = match >= 0, indexed.reindex(match).set_axis(items.index)
    same_root = ~stayed | same(items["case"], before["case"])
    items = under_indexed_names(items, before[stayed])
    # A copy of the data elsewhere leaves the index pointing at the original, for as long as that is there.
    elsewhere = stayed & ~same(items["path"], before["path"])
    elsewhere[elsewhere] = [is_there(path) for path in before["path"][elsewhere]]
    items["path"] = items["path"].mask(elsewhere, before["path"])
    items = with_free_ids(items, ~stayed, indexed.drop(match[known & ~stayed]), root)

    # Folders name classes only as seen from the index's own root, and never overrule a table.
    described = items["has_row"].to_numpy() if tabled else same_root & (not was_tabled)
    if task.classes:  # A table that lacks one label's column leaves that label as it is.
        unread = task.perfect_predictions(task.encode(items)).isnan().all(0)
        names = [name for name, lacking in zip(task.classes, unread, strict=True) if lacking]
        items["label"] = task.restated(items["label"], names, before["label"])
    for column in ("label", "value"):
        items[column] = items[column].mask(known & ~(described & items[column].notna().any()), before[column])
    # Nothing that the index knows its model to have seen becomes a test item.
    placed = items["split"].notna() & (before["split"].isna() | items["split"].ne("test"))
    items["split"] = items["split"].mask(known & ~(placed & (tabled | same_root)), before["split"])
    was_named = before["known_patient"].eq(True)
    keeps_patient = (was_named | stayed) & ~items["known_patient"]
    if was_tabled and not tabled:
        keeps_patient |= was_named
    items["patient"] = items["patient"].mask(known & keeps_patient, before["patient"])
    items["known_patient"] |= was_named
    items = with_earlier_cells(items, before, items["has_row"].to_numpy())

    # A mask or a column that the model reads may have changed, though the picture has not.
    kept = known & same(items["inputs"], before["inputs"])
    columns = ["id", "case", "path", "label", "value", "patient", "known_patient", "split", "sketch", "frame", "slice"]
    corrected = corrected_rows(indexed, match[kept], items[kept], columns)
    rows = pd.concat([indexed.drop(corrected.index), corrected]).sort_index()
    stale = np.isin(rows.index, match[known & ~kept]) | among(rows["id"], items["id"][~kept])
    # A moved file may have taken the name of a row whose own picture has gone.
    stale |= among(rows["id"], items["id"][kept]) & ~np.isin(rows.index, match[kept])
    # A volume that has changed may have fewer slices than it had.
    read = items if whole else items[~kept]
    stale |= among(rows["case"], read["case"]) & among(rows["path"], read["path"]) & ~np.isin(rows.index, match)
    stale |= np.isin(rows.index, reencoded(rows, items[~known], root))
    return Changes(corrected.drop(rows.index[stale], errors="ignore"), rows["id"][stale], items[~kept])


def reencoded(indexed: pd.DataFrame, new: pd.DataFrame, root: Path) -> np.ndarray:
    """The rows whose file has gone from under `root`, and lives on as a new item in another format or size."""
    here = indexed[indexed["path"].str.startswith(path_text(root)) & indexed["sketch"].notna()] if len(new) else new
    if here.empty:
        return np.empty(0, int)
    new, close = with_copies(new, here)
    twins = close[among(close["copy"], new["copy"])]
    return np.array([row for row, path in twins["path"].items() if not is_there(path)], int)


def same(one: pd.Series, other: pd.Series) -> np.ndarray:
    """Row for row, a gap equalling a gap."""
    ours, theirs = (side.astype(object).where(side.notna(), None).to_numpy() for side in (one, other))
    return ours == theirs


def with_free_ids(items: pd.DataFrame, chosen: np.ndarray, indexed: pd.DataFrame, root: Path) -> pd.DataFrame:
    """A chosen item whose id is another file's gets its root's name in front."""

    def namesakes() -> np.ndarray:
        taken = indexed[among(indexed["id"], items["id"][chosen])].drop_duplicates("id").set_index("id")["path"]
        paths = items["id"].map(taken)
        return chosen & paths.notna().to_numpy() & ~same(paths, items["path"])

    renamed = namesakes()
    columns = {"id": renamed, "case": renamed, "patient": renamed & ~items["known_patient"]}
    prefix = f"{path_text(Path(root.name))}/"
    items = items.assign(**{name: items[name].mask(rows, prefix + items[name]) for name, rows in columns.items()})
    if namesakes().any():
        raise UserError(f"The index has other images called {listing(items['id'][namesakes()], 3)}. Rename {root}.")
    return items


def pictures_in(rows: pd.DataFrame) -> pd.DataFrame:
    """The `id`, `pixels` and `path` of the rows or, where they are cases or patients, of their items."""
    if "members" not in rows:
        return rows[["id", "pixels", "path"]]
    members = pd.DataFrame(rows["members"].explode().tolist(), columns=["pixels", "path"])
    return members.assign(id=members["path"])


def require_all_kept(table: ItemTable, items: pd.DataFrame, folder: Path) -> None:
    """Refuse to replace an index by one that lacks some of its items. Imported vectors may have only their ids."""
    indexed = pictures_in(table.frame([name for name in ("id", "pixels", "path", "members") if name in table.names]))
    items = items.reindex(columns=["id", "pixels", "path"])
    present = among(indexed["pixels"], items["pixels"]) | among(indexed["path"], items["path"])
    present |= among(indexed["id"], items["id"]) & (indexed["path"].isna().to_numpy() | items["path"].isna().all())
    if not present.all():
        raise UserError(
            f"{folder} holds {(~present).sum():,} items that this data lacks ({listing(indexed['id'][~present], 3)}). "
            "Pass --append true to keep them, or --overwrite true to drop them."
        )
