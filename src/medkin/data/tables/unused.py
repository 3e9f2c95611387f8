"""Tables that may hold the labels, where no option says so and the folders would become the classes."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Literal

from medkin.console import listing
from medkin.data.layouts.folders import is_hidden, split_of
from medkin.data.options import DataOptions
from medkin.data.tables.cells import class_key, is_missing, short_number
from medkin.data.tables.column import Column, Values
from medkin.data.tables.finest import is_label_header
from medkin.data.tables.patient_columns import PLAIN, USUAL, is_lesion
from medkin.data.tables.table import WORKBOOKS, header_words, normalise_header
from medkin.data.tables.table_set import TableSet
from medkin.errors import UserError
from medkin.io.source import Source

# What becomes of the folders' labels then: they stop the run, give way to none, or stay for a model that knows them.
OnDoubt = Literal["refuse", "drop", "keep"]

# Any word of a header that holds something other than labels.
OTHER = re.compile(
    r"u?id|mrn|patient|subject|participant|file(name)?|path|folder|part|batch|split|fold|mask|age|sex|gender|race"
    r"|ethnicity|height|weight|width|date|year|site|hospital|cent(er|re)|source|dataset|scanner|manufacturer"
    r"|modality|view|position|side|laterality|eye|visit|session"
)
USE_FOLDERS = "To use the folders, pass --data.target label."
# Tables that the user has not named are only glanced at.
SUFFIXES, MOST_TABLES, MOST_BYTES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *WORKBOOKS), 6, 32 * 2**20


def trusted_folders(
    tables: TableSet, options: DataOptions, folders: Values, on_doubt: OnDoubt, notes: list[str]
) -> Values:
    """The folders' labels, unless a table of `--data.table` more likely holds the ones that are meant."""
    if on_doubt == "keep" or _names_a_folder(options, folders) or not _casts_doubt(tables, options, folders):
        return folders
    names = listing(sorted(set(folders.values())), 3)
    if on_doubt == "refuse":
        raise UserError(
            f"No column of {listing(options.tables)} is called label, so the folders {names} would become the "
            f"classes. {target_advice(tables, options)} {USE_FOLDERS}"
        )
    notes.append(f"The folders {names} are not taken for classes, as a table may hold others. {USE_FOLDERS}")
    return {}


def require_target(tables: TableSet, options: DataOptions, sources: list[Source]) -> None:
    """Stop where the images lie in folders that are no classes, such as patients', beside a table's likely label.

    DICOM files have such folders as a rule, and their tables often give no label that is wanted.
    """
    places = {source.id.rpartition("/")[0] for source in sources if not source.aliases}
    folders = {tuple(name for name in place.split("/") if not split_of((name,))) for place in places}
    if len(folders) > 1 and _has_unused_label(tables, options):
        raise UserError(
            f"No column of {listing(options.tables)} is called label, and the folders are no classes. "
            f"{target_advice(tables, options)} To use the folders all the same, pass --data.target folder."
        )


def unnamed_table_notes(options: DataOptions, sources: list[Source], folders: Values, on_doubt: OnDoubt) -> list[str]:
    """A note for each table in the root that describes the images. One with other labels stops a run that needs any."""
    notes = []
    for file, tables in sorted(_tables_in_root(options, sources), key=lambda found: -len(found[1].addresses())):
        labels = [column for column in _possible_labels(tables, options) if _is_plain(column)]
        target = "" if tables.columns("label") or not labels else f" {_target_option(labels)}"
        option = f"--data.table {shlex.join([*options.tables, file])}{target}"
        rivals = folders and labels and not any(_agrees(column, folders) for column in labels)
        if rivals and on_doubt == "refuse" and not _names_a_folder(options, folders):
            raise UserError(
                f"The folders {listing(sorted(set(folders.values())), 3)} would become the classes, but {file} gives "
                f"these images other labels, under {labels[0].header}. To use it, pass {option}. {USE_FOLDERS}"
            )
        notes.append(f"{file} describes these images, but is not used. To use it, pass {option}.")
    return notes


def target_advice(tables: TableSet, options: DataOptions) -> str:
    headers = dict.fromkeys(column.header for column in tables.every_column())
    option = _target_option(_possible_labels(tables, options))
    return f"The columns are {listing(headers, 30)}. Name the label's, as in {option}."


