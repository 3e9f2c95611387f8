"""`--print_config`: the settings that a command would run with."""

import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from medkin.commands.restore import with_options
from medkin.commands.settings import Options, Settings, gather_options, make_settings, parse
from medkin.data.record import read_record
from medkin.model.checkpoint import read_checkpoint


def print_config(
    options: Options | None = None,
    config: str | Path | None = None,
    ckpt_path: str | Path | None = None,
    plugins: Collection[str] = (),
    training: bool = False,
) -> None:
    """As a config, with every default written out. `training` tells that the command trains, and so needs a model."""
    with redirect_stdout(sys.stderr):  # Notes must not end up in the YAML.
        if ckpt_path:
            path = Path(ckpt_path).expanduser().absolute()
            checkpoint = read_checkpoint(path, plugins)
            # No data is read, so like a model of phantoms it needs no --data.root.
            rootless, record = replace(checkpoint, synthetic=True), read_record(checkpoint, path)
            settings = with_options(rootless, record, config, options, ckpt_path, resuming=training).settings
        else:
            base = Settings(model={"class_path": "Classifier"} if training else {})
            settings = make_settings(gather_options(config, options), base, needs_model=training)
    if settings.trainer:
        from lightning import Trainer

        parse(Trainer, "trainer", settings.trainer)
    print(settings.as_yaml(), end="")
