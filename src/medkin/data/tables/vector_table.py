"""The table that describes another tool's embeddings, row for row."""

from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import pandas as pd

from medkin.console import listing
from medkin.data.options import DataOptions
from medkin.data.paths import path_text
from medkin.data.tables.annotations import read_split
from medkin.data.tables.cells import MISSING, BadCell, class_key, usual_spellings
from medkin.data.tables.long_table import read_long_table, with_plain_numbers
from medkin.data.tables.patient_columns import USUAL, plain_patients
from medkin.data.tables.several_labels import bar_parts
from medkin.errors import UserError
from medkin.tasks import Task
from medkin.tasks.multiclass import MultiClass
from medkin.tasks.multilabel import BAR, MultiLabel, join_labels


def each_distinct(cells: pd.Series, change: Callable[[list[str]], list[str | None]]) -> pd.Series:
    codes, distinct = pd.factorize(cells)
    return pd.Series(pd.array(change(distinct.tolist()), "string").take(codes, allow_fill=True))


def read_labels(cells: list[str], notes: list[str], classes: Collection[str]) -> list[str | None]:
    lists = [bar_parts(cell) if BAR in cell else [cell] for cell in cells]
    usual = usual_spellings(
        [*classes, *(part for parts in lists for part in parts)], "Labels", notes, class_key, classes
    )
    return [join_labels({usual[part] for part in parts}) for parts in lists]


def read_vector_table(
    count: int, options: DataOptions, notes: list[str], classes: Collection[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The items, and the table's other cells. A `split` or `label` that the table lacks is absent.

    Labels are spelled as the index's `classes` are.
    """
    if len(options.tables) != 1:
        raise UserError("--vectors needs one --data.table, with a column id and a row for each vector, in their order.")
    table, columns = read_long_table(options.tables[0])

    def column(option: str, named: str | None, *usual: str) -> pd.Series | None:
        place = table.find(*([named] if named else usual))
        if place is None and (named or option == "id_column"):
            raise UserError(
                f"{table.name} has no column {named or usual[0]}. With --data.{option}, name one of "
                f"{listing(filter(None, table.headers), 20)}."
            )
        return None if place is None else columns[place]

    ids = column("id_column", options.id_column, "id")
    assert ids is not None
    if len(ids) != count:
        raise UserError(f"{table.name} has {len(ids):,} rows for {count:,} vectors. Give a row for each.")
    if (bad := ids.isna() | ids.duplicated()).any():
        raise UserError(f"{table.name} repeats the id {listing(ids[bad].fillna('(blank)'), 3)}. Give each row its own.")
    plain = [table.headers[place] for place in plain_patients(table)]
    patients = column("patient_column", options.patient_column, *USUAL, *plain)
    patients = ids.mask(ids.notna()) if patients is None else patients.mask(patients.str.lower().isin(MISSING))
    codes = pd.factorize(patients.str.lower(), use_na_sentinel=False)[0]
    patients = patients.take(np.unique(codes, return_index=True)[1][codes]).reset_index(drop=True)
    items = pd.DataFrame({"id": ids, "case": ids, "patient": patients.fillna(ids), "known_patient": patients.notna()})
    if options.root:
        names, root = column("", None, "path", "file", "filename"), path_text(Path(options.root))
        names = ids if names is None else names.fillna(ids)
        items["path"] = names.where(names.str.startswith("/"), f"{root}/" + names)
    if len(options.targets) > 1:
        raise UserError("--vectors takes one column of labels. Write an item's several labels in it as A|B.")
    if (labels := column("target", next(iter(options.targets), None), "label")) is not None:
        items["label"] = each_distinct(labels, lambda cells: read_labels(cells, notes, classes))
    if (splits := column("split_column", options.split_column, "split")) is not None:

        def split_of(cell: str) -> str | None:
            try:
                return read_split(cell, table)
            except BadCell as error:
                raise UserError(f"In {table.name}, {cell!r} {error}.") from error

        items["split"] = each_distinct(splits, lambda cells: list(map(split_of, cells)))
    others = {name: cells for name, cells in zip(table.headers, columns, strict=True) if name and cells is not ids}
    return items, pd.DataFrame({name: with_plain_numbers(cells, table) for name, cells in others.items()}, items.index)


def task_of(items: pd.DataFrame, options: DataOptions, before: Task | None) -> Task:
    labels = pd.DataFrame({"label": items.get("label", pd.Series()).dropna().unique()}, dtype=object)
    several = isinstance(before, MultiLabel) or any(BAR in label for label in labels["label"])
    kind = MultiLabel if several else MultiClass
    classes = {*kind().for_items(labels).classes, *(before.classes if before else ())}
    return kind(next(iter(options.targets), before.target if before else "label"), tuple(sorted(classes)))