def _casts_doubt(tables: TableSet, options: DataOptions, folders: Values) -> bool:
    """A table that gives patients, splits, masks or inputs is in use, and may lie beside true class folders."""
    if not (folders and tables.joined):
        return False
    possible = _possible_labels(tables, options)
    if any(_agrees(column, folders) for column in list(filter(_is_plain, possible)) or possible):
        return False
    groups = any(is_lesion(c) or PLAIN.fullmatch(normalise_header(c.header)) for c in tables.every_column())
    return _has_unused_label(tables, options) or not (groups or _with_other_roles(tables, options))


def _has_unused_label(tables: TableSet, options: DataOptions) -> bool:
    in_use = {column.joined for column in _with_other_roles(tables, options)}
    return any(_is_plain(column) or column.joined not in in_use for column in _possible_labels(tables, options))


def _with_other_roles(tables: TableSet, options: DataOptions) -> list[Column]:
    patients = [options.patient_column] if options.patient_column else USUAL
    names = [*patients, options.split_column or "split", options.mask_column or "mask", *options.columns]
    return [column for name in names for column in tables.columns(name)]


def _names_a_folder(options: DataOptions, folders: Values) -> bool:
    named = map(class_key, [*(options.classes or ()), *options.label_map])
    return not set(map(class_key, set(folders.values()))).isdisjoint(named)


def _is_plain(column: Column) -> bool:
    is_implied = column.joined.table.implied.get("label") == column.position
    return is_implied or is_label_header(column.header)


def _possible_labels(tables: TableSet, options: DataOptions) -> list[Column]:
    """The columns with no other role that are called like labels, or have a few values that recur."""
    taken = _with_other_roles(tables, options)

    def recurs(column: Column) -> bool:
        few = 1 < len(set(column.cells) - {""}) <= max(2, len(column.cells) / 2)
        return few and not any(map(OTHER.fullmatch, header_words(column.header)))

    free = (column for column in tables.every_column() if column.position != column.joined.key and column not in taken)
    return [column for column in free if any(column.cells) and (_is_plain(column) or recurs(column))]


def _agrees(column: Column, folders: Values) -> bool:
    """Whether each cell is its images' folder, or the column's values recur and each keeps to one of the folders."""
    rows = [(cell, match) for cell, match in zip(column.cells, column.joined.matches, strict=True) if cell and match]
    distinct = {(cell, id(match)): match for cell, match in rows}
    pairs = {(cell, folders.get((i, None))) for (cell, _), match in distinct.items() for i in match.sources}
    known = {(class_key(cell), class_key(folder)) for cell, folder in pairs if folder}
    cells, names = {cell for cell, _ in known}, {folder for _, folder in known}
    if 2 * len(rows) <= len(column.cells) - column.joined.unmatched:  # A few cells may agree by chance.
        return False
    recur = len(names) > 1 and len(known) == len(cells) <= len(distinct) / 2
    return recur or all(cell == folder for cell, folder in known)


def _target_option(columns: list[Column]) -> str:
    """For the likeliest label: a column called like one, else the columns of 0 and 1, else the first.

    With no header to go by, the fewest values come first, as patients recur too.
    """
    columns = sorted(columns, key=lambda column: 0 if column.joined.table.top else len(set(column.cells)))
    flags = [
        c for c in columns if all(is_missing(cell) or short_number(cell) in ("0", "1", "-1") for cell in set(c.cells))
    ]
    plain = list(filter(_is_plain, columns))
    names = dict.fromkeys(column.header for column in flags)
    if len(names) > 1 + bool(plain) and all(column in flags for column in plain):
        quoted = (name if re.fullmatch(r"[^\W\d][\w -]*", name) else json.dumps(name) for name in names)
        return "--data.target " + shlex.quote(f"[{', '.join(quoted)}]")
    return "--data.target " + shlex.quote((plain or flags or columns)[0].header if columns else "COLUMN")


def _tables_in_root(options: DataOptions, sources: list[Source]) -> Iterator[tuple[str, TableSet]]:
    """Those that join, but for the ones that the user has named."""
    named = {Path(file).expanduser().resolve() for file in options.tables}
    files = []
    with suppress(OSError), os.scandir(Path(options.root or "").expanduser()) as entries:
        tables = (entry for entry in entries if entry.name.lower().endswith(SUFFIXES) and not is_hidden(entry.name))
        files = sorted(Path(one) for one in tables if one.is_file() and one.stat().st_size <= MOST_BYTES)
    patients = [source.patient for source in sources]
    for file in islice((str(file) for file in files if file.resolve() not in named), MOST_TABLES):
        with suppress(UserError):
            if (found := TableSet(replace(options, table=file), sources, patients, strict=False)).joined:
                yield file, found
