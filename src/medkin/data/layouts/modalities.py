"""Files that differ only in their endings, as the channels of one case."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from medkin.data.layouts.folders import Folders, Located
from medkin.data.layouts.nnunet import channel_endings, is_image_folder, listed_channels
from medkin.errors import UserError
from medkin.io.channels import Channels, numbered
from medkin.io.formats import IMAGE_SUFFIXES, stem
from medkin.io.source import Source

SEPARATORS = " ._-"


@dataclass
class Cases:
    """The outcome of joining.

    Attributes:
        endings: Those that were given, if any file has one, or else nnU-Net's, if a case has several.
        others: The sources that have none of the endings, and are left out.
        named_by: For each case's id, the paths after which its masks may be named: its channels', and its own.
    """

    located: list[Located]
    endings: list[str] = field(default_factory=list)
    others: list[Source] = field(default_factory=list)
    named_by: dict[str, list[Path]] = field(default_factory=dict)


class Endings:
    """Splits a name into its case and its channel. An ending is a whole word or number, so FUSED does not end in ED."""

    def __init__(self, endings: Sequence[str]) -> None:
        self.names = tuple(stem(ending).strip(SEPARATORS) for ending in endings)
        if not all(self.names) or len({name.lower() for name in self.names}) < len(self.names):
            raise UserError(f"--data.modalities cannot be {list(endings)}. Give each ending once, as in '[T2, ADC]'.")
        choices = "|".join(f"((?i:{re.escape(name)}))" for name in self.names)
        edge = r"(?!(?<=\d)\d|(?<=[a-z])[a-z]|(?<=[A-Z])[A-Za-z])"
        self._expression = re.compile(rf"(.*?)[{SEPARATORS}]*{edge}(?:{choices})")

    def split(self, name: str) -> tuple[str, int] | None:
        match = self._expression.fullmatch(stem(name))
        return (match[1], match.lastindex - 2) if match and match.lastindex else None


def join_channels(located: list[Located], given: Sequence[str]) -> Cases:
    """By the `given` endings, or else nnU-Net's."""
    if any(source.layout for _, source in located):
        return Cases(located)
    wanted, listed = list(given) or channel_endings([source for _, source in located]), cache(listed_channels)
    if not wanted:
        return Cases([(place, _with_fourth_axis(source, listed)) for place, source in located])
    endings, joined = Endings(wanted), Cases([], wanted if given or len(wanted) > 1 else [])
    groups: dict[tuple[Folders, str], dict[int, Source]] = {}
    for _, source in located:
        *folders, name = source.id.split("/")
        if not (parts := endings.split(name)):
            joined.others.append(source)
        elif (twin := groups.setdefault((tuple(folders), parts[0]), {}).setdefault(parts[1], source)) is not source:
            raise UserError(
                f"{twin.id} and {source.id} are one channel of one case. Leave one out with --data.exclude."
            )
    if not groups:
        return Cases(located)
    for (place, name), own in groups.items():
        first, names = own[min(own)], endings.names
        if names == tuple(f"{n:04}" for n in range(len(names))):
            names = _usable(listed(first.path.parent), len(names))
        case = replace(
            first,
            id="/".join(place if name in ("", *place[-1:]) else (*place, name)) or first.path.parent.name,
            path=first.path.parent if first.kind == "series" and len(names) > 1 else first.path,
            files=tuple(own[n].files[0] if n in own else () for n in range(len(names))),
            channels=names if len(names) > 1 else (),
            aliases=tuple(alias for source in own.values() for alias in (stem(source.path.name), *source.aliases)),
        )
        joined.located.append((place, case))
        extension = first.path.name.removeprefix(stem(first.path.name))
        whole = first.path.with_name((name or first.path.parent.name) + extension)
        joined.named_by[case.id] = [*(source.path for source in own.values()), whole]
    return joined


def channel_files(path: Path, given: Sequence[str]) -> list[Path]:
    """The file or the series' folder, and those beside it that are other channels of its case."""
    if not given or not (own := (endings := Endings(given)).split(path.name)):
        return [path]
    names = next(os.walk(path.parent))[1 if path.is_dir() else 2]
    beside = sorted(name for name in names if path.is_dir() or name.lower().endswith(IMAGE_SUFFIXES))
    others = (name for name in beside if (other := endings.split(name)) and other[0] == own[0] and other != own)
    return [path, *map(path.with_name, others)]


def _with_fourth_axis(source: Source, listed: Callable[[Path], Channels]) -> Source:
    """The Decathlon names the channels that lie along one file's fourth axis."""
    if source.kind != "volume" or not is_image_folder(source.path.parent):
        return source
    is_one_channel = re.search(r"_00\d\d$", stem(source.path.name))
    names = () if is_one_channel else listed(source.path.parent)
    return replace(source, channels=_usable(names, len(names))) if len(names) > 1 else source


def _usable(names: Channels, count: int) -> Channels:
    return names if len(set(names)) == len(names) == count else numbered(count)
