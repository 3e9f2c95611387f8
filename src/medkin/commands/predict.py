"""`predict`: the model's answer for every item."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from medkin.commands.processes import start
from medkin.commands.restore import restore
from medkin.commands.settings import Options
from medkin.console import say
from medkin.data.catalogue import read_catalogue
from medkin.distributed import once
from medkin.errors import UserError
from medkin.evaluation.outputs import Outputs
from medkin.index.writing import answer_columns
from medkin.model.inference import Inputs, infer
from medkin.model.recipe import Recipe
from medkin.spreadsheet import check_table_path, write_table


def prediction_table(outputs: Outputs, recipe: Recipe) -> pd.DataFrame:
    items, answers = outputs.items, answer_columns(outputs, recipe)
    if recipe.regression:
        items, answers = (
            items.assign(label=items["value"]),
            answers[["predicted_value"]].set_axis(["predicted"], axis=1),
        )
    return pd.concat([items[["id", "label", "patient", "split"]], answers], axis=1)


def predict(
    ckpt_path: str | Path,
    options: Options | None = None,
    config: str | Path | None = None,
    output: str | Path | None = None,
    plugins: Collection[str] = (),
) -> pd.DataFrame:
    """A row an item, or a row a volume where the target labels whole volumes. `split` tells what the model has seen."""
    if output:
        check_table_path(output)
    checkpoint, settings = restore(ckpt_path, config, options, plugins)
    model, recipe = checkpoint.model, checkpoint.model.recipe
    if not recipe.outputs:
        raise UserError(f"{ckpt_path} was fitted without labels, so it predicts nothing. Use `export` and `search`.")
    catalogue = read_catalogue(replace(settings.options, classes=None), strict=False)
    for line in catalogue.notes:
        say(line)
    model.to(start(settings))
    outputs = infer(model, Inputs(model, checkpoint.history.recognise(catalogue.items), settings.options))
    table = prediction_table(outputs.by_case() if recipe.per_case else outputs, recipe)
    if checkpoint.synthetic:
        say("This model was trained on synthetic phantoms. Its answers say nothing of real images.")
    if output:
        once(lambda: write_table(table, output))
        say(f"Wrote {len(table):,} predictions of {recipe.target} to {output}")
    return table
