"""`search`: the nearest items to a file, a case or a folder of them."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from medkin.console import say
from medkin.data.catalogue import PASSED_OVER, Paths, read_queries
from medkin.evaluation.outputs import Outputs
from medkin.index.index import Index
from medkin.model.inference import Inputs, infer
from medkin.reports.gallery import indexed_pictures
from medkin.reports.sheets import (
    MOST_HITS,
    MOST_ROWS,
    Tile,
    check_sheet_path,
    draw_sheet,
    hit_row,
    pictures_of,
    save_sheet,
)
from medkin.reports.summary import plain_table
from medkin.spreadsheet import check_table_path, write_table


def spread(hits: pd.DataFrame, most: int) -> list[pd.DataFrame]:
    """The hits of a few queries, evenly spread over all of them."""
    bounds = [*np.flatnonzero(hits["rank"] == 1), len(hits)]
    chosen = np.unique(np.linspace(0, len(bounds) - 2, most).round().astype(int))
    return [hits[bounds[i] : bounds[i + 1]] for i in chosen]


def show(hits: pd.DataFrame, output: object) -> None:
    shown, total = spread(hits, MOST_ROWS), (hits["rank"] == 1).sum()
    for own in shown:
        far = " It is far from everything indexed, so its hits may mean little." * bool(own["far"].iloc[0])
        say(f"\nQuery {own['query'].iloc[0]}.{far}")
        table = plain_table("rank", "id", "label", "score", "standing", "")
        table.columns[1].overflow = "fold"
        for hit in own.astype(object).where(own.notna(), "").to_dict("records"):
            mark = "the query" if hit["is_query"] else "same patient" if hit["same_patient"] else ""
            standing = "" if hit["standing"] == "" else f"{hit['standing']:.0f}%"
            table.add_row(str(hit["rank"]), hit["id"], hit["label"], f"{hit['score']:.6g}", standing, mark)
        say(table)
    say("\nA hit's standing is the share of the index's own top-ten scores that it reaches.")
    if len(shown) < total:
        say(f"Shown: {len(shown)} of {total:,} queries. {output or '--output hits.csv'} has them all.")


def write_sheet(index: Index, queries: Outputs, hits: pd.DataFrame, by: str, path: str | Path) -> None:
    options = index.checkpoint.model.recipe.options
    shown = [own[:MOST_HITS] for own in spread(hits, MOST_ROWS)]
    pictures = iter(indexed_pictures(index.items.iloc[pd.concat(shown)["row"]], options))
    names = index.patients_of(queries.items) if by == "patient" else queries.items["id"]
    indexed_labels = index.items[index.items["pixels"].isin(queries.items["pixels"])].groupby("pixels")["label"].first()
    rows = []
    for own in shown:
        name = own["query"].iloc[0]
        candidates = queries.items[names == name]
        query = candidates.iloc[[len(candidates) // 2]]
        label = indexed_labels.get(query["pixels"].item(), query["label"].item())
        # A folder's name is no label unless the index has that class.
        label = label if by == "item" and index.items["label"].isin([label]).any() else None
        tile = Tile(pictures_of(query, options.size)[0], (name, label if pd.notna(label) else ""))
        rows.append(hit_row(tile, label, own, [next(pictures) for _ in range(len(own))]))
    save_sheet(draw_sheet(rows), path)


def search(
    index: str | Path,
    query: Paths,
    k: int = 10,
    measure: str | None = None,
    by: str = "item",
    expand: int = 0,
    table: str | None = None,
    output: str | Path | None = None,
    sheet: str | Path | None = None,
    plugins: Collection[str] = (),
) -> pd.DataFrame:
    """`Index.search`, printed and, if asked, written as a table and drawn as a sheet."""
    if output:
        check_table_path(output)
    if sheet:
        check_sheet_path(sheet)
    opened = Index.open(index, plugins)
    model = opened.checkpoint.model
    with read_queries(query, model.recipe.options, table) as queries:
        outputs = infer(model, Inputs(model, queries.items, queries.options))
        hits = opened.hits(outputs, k, measure, by, expand)
        if output:
            write_table(hits, output)
        if sheet:
            write_sheet(opened, outputs, hits, by, sheet)
    for line in queries.notes:
        if line.startswith(PASSED_OVER):
            say(line)
    show(hits, output)
    if opened.header["synthetic"]:
        say("This index's items, or its model's training, are synthetic phantoms.")
    for path in filter(None, (output, sheet)):
        say(f"Wrote {path}")
    return hits
