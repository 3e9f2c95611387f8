"""The files of an index: reading one whole set of them, and replacing them all or none."""

import gc
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from medkin.atomic import flush, writing
from medkin.errors import UserError

FORMAT = 1
FILES = EMBEDDINGS, ITEMS, HEADER, MODEL = "embeddings.npy", "items.parquet", "index.json", "model.ckpt"
# A whole new set of files waits here while they move into place, so a kill at any moment leaves one whole index.
PENDING, PARTIAL = ".pending", ".partial"


def current(folder: Path, name: str) -> Path:
    pending = folder / PENDING / name
    return pending if not pending.parent.is_symlink() and pending.exists() else folder / name


def undisturbed[T](folder: Path, read: Callable[[], T]) -> T:
    """What `read` gives, or raises, in a try during which no writer moved a file. So a reader needs no lock."""

    def state() -> list[object]:
        marks: list[object] = []
        for path in (place / name for place in (folder / PENDING, folder) for name in FILES):
            try:
                status = path.stat()
                marks.append((status.st_ino, status.st_mtime_ns))
            except OSError:
                marks.append(None)
        return marks

    while True:
        before = state()
        try:
            result = read()
        except UserError:
            if state() == before:
                raise
        else:
            if state() == before:
                return result


def read_header(folder: Path) -> dict[str, Any]:
    """The values of index.json. Other programs write files of that name too."""
    try:
        header = json.loads(current(folder, HEADER).read_bytes())
    except OSError, ValueError:
        header = None
    if not (isinstance(header, dict) and {"format", "ranking", "model"} <= set(header)):
        raise UserError(f"{folder} is not an index, as it has no {HEADER} of medkin's. Make one with `export`.")
    return header


def is_index(folder: Path) -> bool:
    try:
        return bool(undisturbed(folder, lambda: read_header(folder)))
    except UserError:
        return False


def require_room(folder: Path) -> None:
    """Refuse to write an index over anything but an index or an empty folder."""
    if (folder.is_file() or any(folder.glob("[!.]*"))) and not is_index(folder):
        raise UserError(f"{folder} exists and is not an index. Choose a new or empty folder for --output.")


def settle(folder: Path) -> None:
    """Finish moving any pending files into place, in case the last writer was killed. The caller holds the lock."""
    for name in (PENDING, PARTIAL):
        if (folder / name).is_symlink():  # medkin makes none, and it could lead to the user's own files.
            (folder / name).unlink()
    if (folder / PENDING).exists():
        for name in FILES:
            if (folder / PENDING / name).exists():
                (folder / PENDING / name).replace(folder / name)
        (folder / PENDING).rmdir()


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yield a folder whose files join the index together if the block succeeds.

    The caller holds the lock, and has settled the folder. By the block's end it has no file of either folder mapped,
    which Windows would refuse to rename.
    """
    stage = folder / PARTIAL
    with writing(folder):
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir()
        try:
            yield stage
            for path in stage.iterdir():
                flush(path)
            if (folder / EMBEDDINGS).exists():
                gc.collect()  # An index that an earlier call returned can stay mapped in some library's garbage.
            stage.rename(folder / PENDING)
            settle(folder)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
