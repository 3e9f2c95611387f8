"""`--print_config`: the settings that a command would run with."""

from collections.abc import Collection
from pathlib import Path

from medkin.commands.restore import restore
from medkin.commands.settings import Options, gather_options, resolve


def print_config(
    options: Options | None = None,
    config: str | Path | None = None,
    ckpt_path: str | Path | None = None,
    plugins: Collection[str] = (),
    training: bool = False,
) -> None:
    """As a config, with every default written out. `training` tells that the command trains, and so needs a model."""
    if ckpt_path:
        settings = restore(ckpt_path, config, options, plugins, resuming=training).settings
    else:
        pairs = gather_options(config, options)
        settings = resolve([("model.class_path", "Classifier"), *pairs] if training else pairs)
    print(settings.as_yaml(), end="")
