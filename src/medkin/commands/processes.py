"""The Trainer that a command's settings describe, and the processes that share its work."""

import os
from typing import Any

import torch

from medkin.commands.overrides import as_list
from medkin.commands.settings import Settings, parse, parser_of
from medkin.model.checkpoint import default_device


def trainer_options(settings: Settings) -> dict[str, Any]:
    """The Trainer's arguments, with any callbacks, logger or strategy built."""
    from lightning import Trainer

    built = vars(parser_of(Trainer).instantiate(parse(Trainer, "trainer", settings.trainer)))
    given = {name: value for name, value in built.items() if value is not None}
    return given | {name: as_list(given.get(name)) for name in ("callbacks", "plugins")}


def start(settings: Settings) -> torch.device:
    """This process's device for work without training. Lightning, slow to import, is used only if there is a choice."""
    alone = all(os.environ.get(name, "1") == "1" for name in ("WORLD_SIZE", "SLURM_NTASKS"))
    if alone and not {"accelerator", "devices", "num_nodes", "strategy"} & set(settings.trainer):
        return default_device()
    from medkin.training.trainer import launch, make_trainer

    return launch(make_trainer(trainer_options(settings)))
