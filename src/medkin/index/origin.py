"""Where an index's items and model came from, for its owner's later appends."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medkin.data.options import DataOptions
from medkin.data.record import Record, paths_in, read_record, record_file
from medkin.data.run_items import TEXT_COLUMNS, RunItems
from medkin.errors import UserError
from medkin.index.table import ItemTable
from medkin.model.checkpoint import Checkpoint, read_checkpoint
from medkin.model.parts import modules_named
from medkin.user import cache_folder, if_own, sign


def signed_origin(record: Record, options: DataOptions, before: dict[str, Any]) -> dict[str, Any]:
    """`before` is the header of the index that is there, whose caches may still hold its items."""
    caches = list(dict.fromkeys(map(str, [cache_folder(options.cache_dir), *caches_of(before)])))
    checkpoint = str(record.checkpoint) if record.checkpoint else None
    return sign({"paths": paths_in(options), "checkpoint": checkpoint, "caches": caches})


def caches_of(header: dict[str, Any]) -> list[Path]:
    """Those that this user's exports have filled, the latest first."""
    return [Path(cache) for cache in (if_own(header.get("origin")) or {}).get("caches", [])]


def index_record(header: dict[str, Any], table: ItemTable, checkpoint: Checkpoint) -> Record:
    """The items are the run's if their record is still in its place, else the index's own if it holds them all."""
    origin = if_own(header.get("origin")) or {}
    paths, run = origin.get("paths"), origin.get("checkpoint")
    if checkpoint.format_1:
        return Record(RunItems.from_format_1(checkpoint.format_1["history"]), paths)
    if run:
        with suppress(UserError):
            path = Path(run)
            beside = record_file(path.parent, checkpoint).exists()
            source = checkpoint if beside else read_checkpoint(path, modules_named(checkpoint.header()))
            if source.run == checkpoint.run and (run_items := read_record(source, path).run_items):
                return Record(run_items, paths, path)
    if not header.get("holds_run"):
        return Record(None, paths)
    items = table.take(np.flatnonzero(table.column("split").is_valid()), [*TEXT_COLUMNS, "value", "known_patient"])
    return Record(RunItems.of(items, tabled=header.get("tabled", False)), paths)


def record_for_other_data(header: dict[str, Any], table: ItemTable, checkpoint: Checkpoint) -> Record:
    """Outside the index nothing keeps removed items away, and its rows no longer tell that the model saw them."""
    record = index_record(header, table, checkpoint)
    if record.run_items and record.checkpoint is None and header.get("removed_seen"):
        record.run_items = RunItems(pd.concat([record.run_items.rows, RunItems.unknown().rows], ignore_index=True))
    return record
