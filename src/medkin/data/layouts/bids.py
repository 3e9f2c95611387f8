"""What the Brain Imaging Data Structure keeps beside its scans."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from medkin.data.layouts.folders import Folders
from medkin.data.layouts.walk import MASKS, File
from medkin.io.formats import stem

_MASK = re.compile(r"sub-.*_(?:roi|mask|defacemask|dseg|probseg)")
_NOT_RAW = ("derivatives", "sourcedata", "stimuli", "code")
_FIELD_MAPS = "fmap"


def beside_bids_scans(files: list[File], include: Sequence[str]) -> dict[File, str]:
    """The files that are no scans, each with the reason. A folder counts if a pattern of `include` spells it out."""
    places = {file.place: file.path.parent for file in files}
    with_subjects = {place[:depth] for place in places for depth, name in enumerate(place) if name.startswith("sub-")}

    @cache
    def is_described(folder: Path) -> bool:
        return (folder / "dataset_description.json").is_file()

    @cache
    def reason(place: Folders) -> str | None:
        for depth, name in enumerate(place):
            if name in _NOT_RAW:
                is_bids = place[:depth] in with_subjects or is_described(places[place].parents[len(place) - depth - 1])
            else:
                is_bids = name == _FIELD_MAPS and any(outer.startswith("sub-") for outer in place[:depth])
            if is_bids and not any(name in pattern for pattern in include):
                return f"files in BIDS {name} folders that --data.include does not name"
        return None

    masks = {} if include else {file: MASKS for file in files if _MASK.fullmatch(stem(file.path.name))}
    return masks | {file: why for file in files if (why := reason(file.place))}
