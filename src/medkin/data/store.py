"""Arrays on disk under keys: the memory-mapped cache that ranks and runs share."""

import hashlib
import json
import math
import os
import shutil
import sqlite3
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from medkin.atomic import discard_drafts, replacing
from medkin.console import progress, say
from medkin.errors import UserError

# Raise this when decoding or a descriptor changes its numbers, so that nothing stale is read.
CACHE_VERSION = 1
SCRATCH = "medkin-scratch-"
LOCKS = 256

Compute = Callable[[list[int]], Iterable[tuple[np.ndarray, Any] | None]]


def digest(*values: Any) -> str:
    """A short hash of plain values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def cache_folder(chosen: str | None) -> Path:
    return Path(chosen or os.environ.get("MEDKIN_CACHE") or "~/.cache/medkin").expanduser().resolve()


class Entry(NamedTuple):
    """Where a key's bytes lie, and the JSON of the plain values that were stored with them."""

    shard: str
    offset: int
    facts: str


class Store:
    """One folder of the cache, for one kind of array under one set of settings.

    Arrays lie in shards that never change, and an SQLite table says where. A shard is whole before the table names it.
    """

    def __init__(self, cache: Path, kind: str, settings: Any = None, caveat: str = "") -> None:
        self.caveat = caveat
        self.kind, self.folder = kind, cache / f"{kind}-{digest(CACHE_VERSION, settings)[:16]}"

    @contextmanager
    def table(self) -> Iterator[sqlite3.Connection]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.folder / "entries.sqlite", timeout=600)) as db, db:
                db.execute(
                    "CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, shard, offset, facts, end) WITHOUT ROWID"
                )
                yield db
        except (OSError, sqlite3.Error) as error:
            raise UserError(
                f"Cannot use the cache {self.folder}: {error}. Free some space, delete it, or set --data.cache_dir."
            ) from error

    def find(self, keys: Sequence[str]) -> list[Entry | None]:
        """Each key's entry. One whose shard has been deleted or cut short counts as absent."""
        shards: dict[str, tuple[str, int]] = {}

        def entry(row: tuple[str, int, str, int] | None) -> Entry | None:
            if row is None:
                return None
            name, offset, facts, end = row
            if name not in shards:
                path = self.folder / name
                shards[name] = str(path), path.stat().st_size if path.exists() else 0
            return Entry(shards[name][0], offset, facts) if end <= shards[name][1] else None

        with self.table() as db:
            db.execute("BEGIN")
            query = "SELECT shard, offset, facts, end FROM entries WHERE key = ?"
            return [entry(db.execute(query, (key,)).fetchone()) for key in keys]

    def fill(
        self, keys: Sequence[str], compute: Compute, chunk: int, title: str, size: Callable[[int], int] | None = None
    ) -> list[Entry | None]:
        """Each key's entry, computing those that are absent.

        Args:
            keys: What is wanted.
            compute: Given places in `keys`, yields an array and its facts for each, or None where there is none.
            chunk: The keys in one shard. Processes that want the same keys take different chunks.
            title: What the progress bar says.
            size: About how many bytes the key at a place needs.
        """
        entries = self.find(keys)
        absent = list({key: i for i, key in enumerate(keys) if entries[i] is None}.values())
        if not absent:
            return entries
        if size:
            self.make_room(sum(map(size, absent)))
        chunks: dict[int, list[int]] = {}
        for i in sorted(absent):
            chunks.setdefault(i // chunk, []).append(i)

        def steps() -> Iterator[None]:
            # First take the chunks that no other process holds, then wait for the rest.
            for patience in (0, -1):
                for number in list(chunks):
                    with suppress(Timeout), FileLock(self.folder / f"{number % LOCKS}.lock", timeout=patience):
                        yield from self.fill_chunk(number % LOCKS, chunks.pop(number), keys, compute)

        for _ in progress(steps(), title, len(absent)):
            pass
        return self.find(keys)

    def make_room(self, needed: int) -> None:
        free = shutil.disk_usage(self.folder).free
        if needed > free:
            raise UserError(
                f"The cache in {self.folder.parent} needs about {needed / 1e6:,.0f} MB and {free / 1e6:,.0f} MB are "
                "free. Free some space, or set --data.cache_dir."
            )
        if (needed >= 1e6 or self.kind == "images") and not self.folder.parent.name.startswith(SCRATCH):
            say(f"Caching {self.kind} in {self.folder.parent}: about {math.ceil(needed / 1e6):,} MB{self.caveat}.")

    def fill_chunk(self, slot: int, places: list[int], keys: Sequence[str], compute: Compute) -> Iterator[None]:
        discard_drafts(self.folder, f"{slot}-*")
        found = self.find([keys[i] for i in places])
        absent = [i for i, entry in zip(places, found, strict=True) if entry is None]
        yield from [None] * (len(places) - len(absent))
        if not absent:
            return
        name = f"{slot}-{uuid.uuid4().hex}.bin"
        rows: list[tuple[str, str, int, str, int]] = []
        # A shard that a power cut leaves short counts as absent, so the fill need not wait for the disk.
        with replacing(self.folder / name, durable=False) as draft, draft.open("wb") as shard:
            for i, result in zip(absent, compute(absent), strict=True):
                if result is not None:
                    offset = shard.tell()
                    shard.write(np.ascontiguousarray(result[0]).data)
                    rows.append((keys[i], name, offset, json.dumps(result[1]), shard.tell()))
                yield None
        with self.table() as db:
            db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", rows)


def read_rows(shards: np.ndarray, offsets: np.ndarray, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Gather arrays of one shape from the shards. Each map is dropped at once, so memory stays flat."""
    rows: np.ndarray = np.empty((len(shards), *shape), dtype)
    places: dict[str, list[int]] = {}
    for i, shard in enumerate(shards):
        places.setdefault(shard, []).append(i)
    for shard, wanted in places.items():
        mapped = np.memmap(shard, mode="r")
        for i in wanted:
            rows[i] = np.ndarray(shape, dtype, mapped, offsets[i])
    return rows
