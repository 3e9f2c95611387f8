"""The model that `export` embeds with: a checkpoint's, an index's own, or a config's that needs no epochs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from medkin.commands.restore import Restored, kept_settings
from medkin.commands.settings import Settings
from medkin.data.catalogue import Catalogue
from medkin.data.record import Record
from medkin.data.splits import assign_splits, sample_of_patients
from medkin.errors import UserError
from medkin.index.tombstones import were_removed
from medkin.model.checkpoint import Checkpoint
from medkin.model.model import is_trainable

DEFAULT = "pretrained"
# The default model learns from no more than these, and each append has to tell its new items from them.
MOST_SPLIT = 30_000


def without_epochs(
    settings: Settings, config: object, device: torch.device, before: dict[str, Any]
) -> tuple[Restored, Catalogue]:
    """A config's model after a run's first and last steps. It sees nothing that the header `before` has removed."""
    from medkin.commands.run import make_module
    from medkin.training import DataModule

    module, data = make_module(settings), DataModule(**settings.data)
    data.device, data.on_doubt = device, "refuse" if module.design.classifier or module.design.agreement else "drop"
    if data.items("train").empty:
        items = data.catalogue.items.assign(split=None)
        split = assign_splits(items, data.catalogue.task, data.options)[0]
        data.catalogue = replace(data.catalogue, items=items.assign(split=split))
    items = data.catalogue.items
    unused = were_removed(items, before)
    if settings.name == DEFAULT and items["split"].notna().sum() > MOST_SPLIT:
        unused |= ~sample_of_patients(items, MOST_SPLIT)
    data.catalogue = replace(data.catalogue, items=items.assign(split=items["split"].mask(unused, None)))
    module.build(data)
    if is_trainable(module.model):
        raise UserError(f"The model of {config} needs training. Run `fit`, then export with --ckpt_path.")
    module.start(data, device)
    module.finish(data)
    return Restored(replace(module.checkpoint, settings=kept_settings(settings)), Record(), settings), data.catalogue


def for_appending(asked: Restored, header: dict[str, Any], own: Checkpoint, folder: Path) -> Restored:
    """An append embeds with the index's `own` model and bit depth, and refuses to be asked for another."""
    depth, other = header.get("bit_depth", 0), asked.settings.options.bit_depth
    depths_differ = None not in (depth, other) and depth != other
    if depths_differ or asked.checkpoint.fingerprint() not in (own.fingerprint(), header.get("first_model")):
        raise UserError(
            f"{folder} was made by another model or --data.bit_depth, whose embeddings do not compare. "
            "Export to a new folder."
        )
    data = asked.settings.data | ({} if depth is None else {"bit_depth": depth})
    return Restored(own, asked.record, replace(asked.settings, data=data))
