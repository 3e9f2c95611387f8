"""What the names of folders mean: splits, classes, wrappers and clutter."""

import re
from collections.abc import Collection

from medkin.io.source import Source

Folders = tuple[str, ...]
# A source, and the folders that lead to it from the root.
Located = tuple[Folders, Source]

_SPLIT = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<val>val|valid|validate|validation|dev)|(?P<test>test(?:ing)?))"
    r"(?:[ _-]?(?:set|split|data|dataset|images|imgs|20\d\d))?",
    re.I,
)
_WRAPPER = re.compile(r"images?|imgs?|imagest[rs]|dicoms?", re.I)
_SURROGATE = re.compile("[\ud800-\udfff]")
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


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


def classes_of(places: Collection[Folders]) -> dict[Folders, str | None]:
    """Each place's class: its outermost folder that is no split, no wrapper, and not one that holds all the others."""
    names = {place: [name for name in place if not _SPLIT.fullmatch(name) and not is_wrapper(name)] for place in places}
    depth = 0
    deepest = max(map(len, names.values()), default=0)
    while depth + 1 < deepest and len({own[depth] for own in names.values() if own[depth:]}) == 1:
        depth += 1
    return {place: own[depth] if own[depth:] else None for place, own in names.items()}
