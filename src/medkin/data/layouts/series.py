"""Sort each folder's DICOM files into series and single pictures, from their headers."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from medkin.data.layouts.folders import Folders, Located, valid_text
from medkin.data.layouts.memo import remembered
from medkin.data.layouts.selection import glob_expression
from medkin.data.layouts.walk import OTHER, File
from medkin.errors import UserError
from medkin.io.dicom_tags import NO_PICTURE, Tags
from medkin.io.phases import find_stacks, grouped
from medkin.io.planes import Plane, parallel_groups, stack
from medkin.io.source import READER_VERSION, Source
from medkin.io.volume import PLANES, Volume

REPEATS, LONE_SLICE = "repeated slices", "One slice, given alone,"


class _Header(NamedTuple):
    """`plane` is None unless the file may be a slice of a series."""

    file: File
    tags: Tags
    plane: Plane | None
    passed_over: str | None


class _Series(NamedTuple):
    """The slices of each series in a folder under its name, and why some other files are left out."""

    stacks: dict[str, list[_Header]]
    left_out: dict[File, str]


def find_dicom(
    files: list[File], cache: Path | None, version: int, include: Sequence[str]
) -> tuple[list[Located], Counter[str]]:
    """The sources among DICOM files, and how many files are passed over for each reason.

    A pattern of `include` that matches no scan is meant for the other pictures that it matches, and they count.
    """
    located: list[Located] = []
    passed_over: Counter[str] = Counter()
    for place, neighbours in groupby(_headers(files, cache, version, include), lambda header: header.file.place):
        headers = list(neighbours)
        stacks, left_out = _released_series(headers) if version == 1 else _series(headers, cache)
        stacked = set()
        for name, slices in stacks.items():
            if not all(header.passed_over for header in slices):
                # A folder's only series takes the folder's name.
                parts = (*place, name) if len(stacks) > 1 else place or (slices[0].file.path.parent.name,)
                uids = tuple(header.tags.SOPInstanceUID for header in slices) if version > 1 else ()
                located.append((place, replace(_source(parts, "series", slices), slice_uids=uids)))
                stacked |= {header.file.path for header in slices}
        for header in headers:
            if header.file.path in stacked:
                continue
            if reason := header.passed_over or left_out.get(header.file):
                passed_over[reason] += 1
            else:
                several = header.tags.is_multiframe or (version > 1 and header.tags.is_mosaic)
                parts = (*place, header.file.path.name)
                located.append((place, _source(parts, "volume" if several else "picture", [header])))
    return located, passed_over


def slice_numbers(series: Source) -> tuple[str, range]:
    """The plane of a series' files, and the number of each one's item where it is cut in that plane."""
    from medkin.io.dicom_header import read_tags

    files = series.files[0]
    ends = stack([read_tags(file).plane for file in (files[0], files[-1])], fill=False)
    if ends is None:
        raise UserError(f"The first and last slices of {series.id} do not stack. Give the table one row a series.")
    volume = Volume(np.empty(0), ends.affine)
    plane = volume.plane("acquired")
    is_forward = (volume.axes[2] == PLANES[plane][2]) == (ends.order[0] == 0)
    return plane, range(len(files))[:: 1 if is_forward else -1]


def lone_slice_notes(path: Path) -> list[str]:
    from medkin.io.dicom_header import read_tags

    tags = read_tags(path)
    if not tags.plane or tags.Modality not in ("MR", "PT") or tags.is_multiframe or tags.is_mosaic:
        return []
    return [f"{LONE_SLICE} has its own window or range, and not its series'. For the series' greys, give the folder."]


def _headers(files: list[File], cache: Path | None, version: int, include: Sequence[str]) -> Iterator[_Header]:
    if not files:
        return
    from medkin.io.dicom_header import read_tags  # Every scan imports this module, and few need pydicom.

    read = remembered(cache, "headers", read_tags, [file.path for file in files])
    every = [Tags(*map(sys.intern, values or ())) for values in read]  # Slices share most of their values.
    chosen: set[int] = set()
    for expression in map(glob_expression, include):
        matched = [i for i, file in enumerate(files) if expression.match(valid_text(file.relative))]
        if all(every[i].not_a_scan for i in matched):
            chosen.update(i for i in matched if every[i].not_a_scan != NO_PICTURE)
    for i, (file, tags) in enumerate(zip(files, every, strict=True)):
        reason = None if i in chosen else tags.not_a_scan
        alone = not tags.SeriesInstanceUID or tags.is_multiframe or (version > 1 and (reason or tags.is_mosaic))
        yield _Header(file, tags, None if alone else tags.plane, reason)


def _series(headers: list[_Header], cache: Path | None) -> _Series:
    """A series is named by its UID, and numbered if that has several stacks."""
    found = _Series({}, {})
    for uid, series in grouped((h for h in headers if h.plane), lambda h: h.tags.SeriesInstanceUID).items():
        stacks = []
        for _, own in sorted(grouped(series, lambda header: header.tags.PatientID).items()):
            own.sort(key=lambda header: len(header.file.path.name))  # Of x.dcm and x(1).dcm, the second is the repeat.

            def digests(wanted: list[int], own: list[_Header] = own) -> Iterator[str | None]:
                return remembered(cache, "pixels", _digest, [own[i].file.path for i in wanted])

            parts, repeats = find_stacks([header.tags for header in own], [header.plane for header in own], digests)
            stacks += [[own[i] for i in part] for part in parts]
            found.left_out.update({own[i].file: REPEATS for i in repeats})
        found.stacks.update({f"{uid}-{n}" if len(stacks) > 1 else uid: own for n, own in enumerate(stacks, 1)})
    return found


def _digest(path: Path) -> str | None:
    from medkin.io.dicom_frames import read_frames

    try:
        return read_frames(path, READER_VERSION)[0].digest
    except UserError:
        return None


def _released_series(headers: list[_Header]) -> _Series:
    """Under version 1, slices stack only if no place repeats, and a localiser's stack bears on the others' ids."""
    found = _Series({}, {})
    placed = ((header, header.plane) for header in headers if header.plane)
    alike = grouped(
        placed, lambda p: (p[0].tags.SeriesInstanceUID, p[0].tags.PatientID, p[0].tags.Rows, p[0].tags.Columns)
    )
    for (uid, *_), own in alike.items():
        for group in parallel_groups([plane for _, plane in own]):
            slices = [own[i][0] for i in group]
            if volume := stack([header.plane for header in slices], fill=True):
                name = f"{uid}-{slices[0].file.path.name}" if uid in found.stacks else uid
                found.stacks[name] = [slices[i] for i in dict.fromkeys(volume.order)]
                found.left_out.update({header.file: OTHER for header in slices})  # An even grid may skip some.
    return found


def _source(parts: Folders, kind: Literal["picture", "volume", "series"], headers: list[_Header]) -> Source:
    files, tags = tuple(header.file.path for header in headers), [header.tags for header in headers]
    names = (n for t in tags for n in (t.SOPInstanceUID, t.SeriesInstanceUID, t.StudyInstanceUID, t.AccessionNumber))
    path = files[0].parent if kind == "series" else files[0]
    aliases = tuple(filter(None, dict.fromkeys(names)))
    return Source("/".join(parts), kind, path, (files,), patient=tags[0].PatientID or None, aliases=aliases)
