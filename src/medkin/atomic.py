"""Writes that leave either the old file or the whole new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from medkin.errors import UserError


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
        try:
            yield draft
            if durable:
                flush(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
