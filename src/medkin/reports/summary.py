"""Scores for people and for programs: a table on the screen, and flat JSON."""

import json
import math
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table

from medkin.atomic import write_text
from medkin.evaluation.scores import LOGGED_MEASURES, Scores

HEAD = ("accuracy", "balanced_accuracy", "auroc", "pr_auc", "f1", "network/accuracy", "network/auroc")
RANKED = tuple(f"{name}/precision@10" for name in ("late_fusion", *LOGGED_MEASURES))


def figure(value: float | None) -> str:
    return "" if value is None or math.isnan(value) else f"{value:.3f}"


def interval(scores: Scores, name: str) -> str:
    """Blank if it has no width, which shows only that the patients are too few to differ."""
    low, high = (figure(scores.get(name + end)) for end in ("_low", "_high"))
    return f"{low} to {high}" if low != high else ""


def plain_table(*headers: str) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, show_edge=False)


def score_table(scores: Scores) -> Table:
    """The main scores, beside what chance gets and the most that can be had."""
    others = [
        name for name in scores if name.endswith("/precision@10") and not name.startswith(("chance/", "ceiling/"))
    ]
    names = ["mae"] if "chance/mae" in scores else list(dict.fromkeys([*HEAD, *RANKED, *others]))
    table = plain_table("score", "value", "95% interval", "chance", "ceiling")
    for name in filter(scores.__contains__, names):
        limits = (figure(scores.get(f"{limit}/{name.rpartition('/')[2]}")) for limit in ("chance", "ceiling"))
        table.add_row(name, figure(scores[name]) or "undefined", interval(scores, name), *limits)
    return table


def caveat_lines(facts: dict[str, bool]) -> list[str]:
    synthetic = "These scores rest on synthetic phantoms, in training or in scoring, and say nothing of real images."
    anonymous = (
        "Each image with no patient id counts as its own patient. If some share a patient, these scores flatter."
    )
    return [synthetic] * facts["synthetic"] + [anonymous] * (not facts["patients_known"])


def write_json(values: dict[str, Any], path: str | Path) -> None:
    """NaN, which JSON lacks, is written as null."""
    known = {name: None if isinstance(value, float) and math.isnan(value) else value for name, value in values.items()}
    write_text(json.dumps(known, indent=1, ensure_ascii=False) + "\n", path)
