"""Each item's label, patient, split, mask and input columns, from the tables, the folders and the files."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from medkin.console import listing
from medkin.data.cells import BadCell, is_missing, numeric_cells, read_number, spelling, with_usual_spellings
from medkin.data.folders import split_of
from medkin.data.join import Column, Place, Values, gather
from medkin.data.options import DataOptions
from medkin.data.patients import patient_notes, patients_by_pattern
from medkin.data.splits import EXCLUDED
from medkin.data.table_set import TableSet
from medkin.data.tables import Table
from medkin.data.targets import TUMOUR_LABELS, Target, family, find_target, headers_for
from medkin.errors import UserError
from medkin.imaging.source import Source


@dataclass
class Labelling:
    """Items with their annotations.

    Attributes:
        items: The given columns, and `label`, `value`, `patient`, `split` and `column:<name>` for each input column.
        target: The target's name, for display.
        per_case: Whether the target labels whole volumes, not their slices.
        notes: What the user should know, a line each.
    """

    items: pd.DataFrame
    target: str
    regression: bool
    per_case: bool
    notes: list[str]


class Annotations:
    """Reads and joins the tables, so that their mistakes are refused before any image is decoded.

    Args:
        strict: Refuse a target, class, named column or patient pattern that the data lacks. Turn it off where the
            options come from a checkpoint and the data is new: these then become notes.

    Attributes:
        sources: The given sources, in order, with the masks that the tables name.
        unmatched: For each table as the user named it, how many rows match no source.
    """

    def __init__(self, options: DataOptions, sources: list[Source], strict: bool = True) -> None:
        self._options, self._strict = options, strict
        self._notes: list[str] = []
        self.sources = sources
        self._own_patients = self._patients_without_tables()
        self._tables = TableSet(options, sources, self._own_patients)
        self.unmatched = self._tables.unmatched
        self._notes += self._tables.notes
        self._target = self._find_target()
        self._patient_columns = self._columns("patient_column", *self._tables.patient_headers)
        self._patients, notes = with_usual_spellings(gather(self._patient_columns), "Patient ids")
        self._notes += notes
        self._splits = gather(self._columns("split_column", options.split_column or "split"), _read_split)
        self._inputs = {name: self._input(name) for name in options.columns}
        self._masks = gather(self._columns("mask_column", options.mask_column or "mask"), self._read_mask)
        self._columns("id_column", options.id_column or "")
        self._other_classes = self._unwanted_classes()
        if self._masks:
            self.sources = self._with_masks()

    def label(self, items: pd.DataFrame) -> Labelling:
        """Annotate `items`, which has the columns `id`, `source` and `tumour`."""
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

        answers = items["tumour"].map(TUMOUR_LABELS).astype(object) if target.values is None else look_up(target.values)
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

        masks, listed = set(self._masks.values()), self._tables.places()
        mask_sources = {i for i, source in enumerate(self.sources) if masks and str(source.path) in masks}
        is_mask = items["source"].isin(mask_sources)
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
        items = items[kept].reset_index(drop=True)
        return Labelling(items, target.name, target.regression, per_case, self._notes + notes + patient_notes(items))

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
        target = find_target(options, self.sources, self._tables.joined)
        if target is None:
            name = options.label_column or options.target or ""
            self._lacks(self._tables.not_found("label_column" if options.label_column else "target", name))
            return Target(name, {}, options.task == "regression" or (not options.task and family(name) == "survival"))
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
        labels = set(TUMOUR_LABELS.values() if target.values is None else target.values.values())
        known = {spelling(label): label for label in labels}
        if absent := [name for name in classes if spelling(name) not in known]:
            choice = f"Choose from {listing(sorted(labels), 20)}" if labels else "Give labels by folder or by table"
            self._lacks(f"--data.classes: no item has the class {listing(absent)}. {choice}.")
        return labels - {known.get(spelling(name)) for name in classes}

    def _read_mask(self, cell: str, table: Table) -> str | None:
        if is_missing(cell):
            return None
        for folder in (Path(self._options.root or ".").expanduser(), table.path.parent):
            # The scan's paths keep their links unresolved, and these must compare equal to them.
            path = os.path.abspath(folder / cell.replace("\\", "/"))  # noqa: PTH100
            if os.path.isfile(path):  # noqa: PTH113
                return path
        raise BadCell("is not a file under --data.root or beside the table. Give a mask's path, or rename the column")

    def _with_masks(self) -> list[Source]:
        masks: dict[int, str] = {}
        for (source, _), mask in self._masks.items():
            if masks.setdefault(source, mask) != mask:
                raise UserError(
                    f"The slices of {self.sources[source].id} have different masks. Give one mask volume for them all."
                )
        return [
            replace(source, masks=(Path(masks[i]),)) if i in masks else source for i, source in enumerate(self.sources)
        ]


def _read_split(cell: str, _: Table) -> str | None:
    if is_missing(cell):
        return None
    if split := EXCLUDED if spelling(cell) == EXCLUDED else split_of((spelling(cell),)):
        return split
    raise BadCell("is not a split. Write train, val or test, or leave the cell blank")
