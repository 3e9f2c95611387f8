"""The three steps of a run, and the folder that it fills."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import lightning as L
import torch
import yaml
from lightning.pytorch.loggers import TensorBoardLogger

from medkin.atomic import write_text, writing
from medkin.commands.processes import trainer_options
from medkin.commands.restore import kept_settings
from medkin.commands.settings import Settings, model_class
from medkin.data.record import write_record
from medkin.distributed import on_first_process
from medkin.inference.fitting import fit_after, fit_before
from medkin.model.checkpoint import PREFIX, Checkpoint, read_contents, write_contents
from medkin.model.model import learns
from medkin.model.parts import modules_named
from medkin.spreadsheet import write_table
from medkin.training import Classifier, DataModule
from medkin.training.saving import BEST, LAST, KeepCheckpoints
from medkin.training.schedule import scaled_epochs
from medkin.training.trainer import announce_devices, launch, make_trainer
from medkin.user import digest


@dataclass
class Run:
    """A finished run. `tried` has the validation score of each of the fusion's settings."""

    folder: Path
    checkpoint: Checkpoint
    trainer: L.Trainer
    tried: dict[str, float]


def make_module(settings: Settings) -> Classifier:
    L.seed_everything(settings.seed_everything, verbose=False)
    return model_class(settings.model["class_path"])(**settings.model["init_args"])


def training_device(settings: Settings) -> torch.device:
    """Check and say how the run will use the machine, before any long work. Returns this process's device."""
    trainer = make_trainer(trainer_options(settings))
    precision = "float32" if trainer.precision == "32-true" else f"{trainer.precision} in training, else float32"
    announce_devices(trainer, precision)
    return trainer.strategy.root_device


def runs_folder(settings: Settings) -> Path:
    return Path(settings.trainer.get("default_root_dir") or "checkpoints").expanduser() / Path(settings.name).name


def new_version(parent: Path) -> Path:
    """The next version_N. Making the folder claims it, so two runs that start together get one each."""
    with writing(parent):
        parent.mkdir(parents=True, exist_ok=True)
        taken = [int(digits) for path in parent.glob("version_*") if (digits := path.name.partition("_")[2]).isdigit()]
        for number in count(max(taken, default=-1) + 1):
            try:
                (parent / f"version_{number}").mkdir()
                break
            except FileExistsError:
                continue
    return parent / f"version_{number}"


def slurm_marker(settings: Settings) -> str | None:
    """The name of a file that marks a run as this SLURM job's, with these settings."""
    job = os.environ.get("SLURM_JOB_ID")
    return job and f".slurm-{job}-{digest(settings.sections())[:8]}"


def write_inputs(folder: Path, settings: Settings, data: DataModule, checkpoint: Checkpoint) -> None:
    write_text(yaml.safe_dump(settings.sections(), sort_keys=False, allow_unicode=True), folder / "config.yaml")
    items = data.catalogue.items
    label = items["value"] if data.catalogue.regression else items["label"]
    split = items[["id"]].assign(
        label=label, patient=items["patient"].where(items["known_patient"]), split=items["split"]
    )
    if not (folder / "split.csv").exists():  # A resumed run's may be its table.
        write_table(split, folder / "split.csv")
    write_record(folder, checkpoint, items, data.options)


def train(
    module: Classifier, data: DataModule, settings: Settings, place: Callable[[], Path], resume: Path | None = None
) -> Run:
    """Fit the parts before the network, run the epochs, then fit the parts after it on the best weights.

    `place` makes the run's folder. It is called only once the data, the model and the options have been accepted.
    """
    checkpoint = module.checkpoint or module.build(data)
    checkpoint.settings, model = kept_settings(settings), checkpoint.model
    given, keeper = trainer_options(settings), KeepCheckpoints()
    epochs = -1 if "max_steps" in given else scaled_epochs(module.epochs, len(data.items("train")))
    fixed = {"callbacks": [*given["callbacks"], keeper], "default_root_dir": runs_folder(settings)}
    trainer = make_trainer({"max_epochs": epochs} | given | fixed)
    model.to(launch(trainer))
    if not resume:
        fit_before(model, data.items("train"), data.options)
    training, validation = data.inputs(model, "train"), data.inputs(model, "val")

    keeper.folder = folder = on_first_process(place)
    on_first_process(lambda: write_inputs(folder, settings, data, checkpoint))
    if given.get("logger", True) is True:
        trainer.logger = TensorBoardLogger(folder, name="", version="", default_hp_metric=False)
    contents: dict[str, Any] = {}

    def best_weights() -> dict[str, torch.Tensor]:
        # The optimiser's state stays with the first process, which writes it again.
        contents.update(read_contents(folder / BEST, modules_named(checkpoint.header())))
        return {name.removeprefix(PREFIX): value for name, value in contents["state_dict"].items()}

    if learns(model):
        trainer.fit(module, datamodule=data, ckpt_path=resume, weights_only=True)
        model.to(trainer.strategy.root_device)
        if not on_first_process((folder / BEST).exists):
            trainer.save_checkpoint(folder / BEST, weights_only=False)
        model.load_state_dict(on_first_process(best_weights))

    model.recipe = replace(model.recipe, mirror=module.mirrors)
    tried = fit_after(model, training, validation)
    on_first_process(lambda: write_contents(contents | checkpoint.contents(), folder / BEST))
    if not on_first_process((folder / LAST).exists):
        on_first_process(lambda: write_contents(contents | checkpoint.contents(), folder / LAST))
    return Run(folder, checkpoint, trainer, tried)
