"""What one cell of a table names."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Match(NamedTuple):
    """The sources, or the slice, that a cell names.

    Attributes:
        sources: Positions in the list of sources, in order if they are `shared` or a folder's.
        shared: The name is one that sources rightly share, such as a patient's. Otherwise several are an ambiguity.
        slice: The slice's number, if the cell is a slice's id, UID or file.
        folder: The folders that the cell has ahead of the source's own relative path.
        is_folder: The cell names a folder, or several of one name.
        stale: The cell is a path that does not exist, and only a part of it names the sources.
        plane: The plane of the DICOM file that is the `slice`.
        file: The place among a series' files of the one that the cell names, where that stands for the whole series.
    """

    sources: Sequence[int]
    shared: bool = False
    slice: int | None = None
    folder: str = ""
    is_folder: bool = False
    stale: bool = False
    plane: str = ""
    file: int | None = None

    @property
    def is_ambiguous(self) -> bool:
        return len(self.sources) > 1 and not self.shared

    def overlaps(self, other: Match) -> bool:
        return next(self.common(other), None) is not None

    def common(self, other: Match) -> Iterator[int]:
        few, many = sorted((self.sources, other.sources), key=len)
        if len(many) <= 3:
            return (source for source in few if source in many)
        return (source for source in few if many[bisect_left(many, source) % len(many)] == source)
