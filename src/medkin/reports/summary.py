"""Scores for people and for programs: a table on the screen, and flat JSON."""

import json
import math
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table

from medkin.atomic import write_text
from medkin.evaluation.scores import COVERAGE, LOGGED_MEASURES, OVERLAP
from medkin.tasks import Task
from medkin.tasks.statistics import Scores

RANKED = tuple(f"{name}/precision@10" for name in ("late_fusion", *LOGGED_MEASURES))
SYNTHETIC = "These scores rest on synthetic phantoms, in training or in scoring, and say nothing of real images."
ANONYMOUS = "Each image with no patient id counts as its own patient. If some share a patient, these scores flatter."

# What a reader of the scores must know: `synthetic` and `patients_known`.
Caveats = dict[str, bool]


def figure(value: float | None) -> str:
    return "" if value is None or math.isnan(value) else f"{value:.3f}"


def interval(scores: Scores, name: str) -> str:
    """Blank if there is none. It takes more digits where three would show no width."""
    low, high = (scores.get(name + end) for end in ("_low", "_high"))
    return "" if low is None or high is None else span(low, high)


def span(low: float, high: float) -> str:
    if not low < high:
        return ""
    digits = next((digits for digits in range(3, 9) if f"{low:.{digits}f}" != f"{high:.{digits}f}"), 9)
    return f"{low:.{digits}f} to {high:.{digits}f}"


def plain_table(*headers: str) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, show_edge=False)


def score_table(scores: Scores, task: Task) -> Table:
    """The main scores, beside what chance gets and the most that can be had."""
    measured = (name for name in scores if not name.startswith(("chance/", "ceiling/")))
    others = [name for name in measured if name.endswith("/precision@10")]
    names = dict.fromkeys(
        [*task.reported, "network/accuracy", "network/auroc", *RANKED, *others, "ndcg@10", OVERLAP, COVERAGE]
    )
    table = plain_table("score", "value", "95% interval", "chance", "ceiling")
    for name in filter(scores.__contains__, names):
        score = name if name in task.reported else name.rpartition("/")[2]
        limits = (figure(scores.get(f"{limit}/{score}")) for limit in ("chance", "ceiling"))
        table.add_row(name, figure(scores[name]) or "undefined", interval(scores, name), *limits)
    return table


def comparison_table(rows: list[dict[str, Any]]) -> Table:
    """The rows of `compare`'s summary, with each score beside its chance level."""
    table = plain_table("index", "measure", "P@5", "chance", "P@10", "95% interval", "chance", "mAP", "chance")
    for row in rows:
        names = ("precision@5", "precision@10", "map")
        at_5, at_10, whole = ([figure(row[name]), figure(row[f"chance/{name}"])] for name in names)
        table.add_row(row["index"], row["measure"], *at_5, at_10[0], interval(row, "precision@10"), at_10[1], *whole)
    return table


def caveat_lines(facts: Caveats) -> list[str]:
    lines = [SYNTHETIC] if facts["synthetic"] else []
    return lines if facts["patients_known"] else [*lines, ANONYMOUS]


def write_json(values: dict[str, Any], path: str | Path) -> None:
    """NaN, which JSON lacks, is written as null."""
    known = {name: None if isinstance(value, float) and math.isnan(value) else value for name, value in values.items()}
    write_text(json.dumps(known, indent=1, ensure_ascii=False) + "\n", path)
