"""The files of an index: reading one whole set of them, and changing them all or none."""

import gc
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from medkin.atomic import flush, writing
from medkin.errors import UserError
from medkin.index.embeddings import apply_patch

FORMAT = 2
EMBEDDINGS, ITEMS, HEADER, MODEL = "embeddings.npy", "items.parquet", "index.json", "model.ckpt"
# A change is made in PARTIAL, and holds from the moment that this is renamed PENDING. Its files then move into place.
PENDING, PARTIAL = ".pending", ".partial"
# Only in those two: the rows that a change embeds, and what it changes in the embeddings that are there.
EMBEDDED, PATCH = "embedded.npy", "patch.npz"


def current(folder: Path, name: str, change: str = PENDING) -> Path:
    waiting = folder / change / name
    return waiting if not waiting.parent.is_symlink() and waiting.exists() else folder / name


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


def item_files(folder: Path, parts: int, change: str = PENDING) -> list[Path]:
    """items.parquet or, where that is a folder, its parts in order."""
    whole, files = current(folder, ITEMS, change), [current(folder, part_name(n), change) for n in range(parts)]
    if whole.is_file() and all(file.parent == folder for file in files):
        return [whole]
    return [whole / file.name if file.parent == folder else file for file in files]


def version(folder: Path) -> list[object]:
    """Changes with each move that a writer makes, of which the header's is the last."""
    marks: list[object] = []
    with suppress(OSError):
        marks += sorted((folder / PENDING).iterdir())
    with suppress(OSError):
        status = (folder / HEADER).stat()
        marks += [status.st_ino, status.st_mtime_ns]
    return marks


def undisturbed[T](folder: Path, read: Callable[[], T]) -> T:
    """What `read` gives, or raises, in a try during which no writer moved a file. So a reader needs no lock."""
    while True:
        before = version(folder)
        try:
            result = read()
        except UserError:
            if version(folder) == before:
                raise
        else:
            if version(folder) == before:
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


def damaged(folder: Path, cause: object) -> UserError:
    return UserError(f"The index {folder} is damaged ({cause}). Export it again, with --overwrite true.")


def discard(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def settle(folder: Path) -> None:
    """Move any pending files into place. It can be killed and run again. The caller holds the lock."""
    pending, items = folder / PENDING, folder / ITEMS
    if pending.is_symlink():  # medkin makes none, and it could lead to the user's own files.
        pending.unlink()
    if not pending.exists():
        return
    patched = (pending / PATCH).exists() and not (folder / EMBEDDINGS).is_symlink()
    if patched:
        apply_patch(folder / EMBEDDINGS, pending / PATCH)
    if parts := sorted(pending.glob("part-*")):
        if items.is_file() or items.is_symlink():
            items.unlink()
        items.mkdir(exist_ok=True)
        for surplus in sorted(items.glob("part-*"))[::-1]:
            if surplus.name >= part_name(read_header(folder)["parts"]):
                surplus.unlink()
            else:
                break
        for part in parts:
            part.replace(items / part.name)
    elif (pending / ITEMS).exists() and items.is_dir():
        discard(items)
    for name in (EMBEDDINGS, ITEMS, MODEL, HEADER):
        if name == HEADER and patched:
            flush(folder / EMBEDDINGS)
        if (pending / name).exists():
            (pending / name).replace(folder / name)
    shutil.rmtree(pending)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yield an empty folder for a change's files, which are lost unless committed. The caller holds the lock."""
    stage = folder / PARTIAL
    with writing(folder):
        discard(stage)
        stage.mkdir()
    try:
        yield stage
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def commit(folder: Path) -> None:
    """The caller has no file of the index or of the change mapped, which Windows would refuse to rename."""
    for path in (folder / PARTIAL).iterdir():
        flush(path)
    if (folder / EMBEDDINGS).exists():
        gc.collect()  # An index that an earlier call returned can stay mapped in some library's garbage.
    (folder / PARTIAL).rename(folder / PENDING)
    settle(folder)
