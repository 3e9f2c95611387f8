"""`check`: what is wrong with the data, before any training."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medkin.commands.settings import Options, gather_options, resolve
from medkin.console import listing, progress, say
from medkin.data.audit import audit
from medkin.data.catalogue import SKIPPED, read_catalogue
from medkin.data.pictures import Pictures
from medkin.data.prepare import to_float
from medkin.data.splits import EXCLUDED, assign_splits
from medkin.errors import UserError
from medkin.imaging.resize import resize
from medkin.model.inference import batches
from medkin.reports.sheets import MOST_HITS, MOST_ROWS, Tile, check_sheet_path, draw_sheet, pictures_of, save_sheet
from medkin.reports.summary import plain_table, write_json

THUMBNAIL = 32
FAULTS = {
    "leaked": "validation or test items whose pixels or patient also occur in training",
    "patients_in_two_splits": "patients in two splits",
    "duplicates": "sets of identical images",
    "conflicting_labels": "sets of identical images with different labels",
}
WARNINGS = {
    "near_duplicates": "sets of nearly identical images",
    "near_leaked": "validation or test items with a near copy in training",
}


def thumbnails(items: pd.DataFrame, size: int) -> np.ndarray:
    """uint8 (N, 32, 32), each the mean of its channels."""
    small = np.empty((len(items), THUMBNAIL, THUMBNAIL), np.uint8)
    for channels, places in items.groupby("channels").indices.items():
        pictures = Pictures(items.iloc[places], size, channels)
        for rows in progress(batches(np.arange(len(places)), 64), "Looking for copies"):
            grey = to_float(pictures.images(rows)).mean(1, keepdim=True)
            small[places[rows]] = resize(grey, THUMBNAIL)[:, 0].mul(255).round().numpy()
    return small


def samples(items: pd.DataFrame, size: int) -> list[list[Tile]]:
    """A row for each class, spread evenly over its items."""
    rows = []
    for label, members in list(items.groupby(items["label"].fillna("no label")))[:MOST_ROWS]:
        shown = members.iloc[np.unique(np.linspace(0, len(members) - 1, MOST_HITS).astype(int))]
        rows.append(
            [Tile(p, (name, str(label))) for p, name in zip(pictures_of(shown, size), shown["id"], strict=True)]
        )
    return rows


def show(findings: dict[str, Any]) -> None:
    counts = pd.DataFrame(findings["class_counts"])
    table = plain_table("class", *counts.columns)
    for label, row in counts.iterrows():
        table.add_row(str(label), *(f"{count:,}" for count in row))
    say(table)
    for reason in findings["unreadable_reasons"]:
        say(f"Fault: {reason}")
    for kind, described in (("Fault", FAULTS), ("Warning", WARNINGS)):
        for name, meaning in described.items():
            if found := findings[name]:
                examples = (one if isinstance(one, str) else f"[{listing(one, 3)}]" for one in found)
                say(f"{kind}: {meaning}: {len(found):,} ({listing(examples, 3)}).")
    for line in findings["shortcuts"]:
        say(f"Warning: {line}")
    say(f"Faults: {findings['faults']:,}." if findings["faults"] else "No fault found.")


def check(
    options: Options | None = None,
    config: str | Path | None = None,
    output: str | Path | None = None,
    sheet: str | Path | None = None,
) -> dict[str, Any]:
    """The findings, and their number under `faults`. The sheet goes to `sheet`, or else beside `output`."""
    sheet = sheet or (output and Path(output).with_suffix(".png"))
    if sheet:
        check_sheet_path(sheet)
    data = resolve([pair for pair in gather_options(config, options) if pair[0].startswith("data.")]).options
    if data.root is None:
        raise UserError("`check` needs images. Give --data.root.")
    catalogue = read_catalogue(replace(data, skip_unreadable=True))
    items = catalogue.items
    # The user's own split is checked as it is, leaks and all. With none, `fit`'s stands in.
    made = assign_splits(items, data)[0]
    split = items["split"].where(items["split"].notna(), made.where(made != EXCLUDED, "train"))
    items = items.assign(split=split, patient=items["patient"].where(items["known_patient"]))
    unreadable = sorted(catalogue.unreadable)
    findings = {"items": len(items), "unreadable": unreadable, **audit(items, thumbnails(items, data.size))}
    findings["unreadable_reasons"] = [catalogue.unreadable[name] for name in unreadable]
    findings["unmatched_rows"] = catalogue.unmatched
    findings["faults"] = sum(len(findings[name]) for name in ("unreadable", *FAULTS))
    for line in catalogue.notes:
        if not line.startswith(SKIPPED):
            say(line)
    show(findings)
    if output:
        write_json(findings, output)
    if sheet:
        save_sheet(draw_sheet(samples(items, data.size)), sheet)
    for path in filter(None, (output, sheet)):
        say(f"Wrote {path}")
    return findings
