"""What `crossval` prints and writes."""

from pathlib import Path
from typing import Any

import pandas as pd

from medkin.commands.predict import prediction_table
from medkin.console import say
from medkin.distributed import on_first_process
from medkin.evaluation.folds import RETRIEVAL, OutOfFold
from medkin.inference.outputs import Outputs
from medkin.reports.summary import Caveats, caveat_lines, figure, interval, plain_table, write_json
from medkin.spreadsheet import write_table
from medkin.tasks import Task
from medkin.tasks.statistics import Scores


def say_variants(scores: dict[str, Scores], task: Task) -> None:
    """The whole model's scores, then the main ones of each variant, with what the whole model gains over it."""
    main, *others = (name for name in scores if " - " not in name)
    table = plain_table("score", "value", "95% interval", "chance")
    for name in filter((values := scores[main]).__contains__, (*task.reported, *RETRIEVAL)):
        table.add_row(name, figure(values[name]), interval(values, name), figure(values.get(f"chance/{name}")))
    say(table)
    if not others:
        return
    table = plain_table("variant", "score", "value", "the whole model's less that", "95% paired interval")
    for variant in others:
        gain = scores[f"{main} - {variant}"]
        for name in filter(gain.__contains__, (task.reported[0], *RETRIEVAL)):
            table.add_row(variant, name, figure(scores[variant][name]), figure(gain[name]), interval(gain, name))
    say("", table)
    if gain := scores.get("both - backbone", {}):
        name = task.reported[0]
        low, high = sorted(gain[name + end] * (-1 if task.lower_is_better else 1) for end in ("_low", "_high"))
        verdict = "help" if low > 0 else "do harm" if high < 0 else "make no clear difference"
        say(f"By the paired interval of {name}, the descriptors {verdict}.")


def report_folds(
    results: dict[str, OutOfFold], folds: int, facts: Caveats, task: Task, unit: str, folder: Path
) -> dict[str, Any]:
    scores = {variant: result.scores() for variant, result in results.items()}
    main, *others = results
    scores |= {f"{main} - {other}": results[main].gain_over(results[other]) for other in others}
    flat = {"items": len(results[main].pooled()[0]), "folds": folds} | scores[main] | facts
    flat |= {f"{variant}/{name}": value for variant in scores if others for name, value in scores[variant].items()}
    tables = []
    for variant, result in results.items():
        items, predictions = result.pooled()
        table = prediction_table(Outputs(items, predictions[:, :0], predictions), task).drop(columns="split")
        tables.append(table.assign(model=variant, fold=items["fold"]))
    on_first_process(lambda: write_table(pd.concat(tables), folder / "predictions.csv"))
    on_first_process(lambda: write_json(flat, folder / "scores.json"))

    say(f"\nOut-of-fold scores on {flat['items']:,} {unit}s:")
    say_variants(scores, task)
    say("\n".join([*caveat_lines(facts), f"Wrote {folder / 'scores.json'} and {folder / 'predictions.csv'}"]))
    return flat
