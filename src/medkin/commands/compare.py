"""`compare`: every measure on one or more indexes, as one page and its tables."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from medkin.atomic import write_text
from medkin.console import listing, say
from medkin.devices import default_device, devices_line
from medkin.errors import UserError, nearest
from medkin.index.changes import same
from medkin.index.index import Index
from medkin.output import OutputFile
from medkin.reports.comparison import Tables, head_tables, map_table, query_rows, retrieval_tables
from medkin.reports.gallery import indexed_pictures
from medkin.reports.page import Section, render
from medkin.reports.sheets import example_sheet
from medkin.reports.summary import caveat_lines, comparison_table
from medkin.spreadsheet import write_table


def beside(index: Index, other: Index) -> Index:
    """Imported vectors, with what only another index knows of the same items: their pictures, and so their copies.

    Labels, patients and splits come from there too, where the imported table had none.
    """
    items, theirs = index.items, other.items.set_index("id")
    if index.has_model or not other.has_model or set(items["id"]) != set(theirs.index):
        return index
    names = ["pixels", "sketch", "case", "path", "slice", "value"]
    names += [name for name in ("label", "split") if items[name].isna().all()]
    names += [] if items["known_patient"].any() else ["patient", "known_patient"]
    task = other.task.to_dict() if "label" in names else {}
    index = replace(index, header=index.header | task | {"per_case": other.header["per_case"]})
    index.items = items.assign(**theirs.loc[items["id"], names].set_axis(items.index))
    return index


def require_alike(indexes: list[Index]) -> None:
    """Scores compare only on the same items, labelled and split alike."""
    first, *others = indexes
    ours = first.items.set_index("id")
    for index in others:
        theirs, both = index.items.set_index("id"), f"{first.folder} and {index.folder}"
        if odd := sorted(ours.index.symmetric_difference(theirs.index)):
            raise UserError(f"{both} hold different items ({listing(odd, 3)}). Export both from the same data.")
        for column, name in (("split", "splits"), ("label", "labels"), ("value", "values"), ("patient", "patients")):
            differs = ~same(ours[column], theirs[column].reindex(ours.index))
            if differs.any():
                raise UserError(
                    f"{both} have different {name}, for {differs.sum():,} items ({listing(ours.index[differs], 3)}), "
                    "so their scores do not compare. Make both with the same --data.table and --data.split_seed."
                )


def held_out(items: pd.DataFrame) -> pd.Series:
    """The test split or, with none, the items that are in no split."""
    test = items["split"].fillna("") == "test"
    return test if test.any() else items["split"].isna()


def page_section(index: Index, name: str, everything: bool) -> Section:
    outputs, task, folder = index.outputs(), index.task, index.folder
    labelled = outputs.items[task.column].notna()
    unseen = labelled & held_out(outputs.items)
    if not labelled.any():
        raise UserError(
            f"{folder} has no labels to score. Export it with class folders or --data.table, or with "
            "--data.target folder if its folders were set aside."
        )
    if not (everything or unseen.any()):
        raise UserError(f"{folder} has no labelled item that its model has not seen. Export it with a test split.")
    slices = outputs.take(labelled if everything else unseen)
    queries, judged = (part.by_case() if index.header["per_case"] else part for part in (slices, outputs.take(unseen)))
    tables: Tables = {"map": map_table(queries, task)}
    if outputs.predictions is not None and unseen.any():
        tables |= head_tables(judged, task)
    if task.relevance(queries.items) is None:
        return Section(name, tables, None)
    tables = retrieval_tables(queries, task, index.ranking(), default_device()) | tables
    pictures = partial(indexed_pictures, stored=index.header)
    return Section(name, tables, example_sheet(slices, task, index.ranking(), pictures))


def protocol_notes(indexes: list[Index], everything: bool) -> list[str]:
    first = indexes[0]
    items = first.items[first.items[first.task.column].notna() & (everything | held_out(first.items))]
    count, unit = (
        (items["case"].nunique(), "cases")
        if first.header["per_case"]
        else (len(items), first.header.get("unit", "item") + "s")
    )
    notes = []
    if count and first.task.relevance(items) is not None:
        which = f"{count:,} {'labelled' if everything else 'held-out'} {unit}"
        asking = len(query_rows(count))
        who = f"Each of the {which}" if asking == count else f"Each of a sample of {asking:,} of the {which}"
        notes.append(f"{who} queries the rest of them, less its own patient's.")
    if everything and any(index.header["fitted"] for index in indexes):
        notes.append("The queries include items that a model was fitted on, so the retrieval scores flatter it.")
    if not all(index.header.get("training_items_known", True) for index in indexes):
        notes.append(
            "An index was exported without its run's record. If its model saw these items, the scores flatter."
        )
    if not all(index.has_model for index in indexes):
        notes.append("medkin cannot tell what made the imported vectors. If that saw these items, the scores flatter.")
    synthetic = any(index.header["synthetic"] for index in indexes)
    return notes + caveat_lines({"synthetic": synthetic, "patients_known": bool(items["known_patient"].all())})


def compare(index: str | Path | Sequence[str | Path], output: str | Path, queries: str = "held-out") -> Tables:
    """Write report.html and its tables as CSV, and return the tables.

    Where any model's embedding was fitted, only held-out items query, unless `queries` is `all`.
    """
    if queries not in ("held-out", "all"):
        raise UserError(f"--queries cannot be {queries}. {nearest(queries, ('held-out', 'all'))}")
    indexes = [Index.open(folder) for folder in ([index] if isinstance(index, str | Path) else index)]
    fullest = max(indexes, key=lambda one: one.has_model)
    indexes = [beside(one, fullest) for one in indexes]
    require_alike(indexes)
    folder = Path(output).expanduser()
    page = OutputFile(folder / "report.html", "report")
    say(devices_line(default_device()))
    everything = queries == "all" or not any(one.header["fitted"] for one in indexes)
    short = [one.folder.resolve().name for one in indexes]
    names = short if len(set(short)) == len(short) else [str(one.folder) for one in indexes]
    sections = [page_section(one, name, everything) for one, name in zip(indexes, names, strict=True)]
    notes = protocol_notes(indexes, everything)

    tables: Tables = {}
    for kind in dict.fromkeys(kind for one in sections for kind in one.tables):
        by_index = {one.name: one.tables[kind] for one in sections if kind in one.tables}
        tables[kind] = pd.concat(by_index, names=["index", "row"]).reset_index("index").reset_index(drop=True)
    files = {kind: OutputFile(folder / f"{kind}.csv", "report's table") for kind in tables}
    for kind, file in files.items():
        file.write(partial(write_table, tables[kind]))
    page.write(partial(write_text, render(sections, notes)))

    if "summary" in tables:
        say(comparison_table(tables["summary"].to_dict("records")))
    say("\n".join([*notes, f"Wrote {page.path}, with its tables beside it."]))
    return tables
