"""The names of files and folders that suggest a mask."""

import re

from medkin.io.formats import stem

_MASK_FOLDER = re.compile(
    r"(?!with|no[ _-]?mask).*masks?|labels?|labelst[rs]|segs?|segmentations?|annotations?|gt|.*ground[ _-]?truths?",
    re.I,
)
_MASK_FILE = re.compile(
    r"(?:^|[ ._-])(?:masks?|seg|segm|segmentation|gt)(?:[ _-]?\d{1,2})?$|^(?:mask|segmentation)[ _-]?\d|^mask[ _-]",
    re.I,
)


def is_mask_folder(name: str) -> bool:
    return bool(_MASK_FOLDER.fullmatch(name))


def is_mask_file(name: str) -> bool:
    return bool(_MASK_FILE.search(stem(name)))
