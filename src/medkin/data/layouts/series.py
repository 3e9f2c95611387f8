"""Sort one folder's DICOM files into series and single pictures, from their headers."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from medkin.data.layouts.folders import Located
from medkin.data.layouts.walk import OTHER, File
from medkin.errors import UserError
from medkin.io.formats import DICOM_SUFFIXES, reading
from medkin.io.planes import Plane, stack
from medkin.io.source import Source

_ALIASES = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "AccessionNumber")


@dataclass(frozen=True, slots=True)
class _Header:
    path: Path
    patient: str | None = None
    aliases: tuple[str, ...] = ()
    series: str = ""
    size: tuple[int, int] | None = None
    frames: int = 1
    plane: Plane | None = None


def find_dicom(files: list[File], cache: Path | None, version: int, forced: bool) -> tuple[list[Located], Counter[str]]:
    """The sources among DICOM files, and how many files are passed over for each reason."""
    located: list[Located] = []
    for place, neighbours in groupby(files, lambda file: file.place):
        sources = _in_folder([file.path for file in neighbours])
        alone = [source.kind for source in sources].count("series") == 1
        for source in sources:  # A folder's only series takes the folder's name.
            own = alone and source.kind == "series"
            id = ("/".join(place) or source.path.name) if own else "/".join((*place, source.id))
            located.append((place, replace(source, id=id)))
    return located, Counter({OTHER: len(files) - sum(len(source.files[0]) for _, source in located)})


def _in_folder(paths: list[Path]) -> list[Source]:
    """A picture's id is its file's name, and a series' id is its UID. Reports with no extension are left out."""
    singles: list[_Header] = []
    groups: dict[tuple, list[list[_Header]]] = defaultdict(list)
    for header in filter(None, map(_header, paths)):
        if not (header.series and header.plane and header.frames == 1):
            singles.append(header)
            continue
        # A localiser may share its series' UID, but not its plane.
        stacks = groups[header.series, header.patient, header.size]
        for own in stacks:
            if own[0].plane and header.plane.is_parallel(own[0].plane):
                own.append(header)
                break
        else:
            stacks.append([header])

    sources: dict[str, Source] = {}
    for headers in (own for stacks in groups.values() for own in stacks):
        if not (volume := stack([header.plane for header in headers])):
            singles += headers
            continue
        first = headers[0]
        name = first.series if first.series not in sources else f"{first.series}-{first.path.name}"
        files = tuple(headers[index].path for index in dict.fromkeys(volume[0]))
        aliases = tuple(dict.fromkeys(alias for header in headers for alias in header.aliases))
        sources[name] = Source(name, "series", first.path.parent, (files,), patient=first.patient, aliases=aliases)
    return [*sources.values(), *map(_single, singles)]


def _single(header: _Header) -> Source:
    path, frames, patient, aliases = header.path, header.frames, header.patient, header.aliases
    return Source(path.name, "volume" if frames > 1 else "picture", path, ((path,),), patient=patient, aliases=aliases)


def _header(path: Path) -> _Header | None:
    import pydicom

    from medkin.io.dicom import plane

    try:
        with reading(path):
            dataset = pydicom.dcmread(path, force=True, stop_before_pixels=True)
            kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
            is_report = "Rows" not in dataset and kind and "Image" not in kind.name
            if is_report and not path.name.lower().endswith(DICOM_SUFFIXES):
                return None
            text = {keyword: str(dataset.get(keyword) or "").strip() for keyword in ("PatientID", *_ALIASES)}
            return _Header(
                path,
                text["PatientID"] or None,
                tuple(text[keyword] for keyword in _ALIASES if text[keyword]),
                text["SeriesInstanceUID"],
                (dataset.get("Rows"), dataset.get("Columns")),
                int(dataset.get("NumberOfFrames") or 1),
                plane(dataset),
            )
    except UserError:
        return _Header(path)  # Decoding it says what is wrong.
