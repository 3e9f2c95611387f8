"""`check`: what is wrong with the data, before any training."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medkin.commands.processes import one_device
from medkin.commands.settings import Options, gather_options, make_settings
from medkin.console import listing, say
from medkin.data.audit.findings import audit
from medkin.data.catalogue import SKIPPED, read_catalogue
from medkin.data.splits import EXCLUDED, assign_splits
from medkin.errors import UserError
from medkin.output import output_if
from medkin.reports.sheets import MOST_HITS, MOST_ROWS, Tile, check_sheet_path, draw_sheet, pictures_of, save_sheet
from medkin.reports.summary import plain_table, write_json
from medkin.tasks import Task

FAULTS = {
    "mistyped_rows": "rows that match no image, while an image has no row",
    "leaked": "validation or test items whose pixels or patient also occur in training",
    "patients_in_two_splits": "patients in two splits",
    "duplicates": "sets of identical images",
    "conflicting_labels": "sets of identical images with different labels",
}
WARNINGS = {
    "near_duplicates": "sets of nearly identical images",
    "near_leaked": "validation or test items with a near copy in training, which `fit` will leave out",
}


def sample_tiles(items: pd.DataFrame, task: Task, size: int) -> list[list[Tile]]:
    """A row for each class, spread evenly over its items, or over those whose mask is not empty if it has any."""
    rows, by_class = [], items.join(task.memberships(items).rename("class")).fillna({"class": "no label"})
    for label, members in list(by_class.groupby("class"))[:MOST_ROWS]:
        if (with_region := members["has_region"].isin([True])).any():
            members = members[with_region]
        shown = members.iloc[np.unique(np.linspace(0, len(members) - 1, MOST_HITS).astype(int))]
        captions = [(name, str(label)) for name in shown["id"]]
        rows.append(list(map(Tile, pictures_of(shown, size, outline=True), captions, strict=True)))
    return rows


def say_findings(findings: dict[str, Any]) -> None:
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
    if output and not sheet:
        sheet = Path(output).with_suffix(".png")
    if sheet:
        check_sheet_path(sheet)
    settings = make_settings([pair for pair in gather_options(config, options) if not pair[0].startswith("model")])
    data = settings.options
    if data.root is None:
        raise UserError("`check` needs images. Give --data.root.")
    findings_file = output_if(output, "findings", [config, sheet, *data.tables])
    sheet_file = output_if(sheet, "sheet of samples", [data.root])
    catalogue = read_catalogue(replace(data, skip_unreadable=True), device=one_device(settings))
    items = catalogue.items
    # The user's own split is checked as it is, leaks and all. With none, `fit`'s stands in.
    made = assign_splits(items, catalogue.task, data)[0]
    split = items["split"].where(items["split"].notna(), made.where(made != EXCLUDED, "train"))
    items = items.assign(split=split, patient=items["patient"].where(items["known_patient"]))
    unreadable = sorted(catalogue.unreadable)
    findings = {"items": len(items), "unreadable": unreadable, **audit(items, catalogue.task)}
    findings["unreadable_reasons"] = [catalogue.unreadable[name] for name in unreadable]
    findings["unmatched_rows"], findings["mistyped_rows"] = catalogue.unmatched, catalogue.mistyped
    findings["faults"] = sum(len(findings[name]) for name in ("unreadable", *FAULTS))
    for line in catalogue.notes:
        if not line.startswith(SKIPPED):
            say(line)
    say_findings(findings)
    if findings_file:
        findings_file.write(partial(write_json, findings))
    if sheet_file:
        tiles = sample_tiles(items, catalogue.task, catalogue.options.side)
        sheet_file.write(partial(save_sheet, draw_sheet(tiles)))
    for path in filter(None, (output, sheet)):
        say(f"Wrote {path}")
    return findings
