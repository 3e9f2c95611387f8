"""The rows that an export writes: a model's for some data, or another tool's."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from medkin.atomic import writing
from medkin.commands.restore import Restored
from medkin.console import say
from medkin.data.catalogue import Catalogue
from medkin.data.options import READING, DataOptions
from medkin.data.record import shareable
from medkin.data.run_items import digest_of_split
from medkin.data.tables.carried import carried_cells
from medkin.data.tables.table import normalise_header
from medkin.data.tables.vector_table import read_vector_table, task_of
from medkin.devices import CPU
from medkin.distributed import on_first_process
from medkin.errors import UserError, nearest
from medkin.index import embeddings, imported
from medkin.index.changes import Changes, find_changes, require_all_kept
from medkin.index.columns import other_inputs, stored_name
from medkin.index.files import EMBEDDED
from medkin.index.origin import signed_origin
from medkin.index.related import related_rows, rows_to_compare, spelled_alike, with_carried
from medkin.index.removal import erase_from
from medkin.index.stored import StoredIndex, read_items
from medkin.index.streaming import embed_into
from medkin.index.table import ItemTable
from medkin.index.tombstones import removed_note, were_removed
from medkin.index.unit_changes import find_unit_changes, unit_contents
from medkin.index.writing import Edit, write_index
from medkin.inference.inputs import Inputs
from medkin.model.checkpoint import Checkpoint
from medkin.retrieval import Ranking
from medkin.tasks import Task
from medkin.user import cache_folder

NO_CHANGES = Changes(pd.DataFrame(), pd.Series([], dtype="string"), pd.DataFrame())


class Existing(NamedTuple):
    """All of an index but its embeddings, which must not stay mapped while they are replaced."""

    header: dict[str, Any]
    table: ItemTable
    checkpoint: Checkpoint | None
    task: Task
    width: int

    @classmethod
    def read(cls, folder: Path, plugins: Collection[str], with_model: bool) -> Existing:
        index = replace(StoredIndex.open(folder, plugins), device=CPU)
        if index.has_model and not with_model:
            raise UserError(f"{folder} has a model of its own, whose embeddings others do not match. Use a new folder.")
        checkpoint = index.checkpoint if with_model else None
        return cls(index.header, index.table, checkpoint, index.task, index.embeddings.shape[1])

    @property
    def tabled(self) -> bool:
        format_1 = self.checkpoint.format_1 if self.checkpoint else None
        return self.header.get("tabled", bool(format_1["recipe"]["data"]["table"]) if format_1 else False)


@dataclass
class Destination:
    """The folder that an export writes.

    Attributes:
        old: The index that is there, if it is appended to.
        before: The header of the index that is there, unless it is overwritten.
        keep_columns: The tables' columns that the index is to hold, if not all.
    """

    stage: Path
    old: Existing | None
    before: dict[str, Any]
    keep_columns: Sequence[str] | None

    @property
    def header(self) -> dict[str, Any]:
        """What holds of the earlier header."""
        kept = {name: self.before[name] for name in ("removed", "keep_columns") if name in self.before}
        return (self.old.header if self.old else kept) | ({"keep_columns": self.keep_columns} if self.chooses else {})

    @property
    def chooses(self) -> bool:
        return self.keep_columns is not None

    def admit(self, items: pd.DataFrame, cells: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The items that the index is to hold, with their tables' cells, and those that it has had removed."""
        folder, old, removed = self.stage.parent, self.old, were_removed(items, self.before)
        if self.before and not old:
            require_all_kept(read_items(folder, self.before), items, folder)
        if removed.any():
            say(removed_note(items["id"][removed]))
        headers = {normalise_header(str(header)): header for header in cells}
        if lacking := [name for name in self.keep_columns or () if normalise_header(name) not in headers]:
            offer = nearest(lacking[0], headers.values()) if headers else "Give a --data.table."
            raise UserError(f"--keep_columns {lacking[0]}: no table has this column. {offer}")
        wanted = {normalise_header(stored_name(name)) for name in self.keep_columns or ()}
        if self.chooses and (held := [n for n in self.header.get("columns", []) if normalise_header(n) not in wanted]):
            raise UserError(f"{folder} already holds the column {held[0]}. To drop it, export without --append.")
        if (names := self.header.get("keep_columns")) is not None:
            cells = cells[[header for name, header in headers.items() if name in map(normalise_header, names)]]
        items = with_carried(items, cells, old.table if old else None, self.header.get("columns", []))
        return items[~removed], items[removed]

    def compare(self, rows: np.ndarray, items: pd.DataFrame) -> pd.DataFrame:
        assert self.old
        return rows_to_compare(self.old.table, rows, self.header.get("columns", []), items)

    def write(self, about: dict[str, Any], edit: Edit, checkpoint: Checkpoint | None, unit: str) -> str:
        """Returns what was done, in words."""
        if edit:
            table = self.old.table if self.old else None
            on_first_process(partial(write_index, self.stage, self.header | about, table, edit, checkpoint))
        elif not self.old:
            raise UserError(
                "Every item of this data has been removed from the index. Pass --overwrite true to add them."
            )
        verb = "Embedded" if about["model"] else "Imported"
        corrected = f", and corrected {len(edit.corrected):,}" if len(edit.corrected) else ""
        return f"{verb} {len(edit.embedded):,} {unit}s{corrected}"


