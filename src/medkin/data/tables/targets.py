"""What is predicted, and each source's or slice's answer."""

import re
from dataclasses import dataclass, field, replace

from medkin.console import listing
from medkin.data.options import DataOptions
from medkin.data.tables.cells import class_key, is_missing, numeric_cells, read_number, with_usual_spellings
from medkin.data.tables.join import Column, Joined, Values, find_columns, gather
from medkin.data.tables.label_map import LabelMap
from medkin.data.tables.table import Table, plain
from medkin.errors import UserError
from medkin.io.brats import TUMOUR_LABELS
from medkin.io.source import Source

# BraTS renames its columns from year to year.
HEADERS = {
    "mgmt": ("mgmt", "mgmtvalue"),
    "resection": ("resection", "resectionstatus", "extentofresection"),
    "survival": ("survival", "survivaldays"),
}
CENSORED = re.compile(r"alive|censored|^>|\+$", re.IGNORECASE)
MANY_VALUES = 10


@dataclass
class Target:
    """The thing to predict.

    Attributes:
        values: The labels or numbers, as text. None stands for the segmentations, which are not yet decoded.
        columns: The table columns that the values come from.
        tumour_labels: The label of a slice with tumour and of one without, where the segmentations give them.
    """

    name: str
    values: Values | None
    regression: bool = False
    columns: list[Column] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tumour_labels: dict[str, str] = field(default_factory=dict)


def family(name: str) -> str:
    """The one name for a column that goes by several."""
    return next((target for target, headers in HEADERS.items() if plain(name) in headers), plain(name))


def headers_for(name: str) -> tuple[str, ...]:
    return (name, *HEADERS.get(family(name), ()))


def find_target(
    options: DataOptions, sources: list[Source], tables: list[Joined], label_map: LabelMap
) -> Target | None:
    """The target that the options name or imply, or None if they name one that the data lacks."""
    name = options.label_column or options.target
    brats = any(source.kind == "brats" for source in sources)
    tumour = not options.label_column and plain(name or "") in ("tumour", "tumor")
    if not (tumour and brats) and (columns := find_columns(tables, *headers_for(name or "label"))):
        return _from_columns(name or "label", [_renamed(column, label_map) for column in columns], options, label_map)
    folders: Values = {(i, None): source.label for i, source in enumerate(sources) if source.label is not None}
    if tumour or (brats and not name):
        if options.task == "regression":
            raise UserError("The target tumour is a class. Drop --data.task, or name a numeric --data.target.")
        if not brats:
            return None
        new = label_map.rename(TUMOUR_LABELS.values())
        return Target("tumour", None, tumour_labels={old: new[old] for old in new if new[old]})
    if not name or (plain(name) == ("grade" if brats else "label") and folders and not options.label_column):
        if options.task == "regression" and folders:
            raise UserError(
                "Folders give classes, not numbers. Drop --data.task, or name a table's column as --data.target."
            )
        new = label_map.rename(folders.values())
        folders = {place: new[old] for place, old in folders.items() if new[old]}
        return _merge_spellings(Target(name or "label", folders), label_map)
    return None


def _renamed(column: Column, label_map: LabelMap) -> Column:
    new = label_map.rename(column.cells)
    return replace(column, renamed=tuple(new[cell] for cell in column.cells))


def _from_columns(name: str, columns: list[Column], options: DataOptions, label_map: LabelMap) -> Target:
    kind = family(name)
    regression = options.task == "regression" if options.task else kind == "survival" or _is_quantity(kind, columns)
    censored = set()
    gaps_are_na = kind in HEADERS or (kind != "label" and any(numeric_cells(column.cells) for column in columns))

    def read(cell: str, table: Table) -> str | None:
        if kind == "survival" and regression and CENSORED.search(cell):
            censored.add(cell)
            return None
        if regression:
            return read_number(cell, table)
        return None if gaps_are_na and is_missing(cell) else cell

    target = Target(name, gather(columns, read, class_key), regression, columns)
    if censored:
        rows = sum(
            cell in censored and bool(match)
            for c in columns
            for cell, match in zip(c.cells, c.joined.matches, strict=True)
        )
        target.notes.append(
            f"Censored survival is not a death, so it gives no value ({rows:,} rows: {listing(sorted(censored), 2)})."
        )
    if regression:
        if not options.task and kind != "survival":
            target.notes.append(f"{name} is read as a number to predict. For classes, set --data.task classification.")
        return target
    _refuse_several_labels(target, options.classes)
    # pandas writes the classes 0 and 1 as 0.0 and 1.0 once a cell is blank, and a model must know them as the same.
    if target.values and all(re.fullmatch(r"-?\d+(\.0)?", label) for label in set(target.values.values())):
        target.values = {place: label.removesuffix(".0") for place, label in target.values.items()}
    return _merge_spellings(target, label_map)


def _is_quantity(kind: str, columns: list[Column]) -> bool:
    """Judged on whole columns, so that the task does not depend on which images are at hand."""
    numbers = [number for column in columns for number in numeric_cells(column.cells)]
    distinct = set(numbers)
    if any(re.match(r"0\d", number) for number in distinct):
        return False
    many, seldom_repeated = len(distinct) > MANY_VALUES, len(distinct) > max(2, len(numbers) / 2)
    if any(not float(number).is_integer() for number in distinct):
        return many or seldom_repeated
    # Whole numbers under `label` are usually the codes of classes, however many there are.
    return many and (seldom_repeated or kind != "label")


def _refuse_several_labels(target: Target, classes: list[str] | None) -> None:
    """A bar always separates labels. A comma or semicolon does where one part is also a label on its own."""
    labels = {class_key(label) for label in set((target.values or {}).values())}
    several = {
        label
        for label in (labels & set(map(class_key, classes)) if classes else labels)
        if "|" in label
        or (len(parts := re.split("[,;]", label)) > 1 and {part.strip(" []'\"") for part in parts} & labels)
    }
    for column in target.columns if several else ():
        for row, (cell, match) in enumerate(zip(column.cells, column.joined.matches, strict=True)):
            if match and class_key(cell) in several:
                raise UserError(
                    f"{column.where(row)}: {cell!r} holds several labels, and an item can have only one. "
                    "Keep single classes with --data.classes, or make a yes-or-no column and name it as --data.target."
                )


def _merge_spellings(target: Target, label_map: LabelMap) -> Target:
    target.values, notes = with_usual_spellings(target.values or {}, "Labels", class_key, label_map.new_names)
    target.notes += notes
    return target
