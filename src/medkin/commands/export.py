"""`export`: embed every item into an index."""

import shlex
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch

from medkin.atomic import locked, writing
from medkin.commands.processes import inference_device
from medkin.commands.recognise import read_known
from medkin.commands.restore import Restored, kept_settings, restore, with_options
from medkin.commands.settings import Options, Settings, as_pairs, gather_options, make_settings
from medkin.console import say
from medkin.data.catalogue import Catalogue
from medkin.data.record import Record, shareable
from medkin.data.splits import assign_splits
from medkin.devices import CPU
from medkin.distributed import on_first_process
from medkin.errors import UserError
from medkin.index.changes import find_changes, require_all_kept
from medkin.index.files import is_index, require_room, settle
from medkin.index.index import Index, read_items
from medkin.index.origin import index_record, signed_origin
from medkin.index.unit_changes import find_unit_changes, unit_contents
from medkin.index.writing import other_inputs, write_index
from medkin.inference.infer import infer
from medkin.inference.inputs import Inputs
from medkin.model.checkpoint import Checkpoint
from medkin.model.model import is_trainable


def without_epochs(settings: Settings, config: object, device: torch.device) -> tuple[Restored, Catalogue]:
    """A config's model after the first and last steps of a run, which are all that it needs."""
    from medkin.commands.run import make_module
    from medkin.training import DataModule

    module, data = make_module(settings), DataModule(**settings.data)
    data.device, data.on_doubt = device, "refuse" if module.design.classifier or module.design.agreement else "drop"
    if data.items("train").empty:
        items = data.catalogue.items.assign(split=None)
        split = assign_splits(items, data.catalogue.task, data.options)[0]
        data.catalogue = replace(data.catalogue, items=items.assign(split=split))
    module.build(data)
    if is_trainable(module.model):
        raise UserError(f"The model of {config} needs training. Run `fit`, then export with --ckpt_path.")
    module.start(data, device)
    module.finish(data)
    return Restored(replace(module.checkpoint, settings=kept_settings(settings)), Record(), settings), data.catalogue


class Existing(NamedTuple):
    """All of an index but its embeddings, which must not stay mapped while they are replaced."""

    header: dict[str, Any]
    items: pd.DataFrame
    checkpoint: Checkpoint

    @classmethod
    def read(cls, folder: Path, plugins: Collection[str]) -> Existing:
        index = replace(Index.open(folder, plugins), device=CPU)
        return cls(index.header, index.items, index.checkpoint)

    @property
    def tabled(self) -> bool:
        format_1 = self.checkpoint.format_1
        return self.header.get("tabled", bool(format_1["recipe"]["data"]["table"]) if format_1 else False)


def for_appending(asked: Restored, old: Existing, folder: Path) -> Restored:
    """An append embeds with the index's own model and bit depth, and refuses to be asked for another."""
    depth, other = old.header.get("bit_depth", 0), asked.settings.options.bit_depth
    depths_differ = None not in (depth, other) and depth != other
    if depths_differ or asked.checkpoint.fingerprint() != old.checkpoint.fingerprint():
        raise UserError(
            f"{folder} was made by another model or --data.bit_depth, whose embeddings do not compare. "
            "Export to a new folder."
        )
    data = asked.settings.data | ({} if depth is None else {"bit_depth": depth})
    return Restored(old.checkpoint, asked.record, replace(asked.settings, data=data))


def fill_index(folder: Path, restored: Restored, catalogue: Catalogue, old: Existing | None, run_known: bool) -> str:
    """Embed what the index lacks and write it. Returns what was done, in words."""
    data = catalogue.options
    checkpoint = restored.checkpoint.with_recipe(data=shareable(asdict(data)))
    model = checkpoint.model
    items, kept, corrected = catalogue.items.assign(inputs=other_inputs(catalogue.items, model.recipe)), None, 0
    unit = model.recipe.unit
    if old and model.recipe.pools:
        kept, corrected, items = find_unit_changes(old.items, items, unit, bool(data.tables), old.tabled)
    elif old:
        root = Path(data.root or "phantoms")
        kept, corrected, items = find_changes(old.items, items, model.task, root, bool(data.tables), old.tabled)
    outputs = None if items.empty else infer(model, Inputs(model, items, data))
    if outputs and model.recipe.pools:
        outputs.items = outputs.items.assign(**unit_contents(items, unit))
    before = old.header if old else {}
    about = {
        "synthetic": catalogue.synthetic or checkpoint.synthetic or before.get("synthetic", False),
        "tabled": bool(data.tables or (old and old.tabled)),
        "training_items_known": run_known and before.get("training_items_known", True),
        "origin": on_first_process(lambda: signed_origin(restored.record, data)),
    }
    if outputs or corrected:
        on_first_process(lambda: write_index(folder, checkpoint, outputs, about, kept))
    return f"Embedded {len(outputs.items) if outputs else 0:,} {unit}s" + (
        f", and corrected {corrected:,}" if corrected else ""
    )


def export(
    output: str | Path,
    ckpt_path: str | Path | None = None,
    options: Options | None = None,
    config: str | Path | None = None,
    append: bool = False,
    plugins: Collection[str] = (),
    overwrite: bool = False,
) -> Index:
    """Write an index of every item of every split.

    Args:
        append: Add to an index, embedding only what is new or changed, and correcting labels and paths.
        overwrite: Replace an index even if it has items that this data lacks.
    """
    folder, options = Path(output).expanduser().absolute(), as_pairs(options)
    if append and overwrite:
        raise UserError("--append keeps an index's items, and --overwrite drops them. Give one of the two.")
    require_room(folder)
    if not (ckpt_path or config or (append and is_index(folder))):
        raise UserError("`export` needs a model. Give --ckpt_path, or --config for one that needs no training.")
    for_trainer = [pair for pair in gather_options(config, options) if pair[0].startswith("trainer.")]
    device = inference_device(make_settings(for_trainer))

    with ExitStack() as stack:
        # The lock spans the whole export, so that one which starts later builds on this one's items and model.
        def take_turn() -> bool:
            stack.enter_context(locked(folder))
            require_room(folder)
            with writing(folder):
                settle(folder)
            return is_index(folder)

        exists = on_first_process(take_turn)
        old, known = Existing.read(folder, plugins) if exists and append else None, True
        if old or ckpt_path:
            if ckpt_path:
                restored = restore(ckpt_path, config, options, plugins)
            elif old:
                # A config alone, fitted again, would be another model: the index's own serves, if the two agree.
                restored = with_options(old.checkpoint, index_record(*old), config, options, folder)
            restored = for_appending(restored, old, folder) if old else restored
            restored.checkpoint.model.to(device)
            catalogue, run_items = read_known(restored, device)
            known = bool(run_items and run_items.is_whole)
        else:
            settings = make_settings(gather_options(config, options), needs_model=True)
            restored, catalogue = without_epochs(settings, config, device)
        say(*catalogue.notes)
        if exists and not (append or overwrite):
            require_all_kept(read_items(folder), catalogue.items, folder)
        done = fill_index(folder, restored, catalogue, old, known)

    index = Index.open(folder, plugins)
    synthetic = " The data or the model's training is synthetic." if index.header["synthetic"] else ""
    say(f"{done}. {output} holds {len(index):,} × {index.embeddings.shape[1]:,} values.{synthetic}")
    say(f"Next: python -m train search --index {shlex.quote(str(output))} --query FILE")
    return index
