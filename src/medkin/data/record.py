"""What a run knows of its patients and its files. It stays in the run's folder, so a checkpoint is safe to share."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from medkin.atomic import replacing
from medkin.data.options import PATHS, DataOptions
from medkin.data.run_items import RunItems
from medkin.errors import UserError
from medkin.model.checkpoint import Checkpoint
from medkin.model.recipe import Recipe
from medkin.user import digest, if_own, sign


@dataclass
class Record:
    """Either half may be lacking.

    Attributes:
        paths: The data options that name files. They are followed only in the user's own runs, so others have none.
        checkpoint: The checkpoint file that the items were found by.
    """

    run_items: RunItems | None = None
    paths: dict[str, Any] | None = None
    checkpoint: Path | None = None


def shareable(data: dict[str, Any]) -> dict[str, Any]:
    """The data options, less those that name files."""
    return {name: value for name, value in data.items() if name not in PATHS}


def options_of(recipe: Recipe) -> DataOptions:
    """A recipe may be anyone's, so no path in it is followed."""
    return DataOptions(**shareable(recipe.data))


def paths_in(options: DataOptions) -> dict[str, Any]:
    def absolute(path: str | None) -> str | None:
        return str(Path(path).expanduser().absolute()) if path else path

    paths = {name: getattr(options, name) for name in PATHS}
    tables = [absolute(table) for table in options.tables]
    return paths | {"root": absolute(options.root), "table": tables, "cache_dir": absolute(options.cache_dir)}


def record_file(folder: Path, checkpoint: Checkpoint) -> Path:
    return folder / f"record-{digest(checkpoint.run)[:8]}.parquet"


def write_record(folder: Path, checkpoint: Checkpoint, run_items: RunItems, options: DataOptions) -> None:
    rows = run_items.rows.copy()
    rows.attrs = sign(paths_in(options))
    with replacing(record_file(folder, checkpoint)) as draft, draft.open("wb") as file:
        rows.to_parquet(file)


def read_record(checkpoint: Checkpoint, path: Path) -> Record:
    """The record that lies beside the checkpoint at `path`, or in it."""
    file = record_file(path.parent, checkpoint)
    if file.exists():
        try:
            with file.open("rb") as opened:
                rows = pd.read_parquet(opened)
        except (OSError, ValueError) as error:
            raise UserError(f"The run's record {file} is damaged ({error}). Restore it, or delete it.") from error
        signed, rows.attrs = rows.attrs, {}
        return Record(RunItems(rows), if_own(signed), path)
    if stored := checkpoint.format_1:
        return Record(RunItems.from_format_1(stored["history"]), paths_of_format_1(stored, path.parent), path)
    return Record()


def paths_of_format_1(header: dict[str, Any], folder: Path) -> dict[str, Any] | None:
    """Format 1 has no signature. Its root and tables hold while it lies in its run's folder, and its cache never."""
    paths = {name: header["recipe"]["data"][name] for name in ("root", "table")}
    with suppress(OSError, ValueError, LookupError, TypeError, yaml.YAMLError):
        written = yaml.safe_load((folder / "config.yaml").read_text(encoding="utf-8"))["data"]
        if all(written[name] == value for name, value in paths.items()):
            return paths
    return None
