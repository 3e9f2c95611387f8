"""Which of the files that are named like masks are masks.

A name is only a suspicion: `seg` is also a segmented neutrophil, and `mask` is worn. A file is a mask if it pairs off
with an image where masks are kept. The rest are judged, kind by kind, on the content of a few and on their neighbours.
"""

import glob
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

from medkin.data.layouts.folders import Folders, is_wrapper, valid_text
from medkin.data.layouts.mask_content import Content, content_of
from medkin.data.layouts.mask_endings import masks_by_ending
from medkin.data.layouts.mask_names import is_mask_file, is_mask_folder, mask_hint
from medkin.data.layouts.selection import glob_expression
from medkin.data.layouts.walk import File
from medkin.errors import UserError
from medkin.io.formats import stem
from medkin.io.source import READER_VERSION

_MASK_WORD = re.compile(r"(?:^|[ ._-])(?:masks?|segmentation|segm?|gt)(?![a-z])", re.I)
_IMAGE_WORD = re.compile(r"(?:^|[ ._-])(?:image|img|volume)(?![a-z])", re.I)


def find_masks(files: list[File], cases: list[File], excluded: list[str], version: int = READER_VERSION) -> set[File]:
    """The masks among `files`. A doubt is refused, with the options that settle it either way.

    Args:
        cases: The cases, which are images for certain.
        excluded: The patterns of `--data.exclude`.
        version: As `--data.reader_version`.
    """
    mask_folders = {place: _mask_folder(place) for place in {file.place for file in files}}
    candidates = [file for file in files if mask_folders[file.place] or is_mask_file(file.path.name)]
    named_like_masks = set(candidates)
    others = [file for file in files if file not in named_like_masks]
    masks, doubtful = masks_by_ending(others) if version > 1 else (set(), [])
    if not candidates and not doubtful:
        return masks
    images = _Images([file for file in others if file not in masks] + cases)
    masks |= _beside_their_images(files, candidates) | images.paired(candidates, mask_folders)

    # One kind holds, say, every patient's folder `masks`, so the files opened do not grow with the patients.
    kinds: dict[tuple, list[File]] = defaultdict(list)
    for file in candidates:
        if file not in masks:
            folder = mask_folders[file.place]
            kinds[len(folder), re.sub(r"\d+", "", "".join(folder[-1:])), mask_word(file.path.name)].append(file)
    for kind in kinds.values():
        if (are_masks := images.are_masks(kind, mask_folders[kind[0].place])) is None:
            doubtful += kind
        elif are_masks:
            masks.update(kind)
    if doubtful:
        raise UserError(_doubt_message(doubtful, masks, files, excluded))
    return masks


def mask_word(name: str) -> str:
    """The part of a file's name that suggests a mask, such as `_seg`, or the empty string."""
    words = _MASK_WORD.findall(stem(name)) if is_mask_file(name) else []
    return words[-1] if words else ""


def image_stems(name: str) -> list[str]:
    """A file's stem, then what an image and its mask have in common: `x` for `x_mask_2`, `mask_x` and `image_x`."""
    own = stem(name).lower()
    words = list((_MASK_WORD if is_mask_file(name) else _IMAGE_WORD).finditer(own))
    if not words:
        return [own]
    before, after = own[: words[-1].start()], own[words[-1].end() :]
    return [own, before, before + after] if before and after else [own, before or after.lstrip(" ._-")]


def _mask_folder(place: Folders) -> Folders:
    """The path to the innermost folder that is named like one of masks, if any is."""
    return next((place[: i + 1] for i in reversed(range(len(place))) if is_mask_folder(place[i])), ())


def _beside_their_images(files: list[File], candidates: list[File]) -> set[File]:
    """Those such as x_mask.png and mask_x.png, where the same folder has x.png or image_x.png."""
    named = [file for file in candidates if is_mask_file(file.path.name)]
    places = {file.place for file in named}
    names: set[tuple[Folders, str]] = set()
    for file in files:
        if file.place in places:
            own = [stem(file.path.name).lower()] if is_mask_file(file.path.name) else image_stems(file.path.name)
            names.update((file.place, name) for name in own)
    return {file for file in named if any((file.place, name) in names for name in image_stems(file.path.name)[1:])}


