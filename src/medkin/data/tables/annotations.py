"""Each item's label, patient, split, mask and input columns, from the tables, the folders and the files."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from medkin.console import listing
from medkin.data.layouts.folders import split_of
from medkin.data.options import DataOptions
from medkin.data.patients import patient_notes, patients_by_pattern
from medkin.data.splits import EXCLUDED
from medkin.data.tables.cells import (
    BadCell,
    class_key,
    is_missing,
    numeric_cells,
    read_number,
    spelling,
    with_usual_spellings,
)
from medkin.data.tables.join import Column, Place, Values, gather
from medkin.data.tables.label_map import LabelMap
from medkin.data.tables.masks import with_table_masks
from medkin.data.tables.table import Table
from medkin.data.tables.table_set import TableSet
from medkin.data.tables.targets import Target, family, find_target, headers_for
from medkin.errors import UserError
from medkin.io.source import Source
from medkin.tasks import Task, task_class


@dataclass
class Labelling:
    """Items with their annotations.

    Attributes:
        items: The given columns, and `label`, `value`, `patient`, `split`, `column:<name>` for each input column,
            and `has_row`, which is false where there are tables and none names the item.
        per_case: Whether the target labels whole volumes, not their slices.
        notes: What the user should know, a line each.
    """

    items: pd.DataFrame
    task: Task
    per_case: bool
    notes: list[str]


class Annotations:
    """Reads and joins the tables, so that their mistakes are refused before any image is decoded.

    Args:
        strict: Refuse a target, class, named column or patient pattern that the data lacks. Turn it off where the
            options come from a checkpoint and the data is new: these then become notes, and a key of the
            label map that matches nothing is passed over.

    Attributes:
        sources: The given sources, in order, with the masks that the tables name.
        unmatched: For each table as the user named it, how many rows match no source.
        mistyped: The unmatched rows that seem meant for an image with no row, each as `table, row 8: name`. It is
            empty where a table merely covers more images, or fewer.
    """

    def __init__(self, options: DataOptions, sources: list[Source], strict: bool = True) -> None:
        self._options, self._strict = options, strict
        self._notes: list[str] = []
        self.sources = sources
        self._own_patients = self._patients_without_tables()
        self._tables = TableSet(options, sources, self._own_patients, strict)
        self.unmatched = self._tables.unmatched
        self._notes += self._tables.notes
        self._target = self._find_target()
        self._patient_columns = self._columns("patient_column", *self._tables.patient_headers)
        self._patients, notes = with_usual_spellings(gather(self._patient_columns), "Patient ids")
        self._notes += notes
        self._splits = gather(self._columns("split_column", options.split_column or "split"), _read_split)
        self._inputs = {name: self._input(name) for name in options.columns}
        mask_columns = self._columns("mask_column", options.mask_column or "mask")
        self.sources, self._mask_sources = with_table_masks(sources, mask_columns, options.root)
        self._columns("id_column", options.id_column or "")
        self._other_classes = self._unwanted_classes()
        self.mistyped = self._tables.mistyped(self._mask_sources)
        if several := [source.id for source in self.sources if len(source.masks) > 1]:
            self._notes.append(
                f"With several masks, whose union is the region: {len(several):,} of {len(sources):,} files "
                f"({listing(several, 3)})."
            )

    def label(self, items: pd.DataFrame) -> Labelling:
        """Annotate `items`, which has the columns `id`, `source` and `source_label`."""
        target = self._target
        items = items.reset_index(drop=True)
        places: list[Place] = [
            (source, None if name == self.sources[source].id else int(name.rpartition("/")[2]))
            for name, source in zip(items["id"].tolist(), items["source"].tolist(), strict=True)
        ]

        def look_up(values: Values, fallback: list[str | None] | None = None) -> pd.Series:
            found = [
                values.get(place) or values.get((place[0], None)) or (fallback[place[0]] if fallback else None)
                for place in places
            ]
            return pd.Series(found, dtype=object)

        answers = (
            items["source_label"].map(target.tumour_labels).astype(object)
            if target.values is None
            else look_up(target.values)
        )
        answers = answers.where(answers.notna(), None)
        splits = look_up(self._splits, [source.split for source in self.sources])
        items = items.assign(
            label=look_up({}) if target.regression else answers,
            value=answers.astype(float) if target.regression else np.nan,
            patient=look_up(self._patients, self._own_patients),
            split=splits.where(splits != EXCLUDED, None),
            **{f"column:{name}": look_up(values) for name, values in self._inputs.items()},
        )
        sliced = any(number is not None for _, number in places)
        per_case = (
            sliced and target.values is not None and bool((answers.groupby(items["source"]).nunique() <= 1).all())
        )

        listed = self._tables.places()
        is_mask = items["source"].isin(self._mask_sources)
        unwanted = answers.isin(self._other_classes)
        kept = ~(is_mask | unwanted)
        has_row = np.array([not listed or place in listed or (place[0], None) in listed for place in places], bool)
        counted = {
            "Left out, as a table names them as masks": is_mask,
            "Left out by --data.classes": unwanted,
            "With no row in any table": kept & ~has_row,
            f"With no {target.name}, so neither trained on nor scored": kept & answers.isna() & answers.notna().any(),
            "Given no split, as a table marks them excluded": kept & (splits == EXCLUDED),
        }
        notes = [
            f"{what}: {chosen.sum():,} of {len(items):,} items ({listing(items['id'][chosen], 3)})."
            for what, chosen in counted.items()
            if chosen.any()
        ]
        items = items.assign(has_row=has_row)[kept].reset_index(drop=True)
        task = task_class("regression" if target.regression else "classification")(target.name)
        return Labelling(items, task, per_case, self._notes + notes + patient_notes(items))

    def _lacks(self, message: str) -> None:
        if self._strict:
            raise UserError(message)
        self._notes.append(message)

    def _patients_without_tables(self) -> list[str | None]:
        pattern = self._options.patient_pattern
        if pattern is None:
            return [source.patient for source in self.sources]
        paths = [source.id for source in self.sources]
        found = patients_by_pattern(pattern, paths)
        if missed := [path for path, patient in zip(paths, found, strict=True) if not patient]:
            report = self._notes.append if any(found) else self._lacks
            report(
                f"--data.patient_pattern {pattern} finds no patient in {len(missed):,} of {len(paths):,} paths "
                f"({listing(missed, 3)}). Give a pattern that fits them."
            )
        return [patient or source.patient for source, patient in zip(self.sources, found, strict=True)]

    def _columns(self, option: str, *names: str) -> list[Column]:
        columns = self._tables.columns(*names)
        if not columns and getattr(self._options, option):
            self._lacks(self._tables.not_found(option, names[0]))
        return columns

    def _find_target(self) -> Target:
        options = self._options
        label_map = LabelMap(options.label_map)
        target = find_target(options, self.sources, self._tables.joined, label_map)
        if target is None:
            name = options.label_column or options.target or ""
            self._lacks(self._tables.not_found("label_column" if options.label_column else "target", name))
            return Target(name, {}, options.task == "regression" or (not options.task and family(name) == "survival"))
        if self._strict and (unused := label_map.unused()):
            raise UserError(
                f"--data.label_map: no label is {listing(map(repr, unused))}. {_choice(label_map.labels - {''})}."
            )
        if self._tables.joined and not target.columns and not options.target:
            origin = "segmentations" if target.values is None else "folders"
            outcome = "no item has a label" if target.values == {} else f"the {origin} give the labels"
            self._notes.append(f"No table has a column called label, so {outcome}. --data.target names another column.")
        self._notes += target.notes
        return target

    def _input(self, name: str) -> Values:
        if family(name) == family(self._target.name):
            raise UserError(
                f"--data.columns {name} is the target itself, and would give the answer away. Leave it out."
            )
        columns = self._tables.columns(*headers_for(name))
        if not columns:
            raise UserError(self._tables.not_found("columns", name))
        if any(column.position == column.joined.key or column in self._patient_columns for column in columns):
            raise UserError(f"--data.columns {name} identifies the patient or file, and is no input. Leave it out.")
        if any(numeric_cells(column.cells) for column in columns):
            return gather(columns, read_number)
        return gather(columns, lambda cell, _: None if is_missing(cell) else cell)

    def _unwanted_classes(self) -> set[str]:
        classes, target = self._options.classes, self._target
        if not classes:
            return set()
        if target.regression:
            raise UserError(f"{target.name} is a number. Drop --data.classes, or set --data.task classification.")
        labels = set((target.tumour_labels if target.values is None else target.values).values())
        known, wanted = set(map(class_key, labels)), set(map(class_key, classes))
        if absent := [name for name in classes if class_key(name) not in known]:
            self._lacks(f"--data.classes: no item has the class {listing(absent)}. {_choice(labels)}.")
        return {label for label in labels if class_key(label) not in wanted}


def _choice(labels: set[str]) -> str:
    return f"Choose from {listing(sorted(labels), 20)}" if labels else "Give labels by folder or by table"


def _read_split(cell: str, _: Table) -> str | None:
    if is_missing(cell):
        return None
    if split := EXCLUDED if spelling(cell) == EXCLUDED else split_of((spelling(cell),)):
        return split
    raise BadCell("is not a split. Write train, val or test, or leave the cell blank")
