"""Masks whose names are their images' with an ending, such as x_lesion.bmp, and which only their pixels give away."""

import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from medkin.data.layouts.mask_content import Content, content_of
from medkin.data.layouts.mask_names import mask_hint
from medkin.data.layouts.walk import File
from medkin.io.formats import stem

# Only the largest families are opened, so that the files opened do not grow with the names.
MOST_FAMILIES = 16

_CUT = re.compile(r"[ ._-]")


class _Family(NamedTuple):
    """`ending` has no digits. The files are `paired` if another has their name without it."""

    ending: str
    paired: bool
    hinted: bool


def masks_by_ending(files: list[File]) -> tuple[set[File], list[File]]:
    """The masks among `files`, and those that are in doubt."""
    families = _families([file for file in files if file.type != "dicom"])
    # A map of superpixels has as many colours as a photograph.
    maps = [family for family in families if family.paired and "superpixel" in family.ending]
    masks, doubtful = {file for family in maps for file in families.pop(family)}, []

    @cache
    def images_are_pictures() -> bool:
        """Among silhouettes, the pixels of a mask tell nothing."""
        named = masks.union(*families.values())
        paths = [file.path for file in files if file not in named]
        return bool(paths) and content_of(paths) != Content.MASK

    for family in sorted(families, key=lambda family: (not family.hinted, -len(families[family])))[:MOST_FAMILIES]:
        paths = [file.path for file in families[family]]
        if not family.hinted and (len(paths) == 1 or content_of(paths[:1]) == Content.PICTURE):
            continue
        content, likely = content_of(paths), family.paired and family.hinted
        if likely and content == Content.UNCLEAR:
            doubtful += families[family]
        elif (likely and content in (Content.MASK, Content.FLAT)) or (
            content == Content.MASK and images_are_pictures()
        ):
            masks.update(families[family])
    return masks, doubtful


def _families(files: list[File]) -> dict[_Family, list[File]]:
    stems = [stem(file.path.name).lower() for file in files]
    known, families = set(stems), defaultdict(list)
    for file, name in zip(files, stems, strict=True):
        hint = mask_hint(name)
        # The image of x_roi_2 is x, and not x_roi.
        cuts = _CUT.finditer(name, 0, name.rindex(hint) + 1)
        endings = [name[cut.start() :] for cut in cuts if name[: cut.start()] in known]
        if endings or hint:
            families[_Family(re.sub(r"\d", "", (hint, *endings)[-1]), bool(endings), bool(hint))].append(file)
    return families
