"""The masks that a table's column names, and those that would give the target away."""

import os
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

from medkin.data.layouts.layout import LAYOUTS
from medkin.data.layouts.mask_pattern import files_in, first_lesion
from medkin.data.options import DataOptions
from medkin.data.tables.cells import BadCell, is_missing
from medkin.data.tables.column import Column, read_values
from medkin.data.tables.table import Table
from medkin.errors import UserError
from medkin.io.source import Source
from medkin.tasks import Task


def with_table_masks(sources: list[Source], columns: list[Column], root: str | None) -> tuple[list[Source], set[int]]:
    """The sources with their masks, and the positions of those that are themselves masks."""

    def paths_for(cell: str, table: Table) -> list[str]:
        # The scan's paths keep their links unresolved, and these must compare equal to them.
        folders = (Path(root or ".").expanduser(), table.path.parent)
        return [os.path.abspath(folder / cell.replace("\\", "/")) for folder in folders]  # noqa: PTH100

    def read(cell: str, table: Table) -> str | None:
        if is_missing(cell):
            return None
        if path := next(filter(os.path.isfile, paths_for(cell, table)), None):
            return path
        raise BadCell("is not a file under --data.root or beside the table. Give a mask's path, or rename the column")

    named: dict[int, str] = {}
    for (source, _), mask in read_values(columns, read).items():
        if named.setdefault(source, mask) != mask:
            raise UserError(
                f"The slices of {sources[source].id} have different masks. Give one mask volume for them all."
            )
    if not named:
        return sources, set()

    # A numbered file is no further lesion if any row has it as its own mask, or as its image.
    taken = {path for column in columns for cell in set(column.cells) for path in paths_for(cell, column.joined.table)}
    taken |= {str(sources[match.sources[0]].path) for column in columns for match in column.joined.matches if match}

    @cache
    def further_lesions(folder: Path) -> dict[str | None, list[Path]]:
        found = defaultdict(list)
        for name in files_in(folder):
            if str(folder / name) not in taken:
                found[first_lesion(name)].append(folder / name)
        return found

    firsts = {i: Path(mask) for i, mask in named.items()}
    masks = {i: (path, *further_lesions(path.parent).get(path.name, ())) for i, path in firsts.items()}
    used = {path for paths in masks.values() for path in paths}
    return (
        [
            replace(source, masks=masks[i]) if i in masks and source.boxes is None else source
            for i, source in enumerate(sources)
        ],
        {i for i, source in enumerate(sources) if source.path in used},
    )


def refuse_segmentation_masks(sources: list[Source], task: Task, options: DataOptions) -> None:
    """Refuse a case's segmentation as its mask, if the task's target is what that segmentation shows."""
    for source in () if options.label_column else sources:
        truth, layout = source.segmentation, LAYOUTS.get(source.layout or "")
        is_target = layout and task.target in layout.segmentation_target
        if truth and layout and is_target and any(map(truth.samefile, source.masks)):
            raise UserError(
                f"{truth} gives the target {task.target}, so it cannot be the mask too. Name another mask, or another "
                f"--data.target such as {layout.folder_target} or a table's column."
            )
