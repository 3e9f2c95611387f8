"""Paths as text in a table, which has to be valid Unicode where a file's name need not be."""

import os
import re
from pathlib import Path

from medkin.data.layouts.folders import valid_text
from medkin.data.layouts.medmnist import archive_of


def path_text(path: Path) -> str:
    r"""A byte that is not UTF-8 is written as in `caf\xe9.png`."""
    return valid_text(str(path))


def is_there(text: str) -> bool:
    """Whether an item's path still leads to a file or folder, or into an archive."""
    return os.path.lexists(archive_of(path := text_path(text)) or path)


def text_path(text: str) -> Path:
    """The path that `path_text` gave this for."""
    if "\\x" not in text or os.path.lexists(text):
        return Path(text)
    return Path(re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), text))
