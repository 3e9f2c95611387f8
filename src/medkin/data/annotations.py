"""Each item's label, patient, split, mask and input columns, from the tables, the folders and the files."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from medkin.console import listing
from medkin.data.cells import BadCell, is_missing, numeric_cells, read_number, spelling
from medkin.data.join import Column, Joined, Place, Values, find_columns, gather, join
from medkin.data.keys import Keys, is_identifier
from medkin.data.options import DataOptions
from medkin.data.tables import Table, plain, read_tables
from medkin.data.targets import TUMOUR_LABELS, Target, family, find_target, headers_for
from medkin.errors import UserError
from medkin.imaging.source import Source

EXCLUDED = "excluded"
SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}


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
        self.unmatched: dict[str, int] = {}
        self._patient_names = [options.patient_column] if options.patient_column else ["patient", "patient id"]
        self._own_patients = self._patients_without_tables()
        self._tables = self._join()
        self._target = self._find_target()
        self._patients = gather(self._columns("patient_column", *self._patient_names))
        self._splits = gather(self._columns("split_column", options.split_column or "split"), _read_split)
        self._inputs = {name: self._input(name) for name in options.columns}
        self._masks = gather(self._columns("mask_column", options.mask_column or "mask"), self._read_mask)
        self._columns("id_column", options.id_column or "")
        self._classes = self._chosen_classes()
        if self._masks:
            self.sources = self._with_masks()

    def label(self, items: pd.DataFrame) -> Labelling:
        """Annotate `items`, which has the columns `id`, `source` and `tumour`."""
        target, notes = self._target, list(self._notes)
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

        masks = set(self._masks.values())
        is_mask = np.array([bool(masks) and str(self.sources[source].path) in masks for source, _ in places], bool)
        unwanted = np.zeros(len(items), bool)
        if self._classes is not None:
            unwanted = (answers.notna() & ~answers.isin(self._classes)).to_numpy()
        kept = ~(is_mask | unwanted)
        listed = {(s, m.slice) for joined in self._tables for m in _distinct(joined) for s in m.sources}
        rowless = np.array(
            [bool(listed) and place not in listed and (place[0], None) not in listed for place in places], bool
        )
        for chosen, what in (
            (is_mask, "Left out, as a table names them as masks"),
            (unwanted, "Left out by --data.classes"),
            (rowless & kept, "In no table's rows"),
            (answers.isna() & kept & answers.notna().any(), f"With no {target.name}, so neither trained on nor scored"),
            ((splits == EXCLUDED) & kept, "In no split, as a table marks them excluded"),
        ):
            if len(ids := items["id"][chosen]):
                notes.append(f"{what}: {len(ids):,} of {len(items):,} items ({listing(ids, 3)}).")
        items = items[kept].reset_index(drop=True)
        return Labelling(items, target.name, target.regression, per_case, notes + _patient_notes(items))

    def _lacks(self, message: str) -> None:
        if self._strict:
            raise UserError(message)
        self._notes.append(message)

    def _patients_without_tables(self) -> list[str | None]:
        pattern = self._options.patient_pattern
        if pattern is None:
            return [source.patient for source in self.sources]
        example = r"such as '-(\d+)-' for DRUSEN-1083159-1.jpeg"
        try:
            expression = re.compile(pattern)
        except re.error as error:
            raise UserError(
                f"--data.patient_pattern {pattern} is no regular expression ({error}). Give one {example}."
            ) from error
        if not expression.groups:
            raise UserError(f"--data.patient_pattern {pattern} has no group. Put the patient in brackets, {example}.")
        found = [match[1] if (match := expression.search(source.id)) else None for source in self.sources]
        if missed := [source.id for source, patient in zip(self.sources, found, strict=True) if not patient]:
            line = f"--data.patient_pattern {pattern} finds no patient in {len(missed):,} of {len(found):,} paths ({listing(missed, 3)})."
            if any(found):
                self._notes.append(line)
            else:
                self._lacks(f"{line} Give a pattern that fits them.")
        return [patient or source.patient for source, patient in zip(self.sources, found, strict=True)]

    def _join(self) -> list[Joined]:
        options = self._options
        files = {file: read_tables(file) for file in dict.fromkeys(options.tables)}
        if not files:
            return []
        values = [
            options.label_column or options.target or "label",
            options.split_column or "split",
            options.mask_column or "mask",
            *options.columns,
        ]
        never_keys = [header for name in values if not is_identifier(name) for header in headers_for(name)]
        keys = Keys(self.sources, self._own_patients)
        results = iter(
            join(
                [t for tables in files.values() for t in tables],
                keys,
                options.id_column,
                self._patient_names,
                never_keys,
            )
        )
        used = []
        for file, tables in files.items():
            sheets = [next(results) for _ in tables]
            if all(joined.key is None for joined in sheets):
                self._refuse_unless_other_edition(tables[0])
            self.unmatched[file] = sum(joined.unmatched for joined in sheets)
            self._notes += [joined.summary() for joined in sheets]
            used += [joined for joined in sheets if joined.key is not None]
        return used

    def _refuse_unless_other_edition(self, table: Table) -> None:
        """BraTS editions share only some cases, so a table of one may rightly match none of another's."""
        if any("brats" in plain(header) for header in table.headers) and any(s.kind == "brats" for s in self.sources):
            return
        first = [
            f"{header} ({cells[0]})" for header, cells in zip(table.headers, table.columns, strict=True) if cells[0]
        ]
        under = f" under {self._options.id_column}" if self._options.id_column else ""
        raise UserError(
            f"No row of {table.name} names an image{under}: its columns are {listing(first)}, and the images are "
            f"{listing((source.id for source in self.sources), 2)}. Give it a column of paths, file names, cases or patients."
        )

    def _not_found(self, option: str, name: str) -> str:
        if headers := [header for joined in self._tables for header in joined.table.headers if header]:
            return f"--data.{option} {name}: no table that matches the images has this column. Choose from {listing(dict.fromkeys(headers), 20)}."
        remedy = "Give a --data.table with this column"
        if self._options.tables:
            return f"--data.{option} {name}: no row of {listing(self._options.tables)} matches a case. {remedy} for this BraTS edition, or add name_mapping.csv."
        return f"--data.{option} {name}: the images and their folders do not give this. {remedy}."

    def _columns(self, option: str, *names: str) -> list[Column]:
        columns = find_columns(self._tables, *names)
        if not columns and getattr(self._options, option):
            self._lacks(self._not_found(option, names[0]))
        return columns

    def _find_target(self) -> Target:
        options = self._options
        target = find_target(options, self.sources, self._tables)
        if target is None:
            name = options.label_column or options.target or ""
            self._lacks(self._not_found("label_column" if options.label_column else "target", name))
            return Target(name, {}, options.task == "regression" or (not options.task and family(name) == "survival"))
        if self._tables and not target.columns and not options.target:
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
        columns = find_columns(self._tables, *headers_for(name))
        if not columns:
            raise UserError(self._not_found("columns", name))
        if any(numeric_cells(column.cells) for column in columns):
            return gather(columns, read_number)
        return gather(columns, lambda cell, _: None if is_missing(cell) else cell)

    def _chosen_classes(self) -> set[str] | None:
        if not self._options.classes:
            return None
        if self._target.regression:
            raise UserError(
                f"--data.classes cannot apply to {self._target.name}, which is a number. Drop it, or set --data.task classification."
            )
        labels = set((TUMOUR_LABELS if self._target.values is None else self._target.values).values())
        known = {spelling(label): label for label in labels}
        if absent := [name for name in self._options.classes if spelling(name) not in known]:
            self._lacks(
                f"--data.classes: no item has the class {listing(absent)}. The classes are: {listing(sorted(labels), 20) or 'none'}."
            )
        return {known[spelling(name)] for name in self._options.classes if name not in absent}

    def _read_mask(self, cell: str, table: Table) -> str | None:
        if is_missing(cell):
            return None
        for folder in (Path(self._options.root or ".").expanduser(), table.path.parent):
            if os.path.isfile(path := folder / cell.replace("\\", "/")):
                return os.path.abspath(path)
        raise BadCell(
            "is not a file under --data.root or beside the table. Correct the mask's path, or leave the cell blank"
        )

    def _with_masks(self) -> list[Source]:
        masks: dict[int, str] = {}
        for (source, _), mask in self._masks.items():
            if masks.setdefault(source, mask) != mask:
                raise UserError(
                    f"The slices of {self.sources[source].id} have different masks. Give one mask volume for them all."
                )
        return [replace(source, mask=Path(masks[i])) if i in masks else source for i, source in enumerate(self.sources)]


def _distinct(joined: Joined) -> list:
    return list({id(match): match for match in joined.matches if match}.values())


def _read_split(cell: str, _: Table) -> str | None:
    if is_missing(cell):
        return None
    if split := EXCLUDED if plain(cell) == EXCLUDED else SPLITS.get(plain(cell)):
        return split
    raise BadCell("is not a split. Write train, val or test, or leave the cell blank")


def _patient_notes(items: pd.DataFrame) -> list[str]:
    remedy = "Give patients in a --data.table, or with --data.patient_pattern."
    unknown = items["patient"].isna()
    if unknown.any():
        which = (
            "No patient ids are known"
            if unknown.all()
            else f"{unknown.sum():,} of {len(items):,} items have no patient id"
        )
        return [f"{which}, so each such file counts as its own patient, and scores may flatter. {remedy}"]
    if items["patient"].nunique() == 1 and items["source"].nunique() > 1:
        return [
            f"Every file has the patient id {items['patient'].iloc[0]!r}. If an anonymiser wrote it, it is no use for splits. {remedy}"
        ]
    return []
