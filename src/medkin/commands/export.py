"""`export`: embed every item into an index."""

import shlex
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from medkin.atomic import locked, writing
from medkin.commands.processes import start
from medkin.commands.recognise import read_known
from medkin.commands.restore import Restored, kept_settings, restore, with_options
from medkin.commands.settings import Options, Settings, as_pairs, gather_options, resolve
from medkin.console import say
from medkin.data.catalogue import Catalogue
from medkin.data.splits import assign_splits
from medkin.distributed import once
from medkin.errors import UserError
from medkin.index.changes import find_changes, require_all_kept
from medkin.index.files import is_index, require_room, settle
from medkin.index.index import Index, read_items
from medkin.index.origin import index_record, signed_origin
from medkin.index.writing import other_inputs, write_index
from medkin.model.checkpoint import Checkpoint
from medkin.model.fitting import fit_after, fit_before
from medkin.model.inference import Inputs, infer
from medkin.model.model import learns
from medkin.model.record import Record


def without_epochs(settings: Settings, config: object, device: torch.device) -> tuple[Restored, Catalogue]:
    """A config's model after the first and last steps of a run, which are all that it needs."""
    from medkin.commands.run import make_module
    from medkin.training import DataModule

    data = DataModule(**settings.data)
    data.device = device
    if data.items("train").empty:
        items = data.catalogue.items.assign(split=None)
        data.catalogue = replace(data.catalogue, items=items.assign(split=assign_splits(items, data.options)[0]))
    checkpoint = make_module(settings).build(data)
    checkpoint.settings, model = kept_settings(settings), checkpoint.model
    if learns(model):
        raise UserError(f"The model of {config} needs training. Run `fit`, then export with --ckpt_path.")
    fit_before(model.to(device), data.items("train"), data.options)
    fit_after(model, data.inputs(model, "train"), data.inputs(model, "val") if len(data.items("val")) else None)
    return Restored(checkpoint, Record(), settings), data.catalogue


def read_index(folder: Path, plugins: Collection[str]) -> tuple[dict[str, Any], pd.DataFrame, Checkpoint]:
    """All of an index but its embeddings, which must not stay mapped while they are replaced."""
    index = replace(Index.open(folder, plugins), device=torch.device("cpu"))
    return index.header, index.items, index.checkpoint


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
    device = start(resolve([pair for pair in gather_options(config, options) if pair[0].startswith("trainer.")]))

    with ExitStack() as stack:
        # The lock spans the whole export, so that one which starts later builds on this one's items and model.
        def take_turn() -> bool:
            stack.enter_context(locked(folder))
            require_room(folder)
            with writing(folder):
                settle(folder)
            return is_index(folder)

        exists = once(take_turn)
        header, indexed, own = read_index(folder, plugins) if exists and append else ({}, None, None)
        if own or ckpt_path:
            restored = model_for(folder, header, own, ckpt_path, config, options, plugins)
            catalogue, history = read_known(restored, device)
        else:
            settings = resolve(gather_options(config, options), needs_model=True)
            restored, catalogue = without_epochs(settings, config, device)
        checkpoint, model, data = restored.checkpoint, restored.checkpoint.model.to(device), catalogue.options
        model.recipe = replace(model.recipe, data=model.recipe.data | {"bit_depth": data.bit_depth})
        for line in catalogue.notes:
            say(line)

        items = catalogue.items.assign(inputs=other_inputs(catalogue.items, model.recipe))
        was_tabled = header.get("tabled", bool(own and own.format_1 and own.format_1["recipe"]["data"]["table"]))
        kept, corrected = None, 0
        if indexed is not None:
            root = Path(data.root or "phantoms")
            kept, corrected, items = find_changes(indexed, items, root, bool(data.tables), was_tabled)
        elif exists and not overwrite:
            require_all_kept(read_items(folder), items, folder)
        outputs = None if items.empty else infer(model, Inputs(model, items, data))
        about = {
            "synthetic": catalogue.synthetic or checkpoint.synthetic or header.get("synthetic", False),
            "tabled": was_tabled or bool(data.tables),
            "training_items_known": header.get("training_items_known", True)
            and (not (own or ckpt_path) or history is not None),
        }
        if outputs or corrected:
            once(
                lambda: write_index(
                    folder, checkpoint, outputs, about | {"origin": signed_origin(restored.record, data)}, kept
                )
            )

    index = Index.open(folder, plugins)
    done = f"Embedded {len(items):,} items" + (f", and corrected {corrected:,}" if corrected else "")
    synthetic = " The data or the model's training is synthetic." if index.header["synthetic"] else ""
    say(f"{done}. {output} holds {len(index):,} × {index.embeddings.shape[1]:,} values.{synthetic}")
    say(f"Next: python -m train search --index {shlex.quote(str(output))} --query FILE")
    return index


def model_for(
    folder: Path,
    header: dict[str, Any],
    own: Checkpoint | None,
    ckpt_path: str | Path | None,
    config: str | Path | None,
    options: Options | None,
    plugins: Collection[str],
) -> Restored:
    """The named checkpoint, or the index's `own`. An append always embeds with the index's own, or refuses."""
    if own is None:
        assert ckpt_path
        return restore(ckpt_path, config, options, plugins)
    recipe, fingerprint = own.model.recipe, own.fingerprint()
    # A config alone, fitted again, would be another model: the index's own serves, if the config agrees with it.
    asked = (
        restore(ckpt_path, config, options, plugins)
        if ckpt_path
        else with_options(own, index_record(folder, header, own), config, options, folder)
    )
    depth, other_depth = recipe.options.bit_depth, asked.settings.options.bit_depth
    if asked.checkpoint.fingerprint() != fingerprint or (None not in (depth, other_depth) and depth != other_depth):
        raise UserError(
            f"{folder} was made by another model or --data.bit_depth, whose embeddings do not compare. "
            "Export to a new folder."
        )
    data = asked.settings.data | ({} if depth is None else {"bit_depth": depth})
    return Restored(own, asked.record, replace(asked.settings, data=data))
