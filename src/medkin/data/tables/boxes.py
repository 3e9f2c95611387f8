"""The boxes that four columns of a table give. Several rows may each give one image a box."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache

from medkin.console import listing
from medkin.data.layouts.series import slice_numbers
from medkin.data.tables.cells import BadCell, read_number
from medkin.data.tables.column import Column
from medkin.data.tables.table import normalise_header
from medkin.errors import UserError
from medkin.io.source import Box, Source

# What a header says, once `box` is taken off: its axis, and whether it is a length, a far corner or a centre.
ACROSS, DOWN = (
    re.compile(r"c?x.*|.*x|.*col(umn)?.*|left|right|w|width"),
    re.compile(r"c?y.*|.*y|.*row.*|top|bottom|h|height"),
)
LENGTH = re.compile(r"w|h|width|height")
FAR_CORNER = re.compile(r"[xy](1|2|br)|.*(max|end|right|bottom).*")
CENTRE = re.compile(r"c[xy]|[xy]c|.*(cent|mid).*")
SLICE = re.compile(r"z|k|(key)?(slice|frame|instance)(n[ou]|number|id|idx|index)?")


def plain(column: Column) -> str:
    return re.sub(r"b?box", "", normalise_header(column.header))


def with_table_boxes(sources: list[Source], columns: list[list[Column]], notes: list[str]) -> list[Source]:
    """`columns` has the x, y, width and height of each table that has them. A blank row gives an empty region."""
    boxes: dict[int, set[Box]] = defaultdict(set)
    numbers = cache(lambda i: slice_numbers(sources[i])[1])
    for four in columns:
        notes.append(how_read(four))
        table = four[0].joined.table
        slices = next((header for header in table.headers if SLICE.fullmatch(normalise_header(header))), None)
        for row, match in enumerate(four[0].joined.matches):
            if not match:
                continue
            box = read_box(four, row)
            for i in match.sources:
                number = match.slice if match.file is None else numbers(i)[match.file]
                if box and number is None and slices and sources[i].kind != "picture":
                    raise UserError(
                        f"{table.name} names the whole of {sources[i].id}, and its column {slices} would go unused. "
                        f"Name each box's slice in the path, as in {sources[i].id}/12, or by its DICOM file."
                    )
                boxes[i] |= {box._replace(slice=number)} if box else set()
    if through := [
        sources[i].id
        for i, own in boxes.items()
        if sources[i].kind != "picture" and any(box.slice is None for box in own)
    ]:
        notes.append(f"With a box that names no slice, and so holds for all: {len(through):,} ({listing(through, 3)}).")
    if (given := set().union(*boxes.values())) and all(max(box[:4]) <= 1 for box in given):
        raise UserError(
            f"{columns[0][0].joined.table.name}: the boxes are all under 1, like shares of the picture. --data.box "
            "takes pixels, so multiply them by each picture's width and height."
        )
    return [
        replace(source, masks=(), boxes=tuple(sorted(boxes[i], key=str))) if i in boxes else source
        for i, source in enumerate(sources)
    ]


def how_read(four: list[Column]) -> str:
    """A note of what the columns are taken for. Headers that say another order are refused."""
    for place, column in enumerate(four):
        own, other = (DOWN, ACROSS) if place % 2 else (ACROSS, DOWN)
        name = re.sub("max|index", "", plain(column))
        if (other.fullmatch(name) and not own.fullmatch(name)) or (place < 2 and LENGTH.fullmatch(name)):
            raise UserError(
                f"--data.box has {column.header} in place {place + 1}. Name the columns in the order x, y, width, "
                "height, or left, top, right, bottom."
            )
    corners, centred = FAR_CORNER.fullmatch(plain(four[2])), CENTRE.fullmatch(plain(four[0]))
    meaning = (
        "left, top, right and bottom" if corners else f"{'the centre' if centred else 'left, top'}, width and height"
    )
    return f"Boxes: {', '.join(column.header for column in four)} are read as {meaning}, in pixels."


def read_box(four: list[Column], row: int) -> Box | None:
    cells = []
    for column in four:
        try:
            cells.append(read_number(column.cells[row], column.joined.table))
        except BadCell as error:
            raise UserError(f"{column.where(row)}: {column.cells[row]!r} {error}.") from error
    values = [float(cell) for cell in cells if cell is not None]
    if not any(values):
        return None
    if len(values) < 4:
        raise UserError(f"{four[cells.index(None)].where(row)} is blank. Give all four numbers of the box, or none.")
    for start, length in ((0, 2), (1, 3)):
        if FAR_CORNER.fullmatch(plain(four[length])):
            values[length] -= values[start]
        elif CENTRE.fullmatch(plain(four[start])):
            values[start] -= values[length] / 2
        if values[length] <= 0:
            raise UserError(
                f"{four[length].where(row)} leaves the box no area. --data.box names x, y, width and height, in that "
                "order."
            )
    x, y, width, height = values
    return Box(x, y, width, height)
