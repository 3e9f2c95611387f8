"""`crossval`: patient-grouped folds, and what the descriptors add."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from medkin.atomic import discard_drafts, locked, write_text
from medkin.commands.config import find_config
from medkin.commands.predict import prediction_table
from medkin.commands.processes import trainer_options
from medkin.commands.restore import kept_settings
from medkin.commands.run import make_module, train, training_device
from medkin.commands.scoring import caveats
from medkin.commands.settings import Options, Settings, as_pairs, gather_options, make_settings
from medkin.console import is_first_process, say
from medkin.data.catalogue import Catalogue, read_catalogue
from medkin.data.record import shareable
from medkin.data.splits import make_folds
from medkin.distributed import on_first_process
from medkin.errors import UserError
from medkin.evaluation.folds import RETRIEVAL, OutOfFold
from medkin.inference.infer import infer
from medkin.inference.outputs import Outputs
from medkin.inference.predictor import Predictor
from medkin.model.checkpoint import Checkpoint, read_checkpoint
from medkin.model.parts import modules_named
from medkin.reports.summary import Caveats, caveat_lines, figure, interval, plain_table, write_json
from medkin.spreadsheet import write_table
from medkin.tasks import Task
from medkin.tasks.statistics import Scores
from medkin.training import DataModule
from medkin.training.optimisation import refuse_overruled
from medkin.training.saving import BEST, LAST
from medkin.training.trainer import launch, make_trainer
from medkin.user import digest

# Holds a digest of the settings and the data until the last fold is done.
UNFINISHED = ".unfinished"
# Each variant's changes to the model's design.
VARIANTS: dict[str, dict[str, Any]] = {
    "both": {},
    "backbone": {"descriptors": [], "colour_descriptors": []},
    "descriptors": {"backbones": []},
}


def say_variants(scores: dict[str, Scores], task: Task) -> None:
    table = plain_table("model", "score", "value", "95% interval", "chance")
    for variant, values in scores.items():
        for name in filter(values.__contains__, (*task.reported, *RETRIEVAL)):
            chance = values.get(f"chance/{name}")
            table.add_row(variant, name, figure(values[name]), interval(values, name), figure(chance))
    say(table)
    if gain := scores.get("both - backbone"):
        name = task.reported[0]
        low, high = sorted(gain[name + end] * (-1 if task.lower_is_better else 1) for end in ("_low", "_high"))
        verdict = "help" if low > 0 else "do harm" if high < 0 else "make no clear difference"
        say(f"By the paired interval of {name}, the descriptors {verdict}.")


def require_free(folder: Path, job: str | None = None) -> None:
    """Refuse all but a new or empty folder, or one that a killed run of this `job` left."""
    marker = folder / UNFINISHED
    if marker.exists() and job and marker.read_text() != job:
        raise UserError(
            f"{folder} holds an unfinished crossval of other settings or data. Give those again to resume it, or "
            "choose a new folder for --output."
        )
    if not marker.exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise UserError(f"{folder} is not empty, and a run is never overwritten. Choose a new folder for --output.")


def job_digest(settings: Settings, items: pd.DataFrame, folds: int, ablate: bool) -> str:
    """Of all that the folds' results rest on."""
    data = shareable(settings.data) | {"num_workers": None}
    described = items.filter(regex="^(id|key|label|value|patient|column:.*)$").to_csv()
    return digest(kept_settings(settings), data, described, folds, ablate)


