"""List the image files and cases under a root."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from medkin.data.layouts.folders import Folders, is_hidden
from medkin.data.layouts.layout import Layout
from medkin.data.layouts.mask_names import is_mask_file
from medkin.data.layouts.memo import remembered
from medkin.data.layouts.selection import Selection
from medkin.errors import UserError
from medkin.io.formats import DICOM_SUFFIXES, RASTER_SUFFIXES, VOLUME_SUFFIXES, reading, sniff
from medkin.io.source import Source

HIDDEN, MASKS, OTHER = "hidden files", "masks", "other files"
LEFT_OUT = "files left out by --data.{}"
_NEVER_IMAGES = {".csv", ".tsv", ".txt", ".json", ".xml", ".md", ".xls", ".xlsx", ".pdf", ".zip", ".npy", ".bak"}
# Formats that hold images, so that a count of "other files" would hide part of a data set.
_UNSUPPORTED = re.compile(
    r"\.(hdr|img|mgz|mgh|mnc|gipl|par|rec|brik|vtk|vti|svs|ndpi|mrxs|scn|vsi|bif|isyntax|czi|lif|nd2|e2e|fda|fds"
    r"|h5|hdf5?|npy|mat|heic|avif|jxl|avi|mp4|mov|dcm)(\.gz)?$"
)


class File(NamedTuple):
    """An image or a mask, with the folders that lead to it and its `file_type`."""

    place: Folders
    path: Path
    type: str

    @property
    def relative(self) -> str:
        return "/".join((*self.place, self.path.name))


def file_type(path: Path) -> str | None:
    """`dicom`, `volume`, `raster`, another format, or None for a file that is no image."""
    if (kind := _named_type(path)) or path.suffix.lower() in _NEVER_IMAGES:
        return kind
    return _sniffed_type(path, *remembered(None, "formats", _format, [path]))


def _named_type(path: Path) -> str | None:
    name = path.name.lower()
    for kind, suffixes in (("raster", RASTER_SUFFIXES), ("volume", VOLUME_SUFFIXES), ("dicom", DICOM_SUFFIXES)):
        if name.endswith(suffixes):
            return kind
    return None


def _format(path: Path) -> str:
    return sniff(path) or ""


def _sniffed_type(path: Path, format: str | None, chosen: bool = False) -> str | None:
    """`format` is None if the file cannot be opened, and `chosen` says that --data.include names its extension."""
    if format is None:
        return "raster"  # It may be an image, and decoding it says what is wrong.
    # DICOM goes by any extension. Another format under a foreign one, such as a slide in .svs, is not a plain image.
    return format if format and (format == "dicom" or chosen or not path.suffix[1:].isalpha()) else None


def _why_no_image(path: Path) -> str:
    unsupported = _UNSUPPORTED.search(path.name.lower())
    return f"unsupported {unsupported[0]} files" if unsupported else OTHER


class Walk:
    """One pass over a tree.

    Attributes:
        files: The files that the selection lets count, but for those of the cases.
        left_out: The files that it does not.
        passed_over: How many entries are in neither `files` nor a case, for each reason.
        unreadable: One line for each folder or link that cannot be followed.
    """

    def __init__(self, root: Path, selection: Selection, cache: Path | None, layouts: Collection[Layout]) -> None:
        self._root, self._selection, self._layouts = root, selection, layouts
        self.files: list[File] = []
        self.left_out: list[File] = []
        self.cases: list[tuple[Folders, Source]] = []
        self.passed_over: Counter[str] = Counter()
        self.unreadable: dict[str, str] = {}
        self._visit(root, (), frozenset(map(str, root.resolve().parents)))
        self.files = list(self._with_types(cache))

    def _visit(self, folder: Path, place: Folders, above: frozenset[str]) -> None:
        """`above` holds the real paths that a link must not lead back to."""
        if (real := str(folder.resolve())) in above:
            self.passed_over["links that loop"] += 1
            return
        try:
            with reading(folder):
                files, subfolders = self._entries(folder, place)
                found = (layout.find_cases(folder, place, files, subfolders) for layout in self._layouts)
                cases: list[Source] = next(filter(None, found), [])
        except UserError as error:
            self._cannot_read(place, str(error))
            return
        if cases and self._add_cases(folder, place, cases):
            inside = (path for case in cases for path in case.all_files if path.is_relative_to(folder))
            used = {path.relative_to(folder).parts[0] for path in inside}
            subfolders = [name for name in subfolders if name not in used]
            for name in files:
                if name not in used and self._is_selected((*place, name)):
                    self.passed_over[MASKS if is_mask_file(name) else OTHER] += 1
            if cases[0].id == folder.name:
                self.passed_over["folders inside cases"] += len(subfolders)
                subfolders = []
        else:
            for name in files:
                self._add_file(place, folder / name)
        for name in subfolders:
            self._visit(folder / name, (*place, name), above | {real})

    def _entries(self, folder: Path, place: Folders) -> tuple[list[str], list[str]]:
        files, subfolders = [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_hidden(entry.name) and not self._selection.names_hidden(entry.name):
                    self._selection.left_out_by((*place, entry.name))  # To exclude it is needless, but no mistake.
                    self.passed_over[HIDDEN] += 1
                elif entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
                    problem = f"Cannot read {entry.path}: the link leads nowhere; mend or remove it."
                    self._cannot_read((*place, entry.name), problem)
                elif entry.is_dir():
                    subfolders.append(entry.name)
                elif entry.is_file():
                    files.append(entry.name)
                else:
                    self.passed_over[OTHER] += 1
        return sorted(files), sorted(subfolders)

    def _cannot_read(self, parts: Folders, problem: str) -> None:
        # A folder that no pattern includes may still hold files that one would.
        option = self._selection.left_out_by(parts) if parts else None
        if option == "exclude" or (option and Path(*parts).suffix):
            self.passed_over[LEFT_OUT.format(option)] += 1
        else:
            self.unreadable["/".join(parts) or self._root.name] = problem

    def _is_selected(self, parts: Folders) -> bool:
        if option := self._selection.left_out_by(parts):
            self.passed_over[LEFT_OUT.format(option)] += 1
        return not option

    def _add_file(self, place: Folders, path: Path) -> None:
        if not self._is_selected((*place, path.name)):
            self.left_out.append(File(place, path, "raster"))
        elif kind := _named_type(path):
            self.files.append(File(place, path, kind))
        elif path.suffix.lower() in _NEVER_IMAGES and not self._selection.names_suffix(path.suffix):
            self.passed_over[_why_no_image(path)] += 1
        else:
            self.files.append(File(place, path, ""))

    def _with_types(self, cache: Path | None) -> Iterator[File]:
        """The files that are images. Those whose names leave it open are judged by content."""
        formats = remembered(cache, "formats", _format, [file.path for file in self.files if not file.type])
        for place, path, kind in self.files:
            if own := kind or _sniffed_type(path, next(formats), self._selection.names_suffix(path.suffix)):
                yield File(place, path, own)
            else:
                self.passed_over[_why_no_image(path)] += 1

    def _add_cases(self, folder: Path, place: Folders, cases: list[Source]) -> bool:
        """Add those that count. Where --data.include picks only some channels, add none: they are plain volumes."""
        left_out_by = {
            path: self._selection.left_out_by(path.relative_to(self._root).parts)
            for case in cases
            for path in case.all_files
            if path.is_relative_to(self._root)
        }
        kept = []
        for case in cases:
            files = tuple(tuple(path for path in channel if not left_out_by[path]) for channel in case.files)
            if any(files) or not (any(case.files) or self._selection.left_out_by(place or (folder.name,))):
                lost = (old[0] for old, new in zip(case.files, files, strict=True) if old and not new)
                if any(left_out_by[path] == "include" for path in lost):
                    return False
                excluded = case.segmentation and left_out_by.get(case.segmentation) == "exclude"
                kept.append(replace(case, files=files, segmentation=None if excluded else case.segmentation))
        if not kept and None in left_out_by.values():
            return False
        used = {path for case in kept for path in case.all_files}
        self.passed_over.update(
            LEFT_OUT.format(option)
            for path, option in left_out_by.items()
            if option and path not in used and path.is_relative_to(folder)
        )
        self.cases += [(place, case) for case in kept]
        return True
