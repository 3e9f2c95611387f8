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

from medkin.data.layouts.folders import (
    Folders,
    image_stems,
    is_mask_file,
    is_mask_folder,
    is_wrapper,
    mask_word,
    valid_text,
)
from medkin.data.layouts.mask_content import Content, content_of
from medkin.data.layouts.selection import glob_expression
from medkin.data.layouts.walk import File
from medkin.errors import UserError
from medkin.io.formats import stem


def find_masks(files: list[File], cases: list[File], excluded: list[str]) -> set[File]:
    """The masks among `files`. A doubt is refused, with the options that settle it either way.

    Args:
        cases: The cases, which are images for certain.
        excluded: The patterns of `--data.exclude`.
    """
    homes = {place: _mask_folder(place) for place in {file.place for file in files}}
    suspects = [file for file in files if homes[file.place] or is_mask_file(file.path.name)]
    if not suspects:
        return set()
    suspected = set(suspects)
    images = _Images([file for file in files if file not in suspected] + cases)
    masks = _beside_their_images(files, suspects) | images.paired(suspects, homes)

    # One kind holds, say, every patient's folder `masks`, so the files opened do not grow with the patients.
    kinds: dict[tuple, list[File]] = defaultdict(list)
    for file in suspects:
        if file not in masks:
            home = homes[file.place]
            kinds[len(home), re.sub(r"\d+", "", "".join(home[-1:])), mask_word(file.path.name)].append(file)
    doubtful = []
    for kind in kinds.values():
        if (verdict := images.judge(kind, homes[kind[0].place])) is None:
            doubtful += kind
        elif verdict:
            masks.update(kind)
    if doubtful:
        raise UserError(_doubt(doubtful, masks, files, excluded))
    return masks


def _mask_folder(place: Folders) -> Folders:
    """The path to the innermost folder that is named like one of masks, if any is."""
    return next((place[: i + 1] for i in reversed(range(len(place))) if is_mask_folder(place[i])), ())


def _beside_their_images(files: list[File], suspects: list[File]) -> set[File]:
    """Those such as x_mask.png and mask_x.png, where the same folder has x.png or image_x.png."""
    named = [file for file in suspects if is_mask_file(file.path.name)]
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

    def paired(self, suspects: list[File], homes: dict[Folders, Folders]) -> set[File]:
        """All of each folder that mostly mirrors the images, as masks/a/1.png does a/1.png or images/a/1.png."""
        folders = defaultdict(list)
        for file in suspects:
            if home := homes[file.place]:
                folders[home].append(file)
        masks = set()
        for home, files in folders.items():
            # Among class folders, the names 1.png and 2.png also pair off with any such files that lie loose.
            if files[0].place == home and not all(map(is_wrapper, self._subfolders.get(home[:-1], ()))):
                continue
            places = (_unwrapped(home[:-1] + file.place[len(home) :]) for file in files)
            pairs = sum(
                any((place, name) in self._names for name in image_stems(file.path.name))
                for place, file in zip(places, files, strict=True)
            )
            if 2 * pairs > len(files):
                masks.update(files)
        return masks

    def judge(self, files: list[File], home: Folders) -> bool | None:
        """Whether files of one kind, which pair off with no image in the usual places, are masks. None is a doubt."""
        content = content_of([file.path for file in files])
        siblings = self._subfolders.get(home[:-1], set()) if home else set()
        beside_images = any(map(is_wrapper, siblings)) or (bool(home) and not siblings and home[:-1] in self._places)
        if content == Content.UNCLEAR:
            return None
        if content == Content.PICTURE:
            # Class folders often count from 1 alike, so a shared number says nothing against the pixels.
            return None if beside_images or self._are_twins(files, numbers=False) else False
        if beside_images or not siblings:
            return True if self._files or content != Content.FLAT else None
        if content == Content.UNREADABLE and files[0].type != "raster":
            return True  # Such as contours in DICOM, or one volume a label.
        if content not in (Content.UNREADABLE, self._content):
            return True
        # The pixels are just like the images', so only the place is left: one of several classes.
        return False if len(siblings) > 1 and not self._are_twins(files, numbers=True) else None

    def _are_twins(self, files: list[File], numbers: bool) -> bool:
        """Whether most share their name with exactly one image."""
        twins = sum(
            any(self._stems[name] == 1 and (numbers or not name.isdecimal()) for name in image_stems(file.path.name))
            for file in files
        )
        return 2 * twins > len(files)


def _unwrapped(place: Folders) -> Folders:
    return tuple(name for name in place if not is_wrapper(name))


def _doubt(doubtful: list[File], masks: set[File], files: list[File], excluded: list[str]) -> str:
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


def _patterns(files: list[File], spared: list[File]) -> list[str]:
    """Few patterns that between them match all of `files` and none of `spared`."""
    paths = [valid_text(file.relative) for file in spared]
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
    home, name = _mask_folder(file.place), glob.escape(file.path.name)
    if home:
        if len(home) > 1:
            yield f"*/{glob.escape(home[-1])}/*"
        yield f"{glob.escape('/'.join(home))}/*"
    folder = "".join(f"{glob.escape(part)}/" for part in file.place)
    if word := mask_word(file.path.name):
        shape = f"{word}*" if name.startswith(word) else f"*{word}*"
        yield from (shape, folder + shape)
    yield from (f"./{path}" for path in (re.sub(r"\d+", "*", folder + name), folder + name))
