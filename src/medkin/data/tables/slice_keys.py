"""The slices of DICOM series that a table's cell can name, by UID or by file."""

from collections import defaultdict
from collections.abc import Callable

from medkin.data.layouts.series import slice_numbers
from medkin.data.tables.match import Match
from medkin.io.source import Source


class SliceKeys:
    """`normalise` gives a name as it is compared, and `find_folder` the sources under a folder."""

    def __init__(
        self, sources: list[Source], normalise: Callable[[str], str], find_folder: Callable[[str], Match | None]
    ) -> None:
        self._sources, self._normalise, self._find_folder = sources, normalise, find_folder
        # For each name, the series that have such a slice, and its place among their files.
        self._places: dict[str, dict[int, int]] = defaultdict(dict)
        for i, source in enumerate(sources):
            for place, uid in enumerate(source.slice_uids if source.kind == "series" else ()):
                file = source.files[0][place]
                for name in (uid, file.name, file.stem):
                    self._places[normalise(name)][i] = place

    def match(self, cells: list[str], known: dict[str, Match]) -> dict[str, Match]:
        """A slice stands for its series, unless the cells name several of one. `known` cells keep their sources."""
        found = {cell: own for cell in cells if (own := self._find(cell))} if self._places else {}
        found = {cell: own for cell, own in found.items() if cell not in known or known[cell].sources[0] == own[0]}
        series = {i for i, _ in found.values()}
        if len(series) == len(set(found.values())):
            return {cell: Match((i,), file=place) for cell, (i, place) in found.items() if cell not in known}
        cuts = {i: slice_numbers(self._sources[i]) for i in series}
        return {cell: Match((i,), slice=cuts[i][1][place], plane=cuts[i][0]) for cell, (i, place) in found.items()}

    def _find(self, cell: str) -> tuple[int, int] | None:
        folder, _, name = self._normalise(cell).rpartition("/")
        if name.isdecimal() or not (places := self._places.get(name)):  # Any count or label would fit `1.dcm`.
            return None
        i, place = next(iter(places.items()))
        if len(places) == 1 and (not folder or name.startswith(self._sources[i].slice_uids[place] or "/")):
            return i, place
        if not (under := self._find_folder(folder)):
            return None
        own = [i for i in (under.sources if len(places) > 1 else under.common(Match((i,)))) if i in places]
        return (own[0], places[own[0]]) if len(own) == 1 else None
