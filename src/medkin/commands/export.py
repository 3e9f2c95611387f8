"""`export`: embed every item into an index."""

import shlex
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from medkin.commands.processes import start
from medkin.commands.restore import kept_settings, restore
from medkin.commands.settings import Options, Settings, gather_options, resolve
from medkin.console import say
from medkin.data.catalogue import Catalogue, read_catalogue
from medkin.data.splits import assign_splits
from medkin.data.store import cache_folder, digest
from medkin.distributed import once
from medkin.errors import UserError
from medkin.index.files import MODEL, current, is_index, require_room, settle
from medkin.index.index import Index
from medkin.index.writing import new_items, write_index
from medkin.model.checkpoint import Checkpoint
from medkin.model.fitting import fit_after, fit_before
from medkin.model.inference import Inputs, infer
from medkin.model.model import learns


def without_epochs(settings: Settings, config: object) -> tuple[Checkpoint, Catalogue]:
    """A config's model after the first and last steps of a run, which are all that it needs."""
    from medkin.commands.run import make_module
    from medkin.training import DataModule

    data = DataModule(**settings.data)
    if data.items("train").empty:
        items = data.catalogue.items.assign(split=None)
        data.catalogue = replace(data.catalogue, items=items.assign(split=assign_splits(items, data.options)[0]))
    checkpoint = make_module(settings).build(data)
    checkpoint.settings, model = kept_settings(settings), checkpoint.model
    if learns(model):
        raise UserError(f"The model of {config} needs training. Run `fit`, then export with --ckpt_path.")
    fit_before(model.to(start(settings)), data.items("train"), data.options)
    fit_after(model, data.inputs(model, "train"), data.inputs(model, "val") if len(data.items("val")) else None)
    return checkpoint, data.catalogue


def export(
    output: str | Path,
    ckpt_path: str | Path | None = None,
    options: Options | None = None,
    config: str | Path | None = None,
    append: bool = False,
    plugins: Collection[str] = (),
) -> Index:
    """Write an index of every item of every split. `append` adds to one, embedding only what is new or changed."""
    folder = Path(output).expanduser().absolute()
    require_room(folder)
    appending = append and is_index(folder)
    if not (ckpt_path or config or appending):
        raise UserError("`export` needs a model. Give --ckpt_path, or --config for one that needs no training.")
    if ckpt_path or appending:
        # A config alone, fitted again, would be another model: the index's own serves, if the config agrees with it.
        checkpoint, settings = restore(ckpt_path or current(folder, MODEL), config, options, plugins)
        catalogue = None
    else:
        settings = resolve(gather_options(config, options), needs_model=True)
        checkpoint, catalogue = without_epochs(settings, config)
    fingerprint = checkpoint.fingerprint()

    def existing() -> Index | None:
        index = Index.open(folder, plugins) if appending else None
        if index is not None and index.header["model"] != fingerprint:
            raise UserError(
                f"{output} was made by another model, whose embeddings do not compare. Export to a new folder."
            )
        return index

    old = existing()
    if catalogue is None:
        catalogue = read_catalogue(settings.options, strict=False)
        checkpoint.model.to(start(settings))
    for line in catalogue.notes:
        say(line)
    items = checkpoint.history.recognise(catalogue.items)
    items = items if old is None else new_items(old, items, Path(settings.options.root or "phantoms"))
    outputs = None if items.empty else infer(checkpoint.model, Inputs(checkpoint.model, items, settings.options))

    def write() -> None:
        # The index is read again under the lock, so that two exports at once lose nothing of each other's.
        with FileLock(cache_folder(settings.options.cache_dir) / f"index-{digest(str(folder.resolve()))}.lock"):
            settle(folder)
            if outputs:
                write_index(folder, checkpoint, outputs, catalogue.synthetic, existing())

    once(write)
    index = Index.open(folder, plugins)
    synthetic = " The data or the model's training is synthetic." * index.header["synthetic"]
    held = f"{len(index):,} × {index.embeddings.shape[1]:,} values"
    say(f"Embedded {len(items):,} items. {output} holds {held}.{synthetic}")
    say(f"Next: python -m train search --index {shlex.quote(str(output))} --query FILE")
    return index