def run_fold(
    settings: Settings, changes: dict[str, Any], catalogue: Catalogue, folder: Path, device: torch.device
) -> tuple[Checkpoint, Outputs]:
    """A fold's model and its outputs for the test items, going on from wherever a killed run stopped."""
    module, data = make_module(settings), DataModule(**settings.data)
    module.design = replace(module.design, **changes)
    if "descriptors" in changes:  # Without descriptors, nothing reads the masks.
        data.options = replace(data.options, mask_pattern=None, mask_column=None)
        catalogue = replace(catalogue, items=catalogue.items.assign(has_region=None))
    data.catalogue = catalogue
    data.require_held_out()
    plugins = modules_named(settings.model)
    has_best, has_last = on_first_process(lambda: [(folder / name).exists() for name in (BEST, LAST)])
    checkpoint = read_checkpoint(folder / BEST, plugins) if has_best else None
    if checkpoint and checkpoint.model.finished:
        say("It is already done.")
        checkpoint.model.to(device)
    else:
        if has_last:
            module.adopt(read_checkpoint(folder / LAST, plugins, Predictor))
        on_first_process(lambda: discard_drafts(folder))
        train(module, data, settings, folder.absolute, folder / LAST if has_last else None)
        checkpoint = module.checkpoint
    return checkpoint, infer(checkpoint.model, data.inputs(checkpoint.model, "test"))


def crossval(
    config: str | Path, output: str | Path, options: Options | None = None, folds: int = 5, ablate: bool = True
) -> dict[str, Any]:
    """Out-of-fold scores over every labelled item, whatever split the data names.

    With `ablate`, a model that has backbones and descriptors is also run with each alone, on the same folds.
    The same command resumes one that was killed.
    """
    folder, options = Path(output).expanduser(), as_pairs(options)
    if is_first_process():
        require_free(folder)
    settings = make_settings(gather_options(config, options), Settings(name=find_config(config).stem), needs_model=True)
    refuse_overruled(settings.model["init_args"], [key for key, _ in gather_options(None, options)])
    design = make_module(settings).design
    if (earlier := design.earlier_run()) and not settings.options.size:
        settings = settings.with_size(earlier.checkpoint.model.recipe.options.size)
    catalogue = read_catalogue(settings.options, device=training_device(settings))
    settings = settings.with_size(catalogue.options.size)
    items = catalogue.items[catalogue.items[catalogue.task.column].notna()]
    if items.empty:
        raise UserError(
            f"Cross-validation needs labels. Give them by class folders or --data.table.{catalogue.noted()}"
        )
    splits, task = make_folds(items, catalogue.task, folds, settings.options), catalogue.task.for_items(items)
    say(*catalogue.notes)
    if earlier and (seen := earlier.has_seen(items, catalogue.options).count()):
        raise UserError(
            f"{earlier.path} has seen {seen:,} of these items or their patients, so out-of-fold scores would flatter. "
            "Leave out --model.weights, or those items."
        )
    variants = VARIANTS if ablate and design.backbones and design.descriptors else {"model": {}}

    results = {variant: OutOfFold(task) for variant in variants}
    device, job = launch(make_trainer(trainer_options(settings))), job_digest(settings, items, folds, ablate)
    with ExitStack() as stack:

        def claim() -> None:
            stack.enter_context(locked(folder))
            # A run that was refused before its first fold leaves only its marker.
            if any(folder.glob("[!.]*")):
                require_free(folder, job)
            write_text(job, folder / UNFINISHED)

        on_first_process(claim)
        for fold, split in enumerate(splits):
            for variant, changes in variants.items():
                say(f"Fold {fold + 1} of {folds}: {variant}")
                of_fold = replace(catalogue, items=items.assign(split=split))
                checkpoint, outputs = run_fold(settings, changes, of_fold, folder / variant / f"fold_{fold}", device)
                outputs = outputs.by_case() if catalogue.per_case else outputs
                results[variant].add(outputs, checkpoint.model.task, checkpoint.model.ranking)
        return report_folds(results, folds, caveats(checkpoint, catalogue, items), task, folder)


def report_folds(results: dict[str, OutOfFold], folds: int, facts: Caveats, task: Task, folder: Path) -> dict[str, Any]:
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
    on_first_process((folder / UNFINISHED).unlink)

    say(f"\nOut-of-fold scores on {flat['items']:,} items:")
    say_variants(scores, task)
    say("\n".join([*caveat_lines(facts), f"Wrote {folder / 'scores.json'} and {folder / 'predictions.csv'}"]))
    return flat
