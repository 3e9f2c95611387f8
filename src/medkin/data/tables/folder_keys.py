"""The folders that a table's cell can name, and so describe all that lies under them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

from medkin.data.tables.match import Match
from medkin.io.formats import IMAGE_SUFFIXES

NUMBERED = re.compile(r"([^\W\d_]+)[ _-]?(\d+)")
IN_A_FILE = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})/[^/]*$")
# No row counter or measurement has this many digits and matches a folder by chance.
LONG_NUMBER = 5


class FolderKeys:
    """Takes each source's folder under the root, as `normalise_name` gives it."""

    def __init__(self, folders: Iterable[str]) -> None:
        self._under: dict[str, list[int]] = defaultdict(list)
        for i, folder in enumerate(folders):
            while folder:
                self._under[folder].append(i)
                folder = folder.rpartition("/")[0]
        self._endings: dict[str, list[str]] = defaultdict(list)
        for folder in self._under:
            name = folder
            while name:
                self._endings[name].append(folder)
                name = name.partition("/")[2]

    def find(self, name: str) -> Match | None:
        """By a folder's path, the end of it, or its path behind folders that the root lacks."""
        if name in self._endings:
            return self._match([name] if name in self._under else self._endings[name])
        # Where the root has the first folder, or a volume comes before the last, the cell is about something missing.
        rest = "" if name.partition("/")[0] in self._under or IN_A_FILE.search(name) else name
        while rest := rest.partition("/")[2]:
            if rest in self._under:
                return self._match([rest])._replace(folder=name[: -len(rest) - 1])
        return None

    def match_by_number(self, header: str, cells: Iterable[str]) -> dict[str, Match]:
        """Folders such as `s50414267` or `sub-01`, where the table has only the number.

        A column stands for one prefix. Short numbers need a header that starts with it, as `subject` does with `sub`.
        """
        found: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for cell in set(cells):
            for prefix, folders in self._numbered.get(cell.removesuffix(".0"), {}).items():
                if len(cell.removesuffix(".0")) >= LONG_NUMBER or header.startswith(prefix):
                    found[prefix][cell] = folders
        ranks = {prefix: (len(own), header.startswith(prefix)) for prefix, own in found.items()}
        best = max(ranks, key=ranks.__getitem__, default=None)
        if best is None or Counter(ranks.values())[ranks[best]] > 1:
            return {}
        return {cell: self._match(folders) for cell, folders in found[best].items()}

    @cached_property
    def _numbered(self) -> dict[str, dict[str, list[str]]]:
        """The folders, by their number and then their prefix."""
        found: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for folder in self._under:
            if parts := NUMBERED.fullmatch(folder.rpartition("/")[2]):
                found[parts[2]].setdefault(parts[1], []).append(folder)
        return found

    def _match(self, folders: list[str]) -> Match:
        """Folders of one name are ambiguous, unless one holds the others, as where an archive unpacks to `a/a`."""
        largest = max((self._under[folder] for folder in folders), key=len)
        every = sorted({i for folder in folders for i in self._under[folder]}) if len(folders) > 1 else largest
        return Match(every, shared=len(every) == len(largest), is_folder=True)