class _Images:
    """The files that nothing suggests are masks."""

    def __init__(self, files: list[File]) -> None:
        self._files = files
        self._names = {(_unwrapped(file.place), name) for file in files for name in image_stems(file.path.name)}
        self._stems = Counter(stem(file.path.name).lower() for file in files)
        self._places = {file.place for file in files}
        self._subfolders: dict[Folders, set[str]] = defaultdict(set)
        for place in self._places:
            for depth, name in enumerate(place):
                self._subfolders[place[:depth]].add(name)

    @cached_property
    def _content(self) -> Content:
        return content_of([file.path for file in self._files])

    def paired(self, candidates: list[File], mask_folders: dict[Folders, Folders]) -> set[File]:
        """All of each folder that mostly mirrors the images, as masks/a/1.png does a/1.png or images/a/1.png."""
        folders = defaultdict(list)
        for file in candidates:
            if mask_folder := mask_folders[file.place]:
                folders[mask_folder].append(file)
        masks = set()
        for mask_folder, files in folders.items():
            # Among class folders, the names 1.png and 2.png also pair off with any such files that lie loose.
            if files[0].place == mask_folder and not all(map(is_wrapper, self._subfolders.get(mask_folder[:-1], ()))):
                continue
            places = (_unwrapped(mask_folder[:-1] + file.place[len(mask_folder) :]) for file in files)
            pairs = sum(
                any((place, name) in self._names for name in image_stems(file.path.name))
                for place, file in zip(places, files, strict=True)
            )
            if 2 * pairs > len(files):
                masks.update(files)
        return masks

    def are_masks(self, files: list[File], mask_folder: Folders) -> bool | None:
        """Whether files of one kind, which pair off with no image in the usual places, are masks. None is a doubt."""
        content = content_of([file.path for file in files])
        siblings = self._subfolders.get(mask_folder[:-1], set()) if mask_folder else set()
        under_images = bool(mask_folder) and not siblings and mask_folder[:-1] in self._places
        beside_images = under_images or any(map(is_wrapper, siblings))
        if content == Content.UNCLEAR:
            return None
        if content == Content.PICTURE:
            # Class folders often count from 1 alike, so a shared number says nothing against the pixels.
            return None if beside_images or self._share_names(files, numbers=False) else False
        if beside_images or not siblings:
            return True if self._files or content != Content.FLAT else None
        if content == Content.UNREADABLE and files[0].type != "raster":
            return True  # Such as contours in DICOM, or one volume a label.
        if content not in (Content.UNREADABLE, self._content):
            return True
        # The pixels are just like the images', so only the place is left: one of several classes.
        return False if len(siblings) > 1 and not self._share_names(files, numbers=True) else None

    def _share_names(self, files: list[File], numbers: bool) -> bool:
        """Whether most share their name with exactly one image."""
        sharing = sum(
            any(self._stems[name] == 1 and (numbers or not name.isdecimal()) for name in image_stems(file.path.name))
            for file in files
        )
        return 2 * sharing > len(files)


def _unwrapped(place: Folders) -> Folders:
    return tuple(name for name in place if not is_wrapper(name))


def _doubt_message(doubtful: list[File], masks: set[File], files: list[File], excluded: list[str]) -> str:
    unsure = set(doubtful)
    as_masks = _patterns(doubtful, [file for file in files if file not in masks and file not in unsure])
    sure = _patterns(sorted(masks), [file for file in files if file not in masks])
    as_images = "--data.include '*'" + (f" {_exclude_option(excluded + sure)}" if sure else "")
    others = f"and {len(doubtful) - 1:,} more are named like masks" if len(doubtful) > 1 else "is named like a mask"
    return (
        f"{valid_text(doubtful[0].relative)} {others}, but may not be. To use such files as images, pass "
        f"{as_images}; to leave them out, pass {_exclude_option(excluded + as_masks)}"
    )


def _exclude_option(patterns: list[str]) -> str:
    return "--data.exclude " + " ".join(shlex.quote(valid_text(pattern)) for pattern in patterns)


def _patterns(files: list[File], others: list[File]) -> list[str]:
    """Few patterns that between them match all of `files` and none of `others`."""
    paths = [valid_text(file.relative) for file in others]
    chosen: dict[str, re.Pattern[str]] = {}
    too_wide: set[str] = set()
    for file in files:
        if any(expression.match(valid_text(file.relative)) for expression in chosen.values()):
            continue
        for pattern in _patterns_for(file):
            if pattern not in too_wide and not any(map((expression := glob_expression(pattern)).match, paths)):
                chosen[pattern] = expression
                break
            too_wide.add(pattern)
    return list(chosen)


def _patterns_for(file: File) -> Iterable[str]:
    """From the widest to the file's own path."""
    mask_folder, name = _mask_folder(file.place), glob.escape(file.path.name)
    if mask_folder:
        if len(mask_folder) > 1:
            yield f"*/{glob.escape(mask_folder[-1])}/*"
        yield f"{glob.escape('/'.join(mask_folder))}/*"
    folder = "".join(f"{glob.escape(part)}/" for part in file.place)
    if word := mask_word(file.path.name) or mask_hint(file.path.name):
        shape = f"{word}*" if name.startswith(word) else f"*{word}*"
        yield from (shape, folder + shape)
    yield from (f"./{path}" for path in (re.sub(r"\d+", "*", folder + name), folder + name))
