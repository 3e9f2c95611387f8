"""`search`: the nearest items to a file, a case or a folder of them."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from medkin.console import say
from medkin.data.cache.scales import DEEPER, NO_WINDOW, OFF_SCALE
from medkin.data.catalogue import PASSED_OVER
from medkin.data.layouts.series import LONE_SLICE
from medkin.data.queries import Paths
from medkin.devices import devices_line
from medkin.errors import UserError
from medkin.index.index import Index
from medkin.inference.queries import infer_queries
from medkin.output import output_if
from medkin.reports.search_sheet import search_sheet, spread
from medkin.reports.sheets import MOST_ROWS, check_sheet_path, save_sheet
from medkin.reports.summary import plain_table
from medkin.spreadsheet import check_table_path, write_table


def say_hits(hits: pd.DataFrame, output: object) -> None:
    """Every query's hits or, where a file has them all, a few queries'."""
    total = (hits["rank"] == 1).sum()
    shown = spread(hits, MOST_ROWS if output else total)
    for group in shown:
        far = " It is far from everything indexed, so its hits may mean little." if group["far"].iloc[0] else ""
        say(f"\nQuery {group['query'].iloc[0]}.{far}")
        pooled = "key_item" in group
        if pooled:
            say(f"Of its items, {group['query_key_item'].iloc[0]} counted most.")
        table = plain_table("rank", "id", "label", "score", "percentile", "", *["counted most"] * pooled)
        table.columns[1].overflow = "fold"
        for hit in group.astype(object).where(group.notna(), "").to_dict("records"):
            mark = "the query" if hit["is_query"] else "same patient" if hit["same_patient"] else ""
            percentile = "" if hit["standing"] == "" else f"{hit['standing']:.0f}%"
            table.add_row(
                str(hit["rank"]),
                hit["id"],
                hit["label"],
                f"{hit['score']:.6g}",
                percentile,
                mark,
                *([hit["key_item"]] if pooled else []),
            )
        say(table)
    say("\nThe percentile is how good a match is: 90 means closer than 90% of this index's usual top-ten hits.")
    if len(shown) < total:
        say(f"Shown: {len(shown)} of {total:,} queries. {output} has them all.")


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
    gradcam: bool = False,
    plugins: Collection[str] = (),
    box: Sequence[float] | None = None,
) -> pd.DataFrame:
    """`Index.search`, printed and, if asked, written as a table and drawn as a sheet."""
    if output:
        check_table_path(output)
    if sheet:
        check_sheet_path(sheet)
    elif gradcam:
        raise UserError("--gradcam draws on the sheet. Give --sheet hits.png too.")
    paths = [query] if isinstance(query, str | Path) else list(query)
    table_file, sheet_file = output_if(output, "hits", [*paths, table]), output_if(sheet, "sheet of hits", paths)
    opened = Index.open(index, plugins)
    say(devices_line(opened.device))
    queries, outputs = infer_queries(opened.checkpoint.model, paths, table, box)
    outputs = opened.as_indexed(outputs)
    hits = opened.hits(outputs, k, measure, by, expand)
    if table_file:
        table_file.write(partial(write_table, hits))
    if sheet_file:
        sheet_file.write(partial(save_sheet, search_sheet(opened, queries, outputs, hits, by, gradcam)))
    for line in queries.notes:
        if line.startswith((PASSED_OVER, DEEPER, NO_WINDOW, OFF_SCALE, LONE_SLICE)):
            say(line)
    say_hits(hits, output)
    if opened.header["synthetic"]:
        say("This index's items, or its model's training, are synthetic phantoms.")
    for path in filter(None, (output, sheet)):
        say(f"Wrote {path}")
    return hits
