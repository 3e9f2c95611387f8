"""Cache keys from what files hold, whatever they are called."""

import hashlib
import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from medkin.data.cache.store import Store
from medkin.io.source import Source
from medkin.user import digest

# A file system's clock may tick this slowly, so a newer file could change again without a new time.
SETTLED_SECONDS = 2


def stamp(source: Source) -> str:
    """Changes whenever one of the source's files does."""
    marks: list[object] = [source.kind, source.layout, source.channels]
    for path in source.all_files:
        try:
            status = path.stat()
        except OSError:
            return digest(str(path), time.time())
        unsettled = time.time() if time.time() - status.st_ctime < SETTLED_SECONDS else False
        marks.append([str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, unsettled])
    return digest(marks)


def content(source: Source) -> str:
    # A case's name may tell its reader what its segmentation's values mean.
    case = source.id if source.layout else None
    marks: list[object] = [source.kind, source.layout, source.channels, case]
    marks += [[len(files) for files in source.files], bool(source.segmentation), len(source.masks)]
    for path in source.all_files:
        try:
            with path.open("rb") as file:
                marks.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError:  # Decoding names the file and the cause.
            marks.append(str(path))
    return digest(marks)


def content_keys(sources: list[Source], cache: Path) -> list[str]:
    """A hash of each source's files. They are read again only when their size or times change."""

    def compute(places: list[int]) -> Iterator[tuple[np.ndarray, str]]:
        return ((np.empty(0), content(sources[i])) for i in places)

    entries = Store(cache, "files").fill([stamp(source) for source in sources], compute, 4096, "Looking at the files")
    return [json.loads(entry.facts) if entry else content(s) for entry, s in zip(entries, sources, strict=True)]