def embed_catalogue(into: Destination, restored: Restored, catalogue: Catalogue, run_known: bool) -> str:
    """Embed what the index lacks, and write it."""
    data, old = catalogue.options, into.old
    checkpoint = restored.checkpoint.with_recipe(data=shareable(asdict(data)))
    model, recipe, before = checkpoint.model, checkpoint.model.recipe, old.header if old else {}
    items = catalogue.items.assign(inputs=other_inputs(catalogue.items, recipe))
    items, removed = into.admit(items, carried_cells(catalogue.tables, items, recipe.unit))
    changes, root = NO_CHANGES._replace(new=items), Path(data.root or "phantoms")
    if old and len(old.table) and len(items):
        indexed = into.compare(related_rows(old.table, items, root, recipe.unit), items)
        if recipe.pools:
            changes = find_unit_changes(indexed, items, recipe.unit, bool(data.tables), old.tabled)
        else:
            changes = find_changes(indexed, items, model.task, root, bool(data.tables), old.tabled, not data.classes)
    edit = Edit(corrected=changes.corrected, dropped=changes.dropped)
    if len(changes.new):
        contents = unit_contents(changes.new, recipe.unit) if recipe.pools else None
        edit.embedded = embed_into(into.stage / EMBEDDED, model, Inputs(model, changes.new, data), contents)
    if len(removed):  # Reading the data has put them in the cache again.
        on_first_process(partial(erase_from, cache_folder(data.cache_dir), removed))

    keeps_model = bool(old) and before.get("bit_depth", 0) == recipe.data["bit_depth"]
    about = {
        "ranking": model.ranking.to_dict(),
        "model": before["model"] if keeps_model else checkpoint.fingerprint(),
        "config": checkpoint.settings.get("name"),
        **{name: recipe.data[name] for name in READING},
        **model.task.to_dict(),
        "per_case": recipe.per_case,
        "unit": recipe.unit,
        "fitted": checkpoint.has_fitted_embedding(),
        "synthetic": catalogue.synthetic or checkpoint.synthetic or before.get("synthetic", False),
        "tabled": bool(data.tables or (old and old.tabled)),
        "training_items_known": (run_known or edit.embedded.empty) and before.get("training_items_known", True),
        "origin": on_first_process(lambda: signed_origin(restored.record, data, into.before)),
    }
    if edit and not old:
        about["holds_run"] = digest_of_split(edit.embedded) == checkpoint.split_digest
    return into.write(about, edit, None if keeps_model else checkpoint, recipe.unit)


def import_vectors(into: Destination, file: str | Path, options: DataOptions, measure: str | None) -> str:
    vectors, old, notes = imported.read_vectors(file), into.old, list[str]()
    ranking = Ranking(measure or (old.header["ranking"]["measure"] if old else "cosine"))
    if old and (old.width != vectors.shape[1] or ranking.to_dict() != old.header["ranking"]):
        raise UserError(
            f"{into.stage.parent} ranks vectors of {old.width:,} values by {old.header['ranking']['measure']}, which "
            f"those of {vectors.shape[1]:,} by {ranking.measure} cannot join. Export to a new folder."
        )
    items, cells = read_vector_table(len(vectors), options, notes, old.task.classes if old else ())
    items["pixels"] = pd.concat(imported.digests(vectors, items["id"]), ignore_index=True)
    say(*notes)
    task, (items, _) = task_of(items, options, old.task if old else None), into.admit(items, cells)
    changes = NO_CHANGES._replace(new=items)
    if old and len(old.table) and len(items):
        named = items["patient"][items["known_patient"]]
        related = old.table.has("id", items["id"]) | spelled_alike(old.table, "patient", named)
        changes = imported.find_vector_changes(into.compare(np.flatnonzero(related), items), items)
    with writing(into.stage.parent):
        embeddings.create(into.stage / EMBEDDED, len(changes.new), vectors.shape[1])
        with embeddings.editing(into.stage / EMBEDDED) as staged:
            embeddings.copy_rows(
                Path(file).expanduser(), changes.new.index.to_numpy(), staged, np.arange(len(changes.new))
            )
    edit = Edit(imported.as_rows(changes.new), changes.corrected, changes.dropped)
    about = {"ranking": ranking.to_dict(), "model": None, **task.to_dict(), "per_case": False, "unit": "item"}
    # A table that names splits is taken to say what the other tool was fitted on.
    fitted = into.header.get("fitted", False) or ("split" in items and bool(items["split"].notna().any()))
    return into.write(about | {"fitted": fitted, "synthetic": False, "tabled": True}, edit, None, "vector")
