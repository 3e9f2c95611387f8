"""nnU-Net's channels, `case_0000` and `case_0001`, and their names in its or the Decathlon's dataset.json."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from medkin.io.channels import Channels
from medkin.io.decode import MOST_CHANNELS
from medkin.io.formats import stem
from medkin.io.source import Source

_CHANNEL = re.compile(r"(.+)_(00[0-2]\d)")


def is_image_folder(folder: Path) -> bool:
    return folder.name in ("imagesTr", "imagesTs")


def channel_endings(sources: list[Source]) -> list[str]:
    """The endings that are channels, if every name has one. Elsewhere they may count a patient's pictures."""
    matches = [_CHANNEL.fullmatch(stem(source.path.name)) for source in sources]
    if not sources or not all(matches) or any(source.kind == "series" for source in sources):
        return []
    cases = defaultdict(set)
    for source, match in zip(sources, filter(None, matches), strict=True):
        cases[source.path.parent, match[1]].add(match[2])
    endings = sorted(set().union(*cases.values()))
    if endings != [f"{n:04}" for n in range(len(endings))]:
        return []
    if all(is_image_folder(folder) or listed_channels(folder) for folder in {folder for folder, _ in cases}):
        return endings
    volumes = all(source.kind == "volume" for source in sources) and len(endings) <= MOST_CHANNELS
    return endings if volumes and len(cases) > 1 and all(len(own) == len(endings) for own in cases.values()) else []


def listed_channels(folder: Path) -> Channels:
    """The names in the dataset.json of a folder of images, or of the one above it."""
    for place in (folder, folder.parent):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # Other tools use this name too.
            about = json.loads((place / "dataset.json").read_bytes())
            names = about.get("channel_names") or about["modality"]
            return tuple(str(names[str(n)]) for n in range(len(names)))
    return ()
