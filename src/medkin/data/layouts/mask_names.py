"""The names of files and folders that suggest a mask."""

import re

from medkin.io.formats import stem

_MASK_FOLDER = re.compile(
    r"(?!with|no[ _-]?mask).*masks?|labels?|labelst[rs]|segs?|seg[ _-].*|segmentations?|annotations?|gt"
    r"|.*ground[ _-]?truths?",
    re.I,
)
_HINT_WORD = r"(?:lesion|roi|label|anno(?:tation)?|manual|contour|outline|superpixel|gt|mask|seg)s?"
_HINT = re.compile(rf"[ ._-]{_HINT_WORD}(?=[ _-]?\d*$)", re.I)
_FOLDER_HINT = re.compile(rf"(?<![a-z])(?:{_HINT_WORD}|ground|truth)(?![a-z])", re.I)
_MASK_FILE = re.compile(
    r"(?:^|[ ._-])(?:masks?|seg|segm|segmentation|gt)(?:[ _-]?\d{1,2})?$|^(?:mask|segmentation)[ _-]?\d|^mask[ _-]",
    re.I,
)


def is_mask_folder(name: str) -> bool:
    return bool(_MASK_FOLDER.fullmatch(name))


def is_mask_file(name: str) -> bool:
    return bool(_MASK_FILE.search(stem(name)))


def hints_at_masks(folder: str) -> bool:
    return bool(_FOLDER_HINT.search(folder))


def mask_hint(name: str) -> str:
    """An ending, such as `_lesion`, that masks have and that a photograph may have too; or the empty string."""
    return match[0] if (match := _HINT.search(stem(name))) else ""
