"""Writes that leave either the old file or the whole new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from medkin.errors import UserError

LOCK = ".lock"


@contextmanager
def writing(path: str | Path) -> Iterator[None]:
    """Report a full disk or a forbidden folder in one line."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise UserError(f"Cannot write {path}: {cause}. Free some space or choose another place.") from error


def flush(path: Path) -> None:
    with path.open("r+b") as written:
        os.fsync(written.fileno())


def discard_drafts(folder: Path, names: str = "*") -> None:
    """Delete what killed writers left. No live process may be writing those names."""
    for draft in folder.glob(f".partial-*-{names}"):
        draft.unlink()


@contextmanager
def replacing(path: str | Path, durable: bool = True) -> Iterator[Path]:
    """Yield a hidden path beside `path`, with the same suffix, that takes its place if the block succeeds.

    A `durable` write reaches the disk first, and so outlasts a power cut too.
    """
    path = Path(path)
    draft = path.with_name(f".partial-{os.getpid()}-{path.name}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)  # Writing would follow a link of that name.
        try:
            yield draft
            if durable:
                flush(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_text(text: str, path: str | Path) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")  # A file's name need not be UTF-8.


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make `folder`, and be its only writer. A folder that was made here and is left empty goes again."""
    fresh = not folder.exists()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / LOCK).is_symlink():
            (folder / LOCK).unlink()
        lock = FileLock(folder / LOCK)
        lock.acquire()
    try:
        yield
    finally:
        # A waiter notices that the file it locked has gone, and locks a new one.
        with suppress(OSError):
            (folder / LOCK).unlink()
            if fresh:
                folder.rmdir()
        lock.release()
