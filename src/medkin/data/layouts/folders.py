"""What the names of folders mean: splits, classes, wrappers and clutter."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from medkin.io.source import Source

Folders = tuple[str, ...]
# A source, and the folders that lead to it from the root.
Located = tuple[Folders, Source]

_SPLIT_WORD = r"(?:(?P<train>train(?:ing)?)|(?P<val>val|valid|validate|validation|dev)|(?P<test>test(?:ing)?))"
_SET = r"set|split|data|dataset|images|imgs"
_SPLIT = re.compile(rf"{_SPLIT_WORD}(?:[ _-]?(?:{_SET}|20\d\d))?", re.I)
_SPLIT_WITHIN = re.compile(
    rf"(?:(?:[a-z]|\d+)[.)] *)?(?P<before>.*?)(?<![a-z]){_SPLIT_WORD}"
    rf"\d*(?:[ _-]?(?:{_SET}|v\d+))*(?![a-z])(?P<after>.*)",
    re.I,
)
_WRAPPER = re.compile(r"images?|imgs?|imagest[rs]|dicoms?", re.I)
_SURROGATE = re.compile("[\ud800-\udfff]")
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


class Known(NamedTuple):
    """What a fitted model knows: its classes in lower case, and the spellings of its run's patients."""

    classes: Collection[str] = ()
    patients: Collection[str] = ()


NOTHING_KNOWN = Known()


def valid_text(name: str) -> str:
    r"""A name with each byte that is not UTF-8 written out, as in `caf\xe9`."""
    return _SURROGATE.sub(lambda odd: f"\\x{ord(odd[0]) & 0xFF:02x}", name)


def is_wrapper(name: str) -> bool:
    return bool(_WRAPPER.fullmatch(name))


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def split_of(folders: Folders) -> str | None:
    """The split that the innermost split folder names."""
    return next((match.lastgroup for name in reversed(folders) if (match := _SPLIT.fullmatch(name))), None)


def sibling_splits(places: Collection[Folders]) -> dict[Folders, tuple[str, str]]:
    """The split and the other words of each folder that differs from a sibling only in a split and a list marker."""
    families: dict[tuple[Folders, str], dict[Folders, tuple[str, str]]] = defaultdict(dict)
    for folder in {place[: depth + 1] for place in places for depth in range(len(place))}:
        if match := _SPLIT_WITHIN.fullmatch(folder[-1]):
            rest = (match["before"].rstrip(" _.-") + match["after"]).strip(" _.-")
            split = next(name for name in ("train", "val", "test") if match[name])
            families[folder[:-1], rest.casefold()][folder] = split, rest
    return {
        folder: (split, min(rest for _, rest in family.values()))
        for family in families.values()
        if len({split for split, _ in family.values()}) > 1
        for folder, (split, _) in family.items()
    }


def classes_of(places: Collection[Folders]) -> dict[Folders, str | None]:
    """Each place's class: its outermost folder that is no split, no wrapper, and not one that holds all the others."""
    names = {place: [name for name in place if not _SPLIT.fullmatch(name) and not is_wrapper(name)] for place in places}
    depth = 0
    deepest = max(map(len, names.values()), default=0)
    while depth + 1 < deepest and len({own[depth] for own in names.values() if own[depth:]}) == 1:
        depth += 1
    return {place: own[depth] if own[depth:] else None for place, own in names.items()}
