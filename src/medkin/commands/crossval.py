"""`crossval`: patient-grouped folds, and what the descriptors add."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from medkin.commands.config import find_config
from medkin.commands.predict import prediction_table
from medkin.commands.run import make_module, train
from medkin.commands.scoring import caveats
from medkin.commands.settings import Options, Settings, gather_options, resolve
from medkin.console import is_first_process, say
from medkin.data.catalogue import read_catalogue
from medkin.data.splits import make_folds
from medkin.distributed import once
from medkin.errors import UserError
from medkin.evaluation.folds import OutOfFold
from medkin.evaluation.scores import Scores
from medkin.model.inference import infer
from medkin.reports.summary import caveat_lines, figure, interval, plain_table, write_json
from medkin.spreadsheet import write_table
from medkin.training import DataModule

# Each variant's changes to the model's design.
VARIANTS: dict[str, dict[str, Any]] = {
    "both": {},
    "backbone": {"descriptors": [], "colour_descriptors": []},
    "descriptors": {"backbones": []},
}
SHOWN = ("accuracy", "balanced_accuracy", "auroc", "precision@10")


def show(scores: dict[str, Scores], names: tuple[str, ...]) -> None:
    table = plain_table("model", "score", "value", "95% interval")
    for variant, values in scores.items():
        for name in names:
            table.add_row(variant, name, figure(values[name]), interval(values, name))
    say(table)
    if gain := scores.get("both - backbone"):
        name = "mae" if names == ("mae",) else "balanced_accuracy"
        low, high = sorted(gain[name + end] * (-1 if name == "mae" else 1) for end in ("_low", "_high"))
        verdict = "help" if low > 0 else "do harm" if high < 0 else "make no clear difference"
        say(f"By the paired interval of {name}, the descriptors {verdict}.")


def crossval(
    config: str | Path, output: str | Path, options: Options | None = None, folds: int = 5, ablate: bool = True
) -> dict[str, Any]:
    """Out-of-fold scores over every labelled item, whatever split the data names.

    With `ablate`, a model that has backbones and descriptors is also run with each alone, on the same folds.
    """
    folder = Path(output).expanduser()
    if is_first_process() and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty, and a run is never overwritten. Choose a new folder for --output.")
    settings = resolve(gather_options(config, options), Settings(name=find_config(config).stem), needs_model=True)
    catalogue = read_catalogue(settings.options)
    items = catalogue.items[catalogue.items["value" if catalogue.regression else "label"].notna()]
    if items.empty:
        raise UserError("Cross-validation needs labels. Give them by class folders or --data.table.")
    splits, classes = make_folds(items, folds, settings.options), sorted(items["label"].dropna().unique())
    for line in catalogue.notes:
        say(line)
    design = make_module(settings).design
    variants = VARIANTS if ablate and design["backbones"] and design["descriptors"] else {"model": {}}

    results = {variant: OutOfFold(classes) for variant in variants}
    for fold, split in enumerate(splits):
        for variant, changes in variants.items():
            say(f"Fold {fold + 1} of {folds}: {variant}")
            module, data = make_module(settings), DataModule(**settings.data)
            module.design |= changes
            data.catalogue = replace(catalogue, items=items.assign(split=split))
            data.require_held_out()
            run = train(module, data, settings, (folder / variant / f"fold_{fold}").absolute)
            model = run.checkpoint.model
            outputs = infer(model, data.inputs(model, "test"))
            results[variant].add(
                outputs.by_case() if catalogue.per_case else outputs, model.recipe.classes, model.ranking
            )

    scores = {variant: result.scores() for variant, result in results.items()}
    main, *others = variants
    scores |= {f"{main} - {other}": results[main].gain_over(results[other]) for other in others}
    facts = caveats(run.checkpoint, catalogue, items)
    flat = {"items": len(results[main].pooled().items), "folds": folds} | scores[main] | facts
    flat |= {f"{variant}/{name}": value for variant in scores if others for name, value in scores[variant].items()}
    tables = []
    for variant, result in results.items():
        pooled = result.pooled()
        table = prediction_table(pooled, replace(model.recipe, classes=classes)).drop(columns="split")
        tables.append(table.assign(model=variant, fold=pooled.items["fold"]))
    once(lambda: write_table(pd.concat(tables), folder / "predictions.csv"))
    once(lambda: write_json(flat, folder / "scores.json"))

    say(f"\nOut-of-fold scores on {flat['items']:,} items:")
    show(scores, SHOWN if classes else ("mae",))
    for line in caveat_lines(facts):
        say(line)
    say(f"Wrote {folder / 'scores.json'} and {folder / 'predictions.csv'}")
    return flat
