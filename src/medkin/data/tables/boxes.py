"""The boxes that four columns of a table give. Several rows may each give one image a box."""

import re
from collections import defaultdict
from dataclasses import replace

from medkin.data.tables.cells import BadCell, read_number
from medkin.data.tables.column import Column
from medkin.data.tables.table import normalise_header
from medkin.errors import UserError
from medkin.io.source import Box, Source

# Headers that name the far corner in place of a width or height, and the centre in place of the near corner.
FAR_CORNER = re.compile(r"(b?box)?([xy](1|2|max|end)|(max|end)[xy]|right|bottom)")
CENTRE = re.compile(r"(b?box)?(c[xy]|[xy]c|(cent(er|re)|mid)[xy]|[xy](cent(er|re)|mid))")


def with_table_boxes(sources: list[Source], columns: list[list[Column]]) -> list[Source]:
    """`columns` has the x, y, width and height of each table that has them. A blank row gives an empty region."""
    boxes: dict[int, set[Box]] = defaultdict(set)
    for four in columns:
        for row, match in enumerate(four[0].joined.matches):
            if match:
                box = read_box(four, row)
                for source in match.sources:
                    boxes[source] |= {box._replace(slice=match.slice)} if box else set()
    if (given := set().union(*boxes.values())) and all(max(box[:4]) <= 1 for box in given):
        raise UserError(
            f"{columns[0][0].joined.table.name}: the boxes are all under 1, like shares of the picture. --data.box "
            "takes pixels, so multiply them by each picture's width and height."
        )
    return [
        replace(source, masks=(), boxes=tuple(sorted(boxes[i], key=str))) if i in boxes else source
        for i, source in enumerate(sources)
    ]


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
        if FAR_CORNER.fullmatch(normalise_header(four[length].header)):
            values[length] -= values[start]
        elif CENTRE.fullmatch(normalise_header(four[start].header)):
            values[start] -= values[length] / 2
        if values[length] <= 0:
            raise UserError(
                f"{four[length].where(row)} leaves the box no area. --data.box names x, y, width and height, in that "
                "order."
            )
    x, y, width, height = values
    return Box(x, y, width, height)
