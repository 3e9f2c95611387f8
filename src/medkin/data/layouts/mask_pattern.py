"""`--data.mask_pattern`: which files are each image's masks."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from medkin.data.layouts.folders import is_hidden
from medkin.data.layouts.mask_names import is_mask_file
from medkin.errors import UserError
from medkin.io.formats import IMAGE_SUFFIXES, stem

LESION_NUMBER = re.compile(r"(?:[ _-]|(?<=mask))\d{1,3}$", re.I)
# Where a name may be cut: anywhere but inside a number or a word, so that 1* does not take 10_mask.png.
WORD_EDGE = re.compile(r"(?!(?<=\d)\d)(?!(?<=[^\W\d_])[^\W\d_])")


def first_lesion(name: str) -> str | None:
    """`x_mask.png` for `x_mask_2.png`, and None for a name with no such number."""
    start = stem(name)
    number = LESION_NUMBER.search(start)
    return start[: number.start()] + name[len(start) :] if number else None


def files_in(folder: Path) -> list[str]:
    """The visible files' names, in order. A folder that is missing has none."""
    return sorted(name for name in next(os.walk(folder), ("", [], []))[2] if not is_hidden(name))


def namesakes(image: Path) -> list[Path]:
    """The files beside an image whose names hold its own, and whose masks could be taken for its masks."""
    own = re.compile(rf"(?<!\d){re.escape(stem(image.name))}(?!\d)")
    return [image.with_name(name) for name in files_in(image.parent) if own.search(name)]


class MaskPattern:
    """A path from an image's folder, with `{stem}`, `{name}` and `*`.

    Each folder of masks is listed once, and each name in it is searched for an image's, so the time is linear.
    """

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        try:
            pattern.format(stem="x", name="x")
        except (LookupError, ValueError, AttributeError) as error:
            raise UserError(f"--data.mask_pattern {pattern} may hold only {{stem}} and {{name}} in braces.") from error
        self._folder, name = os.path.split(pattern)
        own = re.search(r"\{.*\}", name)
        before, self._own, after = (name[: own.start()], own[0], name[own.end() :]) if own else (name, "", "")
        self._before, self._after = (re.compile(".*".join(map(re.escape, part.split("*")))) for part in (before, after))
        self._open_start, self._open_end = before.endswith("*"), after.startswith("*")

    def path(self, image: Path) -> Path:
        """Where the image's first mask should be."""
        return Path(os.path.normpath(_image_folder(image) / _filled(self.pattern, image)))

    def masks(self, images: Iterable[Path]) -> dict[Path, tuple[Path, ...]]:
        """Each image's masks, if it has any. None of the images is one."""
        images = set(images)
        found = defaultdict(list)
        for mask, owners in self._owners(images).items():
            if mask not in images:
                for image in owners:
                    found[image].append(mask)
        # A file system may ignore letter case, which its listing does not show.
        unlisted = {image: [path] for image in images - found.keys() if (path := self.path(image)) not in images}
        found.update((image, paths) for image, paths in unlisted.items() if paths[0].is_file())
        return {image: tuple(sorted(masks, key=lambda mask: (len(mask.name), mask))) for image, masks in found.items()}

    def masks_among(self, files: Iterable[Path]) -> set[Path]:
        """The files that are another's mask.

        `{stem}_*` also fits the image a_2.png beside a.png. A mask of its own shows that it is an image.
        """
        owners = self._owners(set(files))
        with_own_mask = {own[0] for own in owners.values() if len(own) == 1}
        return {
            path
            for path, own in owners.items()
            if path not in with_own_mask or is_mask_file(path.name) or all(image.parent != path.parent for image in own)
        }

    def _owners(self, images: set[Path]) -> dict[Path, list[Path]]:
        """For each file that fits, its images. A longer name wins, and a first lesion wins over a further one."""
        images_by_folder: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        folders = cache(self._folders)
        for image in images:
            for folder in folders(_image_folder(image), _filled(self._folder, image)):
                images_by_folder[folder][_filled(self._own, image)].append(image)
        owners = {}
        for folder, by_name in images_by_folder.items():
            # One query among many files looks only at the few that hold its name.
            wanted = stem(next(iter(by_name))) if len(by_name) == 1 else ""
            for name in files_in(folder):
                if wanted not in name or (self.pattern.endswith("*") and not name.lower().endswith(IMAGE_SUFFIXES)):
                    continue
                path = folder / name
                for part in (*self._image_names(name), *self._image_names(first_lesion(name))):
                    if own := [image for image in by_name.get(part, ()) if image != path]:
                        owners[path] = own
                        break
        return owners

    def _folders(self, start: Path, relative: str) -> list[Path]:
        if "*" not in self._folder:
            return [Path(os.path.normpath(start / relative))]
        wild = "*".join(map(glob.escape, os.path.normpath(start / relative).split("*")))
        return [Path(folder) for folder in glob.glob(wild + os.sep)]  # noqa: PTH207  Path.glob takes no absolute pattern.

    def _image_names(self, name: str | None) -> list[str]:
        """The parts of a file's name that could be an image's, the longest first."""
        if name is None:
            return []
        if not self._own:
            return [""] if self._before.fullmatch(name) else []
        starts = [i for i in _cuts(name, self._open_start) if self._before.fullmatch(name, 0, i)]
        ends = [i for i in _cuts(name, self._open_end) if self._after.fullmatch(name, i)] if starts else []
        return sorted((name[start:end] for start in starts for end in ends if start < end), key=len, reverse=True)


def _cuts(name: str, beside_wildcard: bool) -> Iterator[int]:
    return (edge.start() for edge in WORD_EDGE.finditer(name)) if beside_wildcard else iter(range(len(name) + 1))


def _image_folder(image: Path) -> Path:
    return image if image.is_dir() else image.parent


def _filled(template: str, image: Path) -> str:
    return template.format(stem=stem(image.name), name=image.name)
