"""Masks that only their pixels give away, such as x_lesion.bmp for x.bmp, or manual1/x.tif for images/x.jpg."""

import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from medkin.data.layouts.folders import is_wrapper
from medkin.data.layouts.mask_content import Content, content_of
from medkin.data.layouts.mask_names import hints_at_masks, mask_hint
from medkin.data.layouts.walk import File
from medkin.io.formats import stem

# Only the largest families are opened, so that the files opened do not grow with the names.
MOST_FAMILIES = 16

_CUT = re.compile(r"[ ._-]")


class _Family(NamedTuple):
    """`ending`, or else a folder and a slash, has no digits. `paired` files have an image's name but for it."""

    ending: str
    paired: bool
    hinted: bool


def masks_by_ending(files: list[File]) -> tuple[set[File], list[File]]:
    """The masks among `files`, and those that are in doubt."""
    families = _families(files)
    # A map of superpixels has as many colours as a photograph.
    maps = [family for family in families if family.paired and "superpixel" in family.ending]
    masks, doubtful = {file for family in maps for file in families.pop(family)}, []

    def images_are_pictures(family: _Family) -> bool:
        """Among silhouettes, the pixels of a mask tell nothing."""
        named = masks.union(*(families[own] for own in families if own == family or not own.ending.endswith("/")))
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
            content == Content.MASK and images_are_pictures(family)
        ):
            masks.update(families[family])
    return masks, doubtful


def _families(files: list[File]) -> dict[_Family, list[File]]:
    stems = {file: stem(file.path.name).lower() for file in files}
    images = {name for file, name in stems.items() if file.type == "dicom" or any(map(is_wrapper, file.place))}
    stems = {file: name for file, name in stems.items() if file.type != "dicom"}
    known, families, is_hinted = set(stems.values()), defaultdict(list), cache(hints_at_masks)
    for file, name in stems.items():
        hint = mask_hint(name)
        # The image of x_roi_2 is x, and not x_roi.
        cuts = _CUT.finditer(name, 0, name.rindex(hint) + 1)
        endings = [name[cut.start() :] for cut in cuts if name[: cut.start()] in known]
        if endings or hint:
            families[_Family(re.sub(r"\d", "", (hint, *endings)[-1]), bool(endings), bool(hint))].append(file)
        elif file.place:
            folder, paired = file.place[-1], name in images and not any(map(is_wrapper, file.place))
            if paired or is_hinted(folder):
                families[_Family(re.sub(r"\d", "", folder) + "/", paired, is_hinted(folder))].append(file)
    return families
