"""An index as the page sees it: items by id, pages of them, and the pictures of each."""

import math
import threading
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from medkin.data.items import BOX
from medkin.data.options import READING, DataOptions
from medkin.index.index import Index
from medkin.index.queries import shown_columns
from medkin.index.table import Rows
from medkin.io.channels import is_picture
from medkin.io.windows import WINDOWS
from medkin.model.recipe import Recipe
from medkin.web import thumbnails, uploads
from medkin.web.map import Map, as_text, colouring, make_map
from medkin.web.shelf import Picture, Shelf

OWN_COLUMNS = ("label", "predicted", "value", "predicted_value", "patient", "split", "slice", "id")
EMPTY: dict[str, Any] = dict.fromkeys([*OWN_COLUMNS, *BOX, "case", "path", "known_patient"])
PAGE, MOST_SUGGESTIONS = 60, 50
RUNS, RUN = 32, 512


class Gone(LookupError):
    """The index has no such item, or no longer."""


class Archive:
    """One snapshot of an index."""

    def __init__(self, index: Index, before: Archive | None = None) -> None:
        self.index, self.table = index, index.table
        unstated: dict[str, Any] = {"reader_version": 1} if index.has_model else {}
        self.options = DataOptions(**unstated | {name: index.header[name] for name in READING if name in index.header})
        if (
            before
            and index.has_model
            and before.options == self.options
            and index.header["model"] == before.index.header["model"]
        ):
            index.checkpoint = before.index.checkpoint  # It is loaded and warm.
        # A removal empties the shelf, so that not even memory holds what was removed.
        grown = before and before.options == self.options and len(index) >= len(before.index)
        self.shelf: Shelf = before.shelf if before and grown else Shelf(self.options)
        self._map: Map | None = None
        self._mapping = threading.Lock()

    @property
    def recipe(self) -> Recipe | None:
        return self.index.checkpoint.model.recipe if self.index.has_model else None

    @cached_property
    def sample(self) -> pd.DataFrame:
        """Some evenly spread runs of rows, of the columns that a user can filter and colour by."""
        count = len(self.index)
        starts = np.linspace(0, max(0, count - RUN), RUNS).astype(int)
        rows = np.unique(starts[:, None] + np.arange(min(RUN, count)))
        names = [name for name in (*OWN_COLUMNS[:-1], *self.index.columns, "id") if name in self.table.names]
        sample = self.table.take(rows, names)
        return sample[[name for name in names if name in (*self.index.columns, "id") or sample[name].notna().any()]]

    @property
    def takes_boxes(self) -> bool:
        """The radiomics of a volume needs its mask."""
        recipe = self.recipe
        return bool(recipe and recipe.masked and not (recipe.label_maps and "slice" in self.sample))

    def about(self) -> dict[str, Any]:
        index, recipe = self.index, self.recipe
        return {
            "name": index.folder.name,
            "count": len(index),
            "unit": index.header.get("unit", "item"),
            "synthetic": bool(index.header.get("synthetic")),
            "uploads": index.has_model,
            "regions": self.takes_boxes,
            "channels": [] if not recipe or is_picture(recipe.channels) else list(recipe.channels),
            "columns": list(self.sample.columns),
            "box_columns": recipe.data.get("box") or [] if recipe else [],
            "windows": WINDOWS,
            "limits": {"bytes": uploads.MOST_BYTES, "files": uploads.MOST_FILES, "refusal": uploads.TOO_LARGE},
        }

    def suggestions(self, column: str) -> list[str]:
        values = self.sample[column].dropna() if column in self.sample else pd.Series()
        return list(map(as_text, sorted(values.value_counts().index[:MOST_SUGGESTIONS])))

    def records(self, rows: Rows) -> list[dict[str, Any]]:
        """A column that the index lacks is None. These are the columns that a search has just read, and kept."""
        return [EMPTY | row for row in self.table.gather(rows, shown_columns(self.index)).to_pylist()]

    def members(self, row: int) -> list[dict[str, str]]:
        """The pictures of a case or patient, where those are the rows."""
        return self.table.gather([row], ["members"])["members"][0].as_py() if "members" in self.table.names else []

    def row_of(self, id: str) -> int:
        if not len(rows := self.table.find("id", [id])):
            raise Gone(f"{id} is not in the index. It may have been removed.")
        return int(rows[0])

    def items(self, rows: Rows) -> list[dict[str, Any]]:
        """What a card shows. Paths stay on the server."""
        return [
            {name: plain(row[name]) for name in (*OWN_COLUMNS, "case")}
            | {"patient": row["patient"] if row["known_patient"] else None, "box": box_of(row)}
            | {"columns": [(name, row[name]) for name in self.index.columns if plain(row[name]) is not None]}
            for row in self.records(rows)
        ]

    @cached_property
    def volumes(self) -> np.ndarray | None:
        """For each row, a number that it shares with the slices beside it. None where no rows share a volume."""
        if len(self.index) < 2 or "slice" not in self.sample or "members" in self.table.names:
            return None
        cases = self.table.column("case")
        starts = pc.not_equal(cases[1:], cases[:-1]).fill_null(True).to_numpy()
        return np.concatenate([[0], starts.cumsum(dtype=np.int32)], dtype=np.int32)

    def browse(self, where: list[str], page: int) -> dict[str, Any]:
        """A page of the rows that match, with a volume's middle one standing for them all."""
        selection = self.index.matching(where)
        rows = np.flatnonzero(selection.mask)
        matching, sizes = len(rows), np.ones(len(rows), np.int32)
        if self.volumes is not None and matching:
            starts = np.flatnonzero(np.diff(self.volumes[rows], prepend=-1))
            sizes = np.diff(starts, append=matching)
            rows = rows[starts + sizes // 2]
        pages = max(1, -(-len(rows) // PAGE))
        shown = slice((min(page, pages) - 1) * PAGE, min(page, pages) * PAGE)
        items = [item | {"slices": int(size)} for item, size in zip(self.items(rows[shown]), sizes[shown], strict=True)]
        counts = {"matching": matching, "total": len(rows), "page": min(page, pages), "pages": pages}
        return {"items": items, "notes": selection.notes, **counts}

    def stack(self, id: str) -> dict[str, Any]:
        """An item, and the indexed pictures to scroll through from it: its volume's slices, or a unit's members."""
        row = self.row_of(id)
        (own,) = self.records([row])
        frames: list[dict[str, Any]]
        if digests := [member["pixels"] for member in self.members(row)]:
            frames = [{"id": id, "member": n} for n in range(len(digests))]
            position = digests.index(own["pixels"]) if own["pixels"] in digests else 0
        else:
            slices = (
                [own] if None in (own["slice"], own["case"]) else self.records(self.table.find("case", [own["case"]]))
            )
            slices = sorted((one for one in slices if one["path"] == own["path"]), key=lambda one: one["slice"] or 0)
            frames = [{"id": one["id"], "box": box_of(one)} for one in slices]
            position = [frame["id"] for frame in frames].index(id)
        return {"item": self.items([row])[0], "frames": frames, "position": position}

    def picture(self, id: str, member: int | None = None) -> Picture:
        row = self.row_of(id)
        (own,) = self.records([row])
        if member is not None:
            if member >= len(members := self.members(row)):
                raise Gone(f"{id} has no picture {member}.")
            own |= members[member]
        return Picture(
            id, own["path"] or "", own["pixels"] or "", own["slice"], own["case"] or id, self.index.has_model
        )

    def map(self, colour: str | None, where: list[str]) -> dict[str, Any]:
        """The layout is computed once. `colour` falls back on the first column."""
        selection = self.index.matching(where)
        with self._mapping:
            rows, points = self._map = self._map or make_map(self.index)
        column = str(colour if colour in self.sample else self.sample.columns[0])
        ids, values = (self.table.column(name).take(rows).to_pylist() for name in ("id", column))
        return {
            "ids": ids,
            "points": points.round(4).tolist(),
            "matching": np.asarray(selection.mask)[rows].tolist(),
            "count": len(self.index),
            "colour": {"column": column} | colouring(pd.Series(values, dtype=object, name=column)),
            "notes": selection.notes,
        }


class LiveArchive:
    """Follows an index through appends and removals."""

    def __init__(self, folder: Path, plugins: Collection[str] = ()) -> None:
        self.folder, self.plugins = folder, plugins
        self._archive, self._lock = Archive(Index.open(folder, plugins)), threading.Lock()

    def now(self) -> Archive:
        with self._lock:
            if not self._archive.index.is_current():
                self._archive = Archive(Index.open(self.folder, self.plugins), self._archive)
            return self._archive

    def thumbnail(self, id: str, channel: int, window: str | None) -> bytes | None:
        archive = self.now()
        picture = archive.picture(id)
        if path := thumbnails.thumbnail_path(archive.index.cache, picture, channel, window):
            with suppress(OSError):
                return path.read_bytes()
        if not (found := archive.shelf.find(picture)):
            return None
        jpeg = thumbnails.draw(found, channel, window)
        if path:
            thumbnails.store(path, jpeg)
            if not archive.index.is_current():  # A removal may have swept the cache just before.
                path.unlink(missing_ok=True)
        return jpeg


def plain(cell: Any) -> Any:
    """JSON has no NaN."""
    return None if pd.isna(cell) or (isinstance(cell, float) and math.isinf(cell)) else cell


def box_of(row: dict[str, Any]) -> list[float] | None:
    box = [plain(row[side]) for side in BOX]
    return None if None in box else box
