"""All that depends on how one data set or standard keeps its cases."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from medkin.data.layouts.folders import Folders
from medkin.io.source import Source

LAYOUTS: dict[str, Layout] = {}


class Layout(ABC):
    """Finds cases by their files' names. Defining a subclass adds it to `LAYOUTS`.

    Attributes:
        name: What its sources give as their `layout`.
        segmentation_target: The names of the target that its reader gives each slice, which is then the default.
        segmentation_labels: That target's classes.
        folder_target: The name of the target that its cases' folders give.
        header_aliases: For each target of its tables, the other headers that it has, as `normalise_header` gives them.
    """

    name: ClassVar[str]
    segmentation_target: ClassVar[tuple[str, ...]] = ()
    segmentation_labels: ClassVar[tuple[str, ...]] = ()
    folder_target: ClassVar[str] = "label"
    header_aliases: ClassVar[dict[str, tuple[str, ...]]] = {}

    def __init_subclass__(cls) -> None:
        LAYOUTS[cls.name] = cls()

    @abstractmethod
    def find_cases(self, folder: Path, place: Folders, files: list[str], subfolders: list[str]) -> list[Source]:
        """The cases whose files lie in this folder, to which `place` leads from the root."""

    def normalise_id(self, name: str) -> str:
        """One form for the lower-case names that its editions give one case."""
        return name

    def is_id_header(self, header: str) -> bool:
        """Whether a column holds its ids. A table with one may be another edition's, and so match no case."""
        return False

    def restore_id(self, cell: str) -> str:
        """An id from such a column, as it was before a spreadsheet took it for a number."""
        return cell


def layouts_of(sources: list[Source]) -> list[Layout]:
    return [LAYOUTS[name] for name in dict.fromkeys(source.layout for source in sources) if name]
