"""Files that a user drops on the page. They lie in a private folder only while one request reads them."""

import gzip
import mmap
import os
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from medkin.data.layouts.scan import scan
from medkin.data.options import DataOptions
from medkin.errors import UserError
from medkin.io.formats import GZIP, reading, sniff
from medkin.io.limits import Limits, limited
from medkin.io.source import Source

MOST_BYTES, MOST_FILES = 512 * 2**20, 2000
MOST_INFLATED_BYTES = 2**30
LIMITS = Limits(pixels=40_000_000, voxels=250_000_000, frames=MOST_FILES)
TOO_LARGE = f"An upload may have up to {MOST_BYTES // 2**20} MB in {MOST_FILES:,} files. For more, use `medkin search`."
CHUNK = 2**20
# Wider than what ITK's parsers take for these fields, wherever in the file they stand.
DATA_FILE = re.compile(rb"data ?file[ \t:=]*([^\n]{0,300})", re.IGNORECASE)
SKIPS = re.compile(rb"^(byte|line) ?skip", re.IGNORECASE | re.MULTILINE)

Files = Sequence[tuple[str, BinaryIO]]


@contextmanager
def received(files: Files, options: DataOptions) -> Iterator[tuple[Path, Source]]:
    """The path to give as a query, and the one source that is there, under the limits of an upload."""
    with TemporaryDirectory(prefix="medkin-") as private:
        folder = Path(private, "upload")
        folder.mkdir()
        try:
            images = images_among(save(files, folder))
            place = images[0] if len(images) == 1 else folder
            with limited(LIMITS):
                source, *others = scan(place, options).sources
            if others:
                raise UserError(f"These are {len(others) + 1:,} separate images. Give one picture, series or case.")
            with limited(LIMITS._replace(voxels=LIMITS.voxels // len(source.files))):
                yield place, source
        except UserError as error:
            message = str(error).replace(f"{folder}{os.sep}", "").replace(str(folder), "The upload")
            raise UserError(message) from None


def save(files: Files, folder: Path) -> list[Path]:
    """Each keeps its name, which may tell its channel or patient, but nothing of its path."""
    paths = []
    for number, (given, file) in enumerate(files):
        name = re.sub(r"[^\w .+()-]", "_", re.split(r"[/\\]", given)[-1]).strip(". ")
        path = folder / (name.encode()[-200:].decode(errors="ignore") or "file")
        while path.exists():
            path = path.with_name(f"{number}_{path.name}")
        with path.open("xb") as copy:
            shutil.copyfileobj(file, copy, CHUNK)
        paths.append(path)
    return paths


def images_among(paths: list[Path]) -> list[Path]:
    """The files that are images, once each has proved safe to read. The rest go, unless a header names them."""
    if not paths:
        raise UserError("No file was given.")
    formats, named = {path: sniff(path) for path in paths}, set()
    for path, format in formats.items():
        with reading(path):
            if format in ("nrrd", "metaimage"):
                named |= data_files(path, {other.name for other in paths})
            elif format in ("nifti", "dicom"):
                check_inflation(path, format)
    images = [path for path in paths if formats[path] and path.name not in named]
    if not images:
        raise UserError(f"{paths[0].name} is not an image that medkin reads. Give a picture, DICOM or a volume.")
    for path in paths:
        if not formats[path] and path.name not in named:
            path.unlink()
    return images


def data_files(header: Path, uploaded: set[str]) -> set[str]:
    """A header may name a file of pixels only if that came with it."""
    with header.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        names = {os.fsdecode(name.strip()) for name in DATA_FILE.findall(content)} - {"LOCAL"}
        if content[:4] == b"NRRD" and SKIPS.search(content):  # The whole stream would be inflated, however long.
            raise UserError("it skips bytes before its pixels; save it again as plain NRRD")
    if any(name not in uploaded or name.startswith("LIST") for name in names):
        raise UserError("its pixels are in another file; drop that one with it, or save them in one")
    return names


def check_inflation(path: Path, format: str) -> None:
    """Two readers inflate more than the pixels that a header states: gzip up to an offset, and deflated DICOM whole."""
    total = 0
    for chunk in inflated(path, format):
        if (total := total + len(chunk)) > MOST_INFLATED_BYTES:
            raise UserError(f"it unpacks to over {MOST_INFLATED_BYTES // 2**20:,} MB; shrink or split it")


def inflated(path: Path, format: str) -> Iterator[bytes]:
    from pydicom import filereader, uid

    with path.open("rb") as file, suppress(zlib.error, EOFError):  # Decoding says what is wrong.
        if format == "nifti" and file.peek(2).startswith(GZIP):
            with gzip.GzipFile(fileobj=file) as stream:
                yield from iter(lambda: stream.read(CHUNK), b"")
        elif format == "dicom":
            filereader.read_preamble(file, force=True)
            meta = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
            if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
                inflater = zlib.decompressobj(-zlib.MAX_WBITS)
                while not inflater.eof and (packed := inflater.unconsumed_tail or file.read(CHUNK)):
                    yield inflater.decompress(packed, CHUNK)


def brings_mask(place: Path, options: DataOptions) -> bool:
    """Whether the model's own pattern finds the image's mask among the files."""
    with suppress(UserError):
        return bool(options.mask_pattern) and scan(place, replace(options, include=[], exclude=[])).sources[0].is_masked
    return False
