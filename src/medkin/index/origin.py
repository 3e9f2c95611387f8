"""Where an index's items and model came from, for its owner's later appends."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from medkin.data.options import DataOptions
from medkin.data.record import Record, paths_in, read_record, record_file
from medkin.data.run_items import RunItems
from medkin.errors import UserError
from medkin.model.checkpoint import Checkpoint, read_checkpoint
from medkin.model.parts import modules_named
from medkin.user import if_own, sign


def signed_origin(record: Record, options: DataOptions) -> dict[str, Any]:
    return sign({"paths": paths_in(options), "checkpoint": str(record.checkpoint) if record.checkpoint else None})


def index_record(header: dict[str, Any], items: pd.DataFrame, checkpoint: Checkpoint) -> Record:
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
    complete = header.get("holds_run")
    return Record(RunItems.of(items, tabled=header.get("tabled", False)) if complete else None, paths)
