"""Find the pictures, volumes, DICOM series and cases under a root."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Literal

from medkin.data.layouts.bids import beside_bids_scans
from medkin.data.layouts.folder_labels import with_folder_labels
from medkin.data.layouts.folders import NOTHING_KNOWN, Known, Located, valid_text
from medkin.data.layouts.layout import LAYOUTS
from medkin.data.layouts.mask_detection import find_masks
from medkin.data.layouts.mask_names import is_mask_file
from medkin.data.layouts.mask_pattern import MaskPattern, namesakes
from medkin.data.layouts.medmnist import archive_of
from medkin.data.layouts.modalities import Cases, channel_files, join_channels
from medkin.data.layouts.selection import Selection
from medkin.data.layouts.series import find_dicom, lone_slice_notes
from medkin.data.layouts.walk import MASKS, File, Walk, file_type
from medkin.data.options import DataOptions
from medkin.errors import UserError
from medkin.io.dicom_tags import PICTURES_BUT_NO_SCANS
from medkin.io.formats import IMAGE_SUFFIXES, VOLUME_FORMATS
from medkin.io.source import Source


@dataclass
class Scan:
    """What lies under a root.

    Attributes:
        sources: Sorted by id.
        passed_over: How many entries are not samples, for each reason.
        unreadable: One line for each id that the scan itself finds broken. These are not among the sources.
        modalities: The endings by which files were joined into cases, if any were.
        notes: What the paths were taken to mean, a line each.
    """

    sources: list[Source] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)
    unreadable: dict[str, str] = field(default_factory=dict)
    modalities: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def scan(root: Path, options: DataOptions, cache: Path | None = None, known: Known = NOTHING_KNOWN) -> Scan:
    """Scan a folder, or take one file, which is always an image and brings any other channels of its case.

    The files opened are DICOM files, those of no known extension, and a few where a name leaves open what is a mask.

    Args:
        root: Class folders, any tree of images, cases, a DICOM series or one file.
        cache: Where what is read of DICOM headers is kept for the next scan.
        known: Settles which folders are classes and which patients, where a fitted model reads them.
    """
    root = Path(os.path.normpath(Path(root).expanduser().absolute()))
    # Path.exists raises where a parent cannot be entered.
    if not os.path.exists(archive_of(root) or root):  # noqa: PTH110
        raise UserError(f"{valid_text(str(root))} does not exist; check the path.")
    pattern, found = MaskPattern(options.mask_pattern) if options.mask_pattern else None, Scan()
    if root.is_dir():
        located, left_out = _scan_folder(root, pattern, options, cache, found)
        if [source.kind for _, source in located] == ["series"]:
            for channel in channel_files(root, options.modalities)[1:]:
                located += _scan_folder(channel, None, options, cache, Scan())[0]
    else:
        located, left_out = _lone_file(root, options, found), namesakes(root) if pattern else []
    cases = join_channels(located, options.modalities) if options.reader_version > 1 else Cases(located)
    found.modalities = cases.endings
    found.passed_over["files that are none of --data.modalities"] += len(cases.others)
    located = _with_masks(cases, left_out, pattern, found) if pattern and cases.located else cases.located
    found.unreadable = {valid_text(id): valid_text(problem) for id, problem in found.unreadable.items()}
    found.passed_over = +found.passed_over
    if not located:
        raise UserError(next(iter(found.unreadable.values()), None) or _no_images(root, found))
    sources = with_folder_labels(located, found.notes, options, known)
    found.sources = sorted(_with_valid_names(sources), key=lambda source: source.id)
    return found


def _no_images(root: Path, found: Scan) -> str:
    counts = ", ".join(f"{count} {reason}" for reason, count in sorted(found.passed_over.items()))
    usable = [reason for reason in (MASKS, *PICTURES_BUT_NO_SCANS) if found.passed_over[reason]]
    remedy = f", or pass --data.include '*' if the {usable[0]} are images" if usable else ""
    return f"{valid_text(str(root))} holds no images{f', only {counts}' if counts else ''}; check the path{remedy}."


def _scan_folder(
    root: Path, pattern: MaskPattern | None, options: DataOptions, cache: Path | None, found: Scan
) -> tuple[list[Located], list[Path]]:
    """The sources, and the files that the selection leaves out."""
    selection, version = Selection(options.include, options.exclude), options.reader_version
    walk = Walk(root, selection, cache, () if options.modalities else LAYOUTS.values())
    found.passed_over, found.unreadable = walk.passed_over, walk.unreadable
    files, cases = walk.files, [File(place, case.path, "case") for place, case in walk.cases]
    if everything := files + walk.left_out + cases:
        selection.refuse_unused(root, valid_text(min(file.relative for file in everything)))
    beside = beside_bids_scans(files, selection.include) if version > 1 else {}
    found.passed_over.update(beside.values())
    files = [file for file in files if file not in beside]
    if pattern:
        series = {file.path.parent for file in files if file.type == "dicom"}
        named = pattern.masks_among(
            [*(file.path for file in files + cases), *series, *_images_among([file.path for file in walk.left_out])]
        )
        files = [file for file in files if file.path not in named]
    if not selection.include:
        masks = find_masks(files, cases, selection.exclude, version)
        files = [file for file in files if file not in masks]
    found.passed_over[MASKS] += len(walk.files) - len(beside) - len(files)
    dicom, no_scans = find_dicom([file for file in files if file.type == "dicom"], cache, version, selection.include)
    found.passed_over += no_scans
    others = [(file.place, _source(file)) for file in files if file.type != "dicom"]
    return walk.cases + dicom + others, [file.path for file in walk.left_out]


def _source(file: File) -> Source:
    kind: Literal["volume", "picture"] = "volume" if file.type in ("volume", *VOLUME_FORMATS) else "picture"
    return Source(file.relative, kind, file.path, ((file.path,),))


def _lone_file(path: Path, options: DataOptions, found: Scan) -> list[Located]:
    """The cases that it holds whole, or else the file as an image, with any other channels of its case."""
    whole = archive_of(path) or path
    cases = [case for layout in LAYOUTS.values() for case in layout.find_cases(whole.parent, (), [whole.name], [])]
    if own := [case for case in cases if case.files == ((whole,),) and path in (whole, case.path)]:
        return [((), case) for case in own]
    if whole != path:
        raise UserError(f"{whole} has no image {path.relative_to(whole)}. Name one such as {cases[0].id}.")
    located = []
    for channel in channel_files(path, options.modalities):
        file = File((), channel, (channel.is_file() and file_type(channel)) or "raster")
        dicom = find_dicom([file], None, options.reader_version, ["*"])[0] if file.type == "dicom" else []
        found.notes += lone_slice_notes(channel) if dicom else []
        located += dicom or [((), _source(file))]  # Decoding says why one has no picture.
    return located


def _images_among(paths: list[Path]) -> list[Path]:
    return [path for path in paths if path.name.lower().endswith(IMAGE_SUFFIXES) and not is_mask_file(path.name)]


def _with_masks(cases: Cases, left_out: list[Path], pattern: MaskPattern, found: Scan) -> list[Located]:
    """`left_out` are files that are not sources. An image among them keeps its own masks from its neighbours."""
    located, left_out = cases.located, left_out + [source.path for source in cases.others]
    own_paths = [cases.named_by.get(source.id, [source.path]) for _, source in located]
    paths = list(chain.from_iterable(own_paths))
    if all(pattern.path(path) == path for path in paths):
        raise UserError(f"--data.mask_pattern {pattern.pattern} names the image itself; try {{stem}}_mask.png.")
    if others := set(_images_among(left_out)):
        others -= pattern.masks_among([*paths, *others])
    masks, kept = pattern.masks([*paths, *others]), []
    for (place, source), own in zip(located, own_paths, strict=True):
        if own_masks := tuple(dict.fromkeys(mask for path in own for mask in masks.get(path, ()))):
            kept.append((place, replace(source, masks=own_masks)))
        else:
            where = pattern.path(source.path)
            found.unreadable[source.id] = f"{source.path} has no mask at {where}; add it or mend --data.mask_pattern."
    return kept


def _with_valid_names(sources: list[Source]) -> Iterator[Source]:
    """Names that are not UTF-8 can be neither printed nor stored. The paths stay as they are."""
    taken = {source.id for source in sources}
    for source in sources:
        if (id := valid_text(source.id)) != source.id:
            while id in taken:  # Another file's name may hold the very backslash.
                id += "~"
            taken.add(id)
        label, patient = (valid_text(name) if name else name for name in (source.label, source.patient))
        aliases = tuple(map(valid_text, source.aliases))
        same = (id, label, patient, aliases) == (source.id, source.label, source.patient, source.aliases)
        yield source if same else replace(source, id=id, label=label, patient=patient, aliases=aliases)
