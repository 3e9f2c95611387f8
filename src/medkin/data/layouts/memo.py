"""What a scan reads of each file, kept in the cache until the file changes."""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from medkin.console import progress
from medkin.errors import UserError

# Raise this when a scan would read something else of the same file, as with a new signature or field of `Tags`.
SCAN_VERSION = 1
CHUNK = 4096


def remembered(cache: Path | None, kind: str, read: Callable[[Path], Any], paths: Sequence[Path]) -> Iterator[Any]:
    """The plain value that `read` gives for each file, or None, which is never kept, where it cannot be read.

    Args:
        cache: With None, nothing is kept.
        kind: What is read, such as `headers`.
        read: Called only for the files that are new or have changed.
        paths: Absolute.
    """
    table = cache and cache / f"scan-{SCAN_VERSION}" / f"{kind}.sqlite"
    chunks = (paths[start : start + CHUNK] for start in range(0, len(paths), CHUNK))
    values = (value for chunk in chunks for value in _chunk(table, read, chunk))
    return progress(values, f"Reading {kind}", len(paths)) if len(paths) > CHUNK else values


def _chunk(table: Path | None, read: Callable[[Path], Any], paths: Sequence[Path]) -> list[Any]:
    keys = [os.fsencode(path) for path in paths]
    known, fresh = {}, []
    if table:
        with suppress(OSError, sqlite3.OperationalError), _opened(table) as db:
            rows = db.execute(f"SELECT * FROM files WHERE path IN ({','.join('?' * len(keys))})", keys)
            known = {key: (stamp, value) for key, stamp, value in rows}
    values: list[Any] = [None] * len(paths)
    for i, (path, key) in enumerate(zip(paths, keys, strict=True)):
        with suppress(OSError):
            stamp = _settled_stamp(key) if table else None
            if key in known and known[key][0] == stamp:
                values[i] = json.loads(known[key][1])
                continue
            values[i] = read(path)
            if table and values[i] is not None:
                fresh.append((key, stamp, json.dumps(values[i])))
    if table and fresh:
        # A cache that is full or read-only costs a scan nothing but time.
        with suppress(OSError, sqlite3.OperationalError), _opened(table) as db:
            db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", fresh)
    return values


@contextmanager
def _opened(table: Path) -> Iterator[sqlite3.Connection]:
    table.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(table, timeout=600)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS files (path PRIMARY KEY, stamp, value)")
            yield db
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError as error:
        raise UserError(f"Cannot use the cache {table}: {error}. Delete it, or set --data.cache_dir.") from error


def _settled_stamp(path: bytes) -> str:
    """Changes whenever the file does. It waits out the tick of the file system's clock in which it last changed."""
    status = os.stat(path)  # noqa: PTH116
    changed = max(status.st_mtime_ns, status.st_ctime_ns)
    tick = 0.02 if changed % 10**9 else 2
    if abs(age := time.time() - changed / 1e9) < tick:
        time.sleep(tick - age)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
