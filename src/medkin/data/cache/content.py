"""Cache keys from what files hold, whatever they are called."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from medkin.data.cache.store import Store
from medkin.io.itk import DETACHED_SUFFIXES, data_file
from medkin.io.source import Source
from medkin.user import digest

# A file system's clock may tick this slowly, so a newer file could change again without a new time.
SETTLED_SECONDS = 2


def files_of(source: Source) -> Iterator[Path]:
    """With the files of pixels that detached headers name."""
    for path in source.all_files:
        yield path
        with suppress(OSError):  # Decoding names the file and the cause.
            if path.name.lower().endswith(DETACHED_SUFFIXES) and (data := data_file(path)) and data.is_file():
                yield data


def file_hash(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return str(path)


def stamp(source: Source) -> str:
    """Changes whenever one of the source's files does."""
    marks: list[object] = [source.kind, source.layout, source.channels, source.member, source.boxes]
    for path in files_of(source):
        try:
            status = path.stat()
        except OSError:
            return digest(str(path), time.time())
        unsettled = time.time() if time.time() - status.st_ctime < SETTLED_SECONDS else False
        marks.append([str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, unsettled])
    return digest(marks)


def content(source: Source, hashed: Callable[[Path], str] = file_hash) -> str:
    # A case's name may tell its reader what its segmentation's values mean.
    case = source.id if source.layout else None
    marks: list[object] = [source.kind, source.layout, source.channels, source.member, case]
    marks += [[len(files) for files in source.files], bool(source.segmentation), len(source.masks)]
    marks += [] if source.boxes is None else [source.boxes]  # Indexes hold the keys of sources with masks.
    return digest([*marks, *map(hashed, files_of(source))])


def content_keys(sources: list[Source], cache: Path) -> list[str]:
    """A hash of each source's files. They are read again only when their size or times change."""
    hashed = lru_cache(1)(file_hash)  # The sources of one archive follow each other.

    def compute(places: list[int]) -> Iterator[tuple[np.ndarray, str]]:
        return ((np.empty(0), content(sources[i], hashed)) for i in places)

    entries = Store(cache, "files").fill([stamp(source) for source in sources], compute, 4096, "Looking at the files")
    return [json.loads(entry.facts) if entry else content(s) for entry, s in zip(entries, sources, strict=True)]
