"""The files of an index, and replacing them all or none."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from medkin.atomic import flush, writing
from medkin.errors import UserError

FORMAT = 1
EMBEDDINGS, ITEMS, HEADER, MODEL = "embeddings.npy", "items.parquet", "index.json", "model.ckpt"
# A whole new set of files waits here while they move into place, so a kill at any moment leaves one whole index.
PENDING = ".pending"


def current(folder: Path, name: str) -> Path:
    pending = folder / PENDING / name
    return pending if pending.exists() else folder / name


def is_index(folder: Path) -> bool:
    return current(folder, HEADER).is_file()


def require_room(folder: Path) -> None:
    """Refuse to write an index over anything but an index or an empty folder."""
    if folder.exists() and not is_index(folder) and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise UserError(f"{folder} exists and is not an index. Choose a new or empty folder for --output.")


def settle(folder: Path) -> None:
    """Finish moving any pending files into place. A writer does this first, in case the last one was killed."""
    if (folder / PENDING).exists():
        for path in sorted((folder / PENDING).iterdir()):
            path.replace(folder / path.name)
        (folder / PENDING).rmdir()


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yield a folder whose files join the index together if the block succeeds. The caller holds the lock."""
    fresh = not folder.exists()
    stage = folder.with_name(f".partial-{folder.name}") if fresh else folder / ".partial"
    with writing(folder):
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir(parents=True)
        try:
            yield stage
            for path in stage.iterdir():
                flush(path)
            stage.rename(folder if fresh else folder / PENDING)
            settle(folder)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
