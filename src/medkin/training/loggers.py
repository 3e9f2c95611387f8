"""Scores and parameters for the Trainer's loggers, under names that each of them accepts."""

import re
from collections.abc import Collection, Mapping

import lightning as L
from lightning.pytorch.loggers import Logger, MLFlowLogger, WandbLogger

from medkin.model.checkpoint import Checkpoint

STRICT = (MLFlowLogger, WandbLogger)


def legal_name(name: str, loggers: Collection[Logger]) -> str:
    """For MLflow and W&B, `precision@10` is `precision_at_10`, and other signs in a class's name are their codes."""
    if not any(isinstance(logger, STRICT) for logger in loggers):
        return name
    plain = name.replace("@", "_at_").replace(" ", "_")
    return re.sub(r"[^A-Za-z0-9_/-]|(?<=/)/|/$", lambda sign: f"_{ord(sign[0]):x}_", plain)


def log_scores(module: L.LightningModule, scores: Mapping[str, float], shown: Collection[str] = ()) -> None:
    """Callbacks and the progress bar always get a score's own name."""
    for name, value in scores.items():
        legal = legal_name(name, module.loggers)  # type: ignore[arg-type]
        module.log(name, float(value), prog_bar=name in shown, logger=None if legal == name else False)
        if legal != name:
            module.log(legal, float(value))


def log_final_scores(trainer: L.Trainer, scores: Mapping[str, float]) -> None:
    named = {legal_name(name, trainer.loggers): value for name, value in scores.items()}
    for logger in trainer.loggers:
        logger.log_metrics(named, trainer.global_step)


def log_parameters(trainer: L.Trainer, checkpoint: Checkpoint, arguments: Mapping[str, object]) -> None:
    """No path of the data is among them, as a logger may send them to another machine."""
    recipe = checkpoint.model.recipe
    parameters = {
        "model": dict(arguments) | recipe.parts,
        "data": recipe.data,
        "task": recipe.task.to_dict(),
        "trainer": {name: getattr(trainer, name) for name in ("max_epochs", "precision", "world_size")},
        "seed_everything": checkpoint.settings.get("seed_everything"),
    }
    for logger in trainer.loggers:
        logger.log_hyperparams(parameters)
