"""The names by which a table's cell can point at sources or slices."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from medkin.data.layouts.layout import LAYOUTS, layouts_of
from medkin.data.tables.cells import is_missing
from medkin.data.tables.folder_keys import FolderKeys
from medkin.data.tables.match import Match
from medkin.data.tables.slice_keys import SliceKeys
from medkin.data.tables.table import normalise_header
from medkin.io.source import Source

EXTENSION = re.compile(r"\.(nii\.gz|[a-z][a-z0-9]{1,4})$")
IDENTIFIER = re.compile(
    r"id$|patient|subject|participant|case|accession|mrn|name$|file|path|image|study|series|session|visit"
)
UID = re.compile(r"(?<![^/])(?=[\d.]{12})\d+(?:\.\d+){2,}(?=/|$)")


def normalise_name(name: str) -> str:
    """A name as it is compared, since systems differ in slashes, letter case and how they store accents and digits."""
    name = unicodedata.normalize("NFKC", name).casefold().replace("\\", "/").removeprefix("./").rstrip("/")
    for layout in LAYOUTS.values():
        name = layout.normalise_id(name)
    return name


def is_identifier(header: str) -> bool:
    return bool(IDENTIFIER.search(normalise_header(header)))


class Keys:
    """Finds sources by name in constant time, and learns further names from the tables already joined."""

    def __init__(self, sources: list[Source], patients: list[str | None]) -> None:
        self.sources = sources
        self._ids = {source.id: i for i, source in enumerate(sources)}
        # Two sources are enough to show that a name is ambiguous.
        self._paths: dict[str, tuple[int, ...]] = {}
        self._endings: dict[str, tuple[int, ...]] = {}
        self._shared: dict[str, list[int]] = defaultdict(list)
        self._layouts = layouts_of(sources)
        self._links: dict[str, dict[str, Sequence[int]]] = defaultdict(dict)
        by_patient: dict[str, list[int]] = defaultdict(list)
        self._has_volumes = any(source.kind != "picture" for source in sources)
        folders = []
        for i, (source, patient) in enumerate(zip(sources, patients, strict=True)):
            path = normalise_name(source.id)
            folders.append(path if source.kind in ("series", "case") else path.rpartition("/")[0])
            for name in {path, EXTENSION.sub("", path)}:
                self._paths[name] = (*self._paths.get(name, ())[:1], i)
                while name := name.partition("/")[2]:
                    self._endings[name] = (*self._endings.get(name, ())[:1], i)
            for name in {normalise_name(name) for name in (*source.aliases, patient) if name}:
                self._shared[name].append(i)
            if patient:
                by_patient[normalise_name(patient)].append(i)
        self._links["patient"].update(by_patient)
        self.folders = FolderKeys(folders)
        self._slices = SliceKeys(sources, normalise_name, self.folders.find)

    def learn(self, role: str, names: Sequence[str], matches: list[Match | None]) -> None:
        """Keep an identifier column of a joined table, so that another table can join through it."""
        # Rows of one patient share one list of sources, which is kept by reference so that no row copies it.
        found: dict[str, dict[int, Sequence[int]]] = defaultdict(dict)
        for name, match in zip(names, matches, strict=True):
            if match and not is_missing(name):
                found[normalise_name(name)][id(match.sources)] = match.sources
        links = self._links[role]
        for name, parts in found.items():
            if name in links:
                parts[id(links[name])] = links[name]
            links[name] = sorted(set().union(*parts.values())) if len(parts) > 1 else next(iter(parts.values()))

    def match(self, role: str, cells: Iterable[str]) -> dict[str, Match]:
        """The distinct cells of one column that name something. `role` is `patient` or the normalised header."""
        cells = [cell for cell in dict.fromkeys(cells) if cell]
        matches = {cell: match for cell in cells if (match := self._find(cell))}
        matches |= self._slices.match(cells, matches)
        for layout in self._layouts:
            if layout.is_id_header(role):
                ids = {cell: layout.restore_id(cell) for cell in cells if cell not in matches}
                matches |= {cell: Match(self._shared[id], True) for cell, id in ids.items() if id in self._shared}
        paths = {cell: normalise_name(cell) for cell in cells if "/" in cell or "\\" in cell}
        if paths.keys() <= matches.keys():
            return matches
        stale = self._by_uid(paths) or ({} if matches else self._by_own_folder(paths))
        return {cell: match._replace(stale=True) for cell, match in stale.items()} | matches

    def match_by_header(self, role: str, cells: Iterable[str]) -> dict[str, Match]:
        """As `match`, by the names learnt under the same header, or by the known patients."""
        if not (links := self._links.get(role)):
            return {}
        return {cell: Match(found, True) for cell in set(cells) if (found := links.get(normalise_name(cell)))}

    def match_as_patients(self, cells: Iterable[str], headers: re.Pattern[str]) -> dict[str, Match]:
        """As `match_by_header`, under whichever of these headers fits best, as tables spell it differently."""
        return max((self.match_by_header(role, cells) for role in self._links if headers.fullmatch(role)), key=len)

    def match_by_any_header(self, cells: Iterable[str]) -> dict[str, Match]:
        """As `match`, by any learnt names but bare numbers, since any two counters overlap."""
        words = [cell for cell in set(cells) if not cell.removesuffix(".0").isdecimal()]
        return max((self.match_by_header(role, words) for role in self._links), key=len, default={})

    def _find(self, cell: str) -> Match | None:
        name = normalise_name(cell)
        if match := Match((self._ids[cell],)) if cell in self._ids else self._by_path(name):
            # A folder's only series has its name, though pictures may lie beside it.
            folder = self.folders.find(name) if self.sources[match.sources[0]].kind == "series" else None
            return folder if folder and len(folder.sources) > len(match.sources) else match
        if name in self._shared:
            return Match(self._shared[name], True)
        if name.endswith(".0") and name[:-2].isdecimal():  # pandas writes whole numbers so in a column with gaps.
            return self._find(name[:-2])
        if self._has_volumes:
            volume, _, number = name.rpartition("/")
            if number.isdecimal() and len(number) < 10 and (match := self._by_path(volume)):
                return match._replace(slice=int(number))
        return self.folders.find(name)

    def _by_uid(self, paths: dict[str, str]) -> dict[str, Match]:
        """By the innermost UID of each path, where no other path has it."""
        uids = {cell: found[-1] for cell, path in paths.items() if (found := UID.findall(EXTENSION.sub("", path)))}
        return {cell: match for cell, uid in _unshared(uids).items() if (match := self._find(uid))}

    def _by_own_folder(self, paths: dict[str, str]) -> dict[str, Match]:
        """By a numbered folder of each path, where it holds one source and no other path has it.

        The innermost level at which any path fits serves for all, so a missing study does not find its patient's other.
        """
        while paths := {cell: folder for cell, path in paths.items() if (folder := path.rpartition("/")[0])}:
            numbered = {cell: path for cell, path in paths.items() if re.search(r"\d[^/]*$", path)}
            if found := {path: match for path in set(numbered.values()) if (match := self.folders.find(path))}:
                alone = {path: match for path, match in found.items() if len(match.sources) == 1}
                return {cell: alone[path] for cell, path in _unshared(numbered).items() if path in alone}
        return {}

    def _by_path(self, name: str) -> Match | None:
        if name in self._paths:
            return Match(self._paths[name] + self._endings.get(name, ()))
        if name in self._endings:
            return Match(self._endings[name])
        rest = name
        while rest := rest.partition("/")[2]:
            if rest in self._paths:
                return Match(self._paths[rest], folder=name[: -len(rest) - 1])
        return None


def _unshared(parts: dict[str, str]) -> dict[str, str]:
    counts = Counter(parts.values())
    return {cell: part for cell, part in parts.items() if counts[part] == 1}
