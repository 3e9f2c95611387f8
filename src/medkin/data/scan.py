"""Find the pictures, volumes, DICOM series and BraTS cases under a root."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from medkin.data.brats import decathlon_case, find_cases
from medkin.data.folders import Folders, classes_of, is_hidden, is_mask_file, is_mask_folder, split_of
from medkin.errors import UserError
from medkin.imaging.formats import DICOM_SUFFIXES, NIFTI_SUFFIXES, RASTER_SUFFIXES, reading, sniff, stem
from medkin.imaging.source import Source

HIDDEN, MASKS, OTHER = "hidden files", "masks", "other files"
_NEVER_IMAGES = {".csv", ".tsv", ".txt", ".json", ".xml", ".md", ".xls", ".xlsx", ".pdf", ".zip", ".npy", ".bak"}

Placed = tuple[Folders, Source]


@dataclass
class Scan:
    """What lies under a root.

    Attributes:
        sources: Sorted by id.
        passed_over: How many entries are not samples, for each reason.
        unreadable: One line for each id that the scan itself finds broken. These are not among the sources.
    """

    sources: list[Source] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)
    unreadable: dict[str, str] = field(default_factory=dict)


def scan(root: Path, mask_pattern: str | None = None, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> Scan:
    """Scan a folder or take one file. Only DICOM files and those of no known extension are opened.

    Args:
        root: Class folders, any tree of images, BraTS cases, a DICOM series or one file.
        mask_pattern: Where each mask lies, from its image's folder. `{stem}` and `{name}` stand for the image's.
    """
    root, found = Path(os.path.normpath(Path(root).expanduser().absolute())), Scan()
    if not os.path.exists(root):  # noqa: PTH110  Path.exists raises where a parent cannot be entered.
        raise UserError(f"{root} does not exist; check the path.")
    if root.is_dir():
        placed = list(_walk(root, (), frozenset(map(str, root.resolve().parents)), found))
    else:
        placed = [((), source) for source in _lone_file(root)]
    if mask_pattern and placed:
        placed = _with_masks(placed, mask_pattern, found)
    if not placed:
        counts = ", ".join(f"{count} {reason}" for reason, count in sorted(found.passed_over.items()) if count)
        problem = next(iter(found.unreadable.values()), None)
        raise UserError(problem or f"{root} holds no images{f', only {counts}' if counts else ''}; check the path.")
    found.sources = sorted(_named(placed), key=lambda source: source.id)
    found.passed_over = +found.passed_over
    return found


def _walk(folder: Path, place: Folders, above: frozenset[str], found: Scan) -> Iterator[Placed]:
    """Each source with the folders that lead to it. `above` holds the real paths that a link must not lead back to."""
    if (real := str(folder.resolve())) in above:
        found.passed_over["links that loop"] += 1
        return
    in_masks = any(map(is_mask_folder, place))
    try:
        with reading(folder):
            files, subfolders = _entries(folder, place, found)
            cases = [] if in_masks else find_cases(folder, files, subfolders)
    except UserError as error:
        found.unreadable["/".join(place) or folder.name] = str(error)
        return

    if in_masks:
        found.passed_over[MASKS] += len(files)
    elif cases:
        paths = [path for case in cases for path in (*sum(case.files, ()), case.segmentation) if path]
        used = {path.relative_to(folder).parts[0] for path in paths if path.is_relative_to(folder)}
        subfolders = [name for name in subfolders if name not in used]
        found.passed_over.update(MASKS if is_mask_file(name) else OTHER for name in files if name not in used)
        if cases[0].id == folder.name:
            found.passed_over["folders inside cases"] += len(subfolders)
            subfolders = []
        yield from ((place, case) for case in cases)
    else:
        yield from _images(folder, place, files, found)
    for name in subfolders:
        yield from _walk(folder / name, (*place, name), above | {real}, found)


def _entries(folder: Path, place: Folders, found: Scan) -> tuple[list[str], list[str]]:
    files, subfolders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_hidden(entry.name):
                found.passed_over[HIDDEN] += 1
            elif entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
                problem = f"Cannot read {entry.path}: the link leads nowhere; mend or remove it."
                found.unreadable["/".join((*place, entry.name))] = problem
            elif entry.is_dir():
                subfolders.append(entry.name)
            elif entry.is_file():
                files.append(entry.name)
            else:
                found.passed_over[OTHER] += 1
    return sorted(files), sorted(subfolders)


def _images(folder: Path, place: Folders, files: list[str], found: Scan) -> Iterator[Placed]:
    prefix = "".join(f"{name}/" for name in place)
    sources, dicom = [], []
    for name in files:
        path = folder / name
        if not (family := _family(path)):
            found.passed_over[OTHER] += 1
        elif is_mask_file(name):
            found.passed_over[MASKS] += 1
        elif family == "dicom":
            dicom.append(path)
        else:
            sources.append(Source(prefix + name, "volume" if family == "nifti" else "picture", path, ((path,),)))
    yield from ((place, source) for source in sources)
    if dicom:
        from medkin.data.series import find_dicom

        sources = find_dicom(dicom)
        found.passed_over[OTHER] += len(dicom) - sum(len(source.files[0]) for source in sources)
        alone = [source.kind for source in sources].count("series") == 1
        for source in sources:  # A folder's only series takes the folder's name.
            own = alone and source.kind == "series"
            yield place, replace(source, id=("/".join(place) or folder.name) if own else prefix + source.id)


def _family(path: Path) -> str | None:
    """`dicom`, `nifti`, another format, or None for a file that is no image."""
    name = path.name.lower()
    for family, suffixes in (("raster", RASTER_SUFFIXES), ("nifti", NIFTI_SUFFIXES), ("dicom", DICOM_SUFFIXES)):
        if name.endswith(suffixes):
            return family
    suffix = path.suffix.lower()
    if suffix in _NEVER_IMAGES:
        return None
    try:
        format = sniff(path)
    except OSError:
        return "raster"  # It may be an image, and decoding it says what is wrong.
    # DICOM goes by any extension. Another format under a foreign one, such as a slide in .svs, is not a plain image.
    return format if format == "dicom" or not suffix[1:].isalpha() else None


def _lone_file(path: Path) -> list[Source]:
    family = _family(path) if path.is_file() else None
    if family == "dicom":
        from medkin.data.series import find_dicom

        return find_dicom([path])
    return [decathlon_case(path) or Source(path.name, "volume" if family == "nifti" else "picture", path, ((path,),))]


def _with_masks(placed: list[Placed], pattern: str, found: Scan) -> list[Placed]:
    masks = [_mask_path(source.path, pattern) for _, source in placed]
    if masks == [source.path for _, source in placed]:
        raise UserError(f"--data.mask_pattern {pattern} names the image itself; try {{stem}}_mask.png.")
    taken, kept = set(masks), []
    for (place, source), mask in zip(placed, masks, strict=True):
        if source.path in taken:
            found.passed_over[MASKS] += 1
        elif mask.is_file():
            kept.append((place, replace(source, masks=(mask,))))
        else:
            found.unreadable[source.id] = f"{source.path} has no mask at {mask}; add it or mend --data.mask_pattern."
    return kept


def _mask_path(path: Path, pattern: str) -> Path:
    try:
        relative = pattern.format(stem=stem(path.name), name=path.name)
    except (LookupError, ValueError, AttributeError) as error:
        raise UserError(f"--data.mask_pattern {pattern} may hold only {{stem}} and {{name}} in braces.") from error
    return Path(os.path.normpath((path if path.is_dir() else path.parent) / relative))


def _named(placed: list[Placed]) -> Iterator[Source]:
    """The sources with the splits and classes that their folders give, and with unique ids."""
    splits = {place: split_of(place) for place in {place for place, _ in placed}}
    tenants = Counter(place for place, _ in placed)
    homes = [_class_folders(place, source, tenants[place]) for place, source in placed]
    classes = classes_of(set(homes))
    copies = Counter(source.id for _, source in placed if source.kind == "brats")
    for (place, source), home in zip(placed, homes, strict=True):
        if source.kind != "brats":
            yield replace(source, label=classes[home], split=splits[place])
        elif copies[source.id] == 1:
            yield replace(source, split=splits[place])
        else:
            id = "/".join(place if place[-1:] == (source.id,) else (*place, source.id))
            yield replace(source, id=id, split=splits[place], aliases=(source.id, *source.aliases))


def _class_folders(place: Folders, source: Source, tenants: int) -> Folders:
    """The folders that may be classes: not one series' own, nor one named by DICOM's patient id or a UID."""
    if source.kind == "brats":
        return ()
    if source.kind == "series" and tenants == 1:
        place = place[:-1]
    if source.patient or source.aliases:
        return tuple(name for name in place if name != source.patient and name not in source.aliases)
    return place
