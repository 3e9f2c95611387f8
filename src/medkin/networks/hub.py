"""The names of timm models, and the configs of those that live on the Hugging Face hub or in a folder."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from medkin.errors import UserError

HUB_PREFIXES, FOLDER_PREFIX = ("hf-hub:", "hf_hub:"), "local-dir:"
# What `timm.create_model` does besides describing the network. With these, a checkpoint could make it read or download.
RESERVED = (
    *("checkpoint_path", "cache_dir", "model_name", "model_cls", "model_cfg", "variant", "pruned"),
    *("features_only", "feature_cfg", "kwargs_filter", "in_chans", "num_classes", "device", "dtype"),
)
METADATA = ("input_size", "mean", "std", "num_classes")


def is_reserved(argument: str) -> bool:
    # SwinV2's `pretrained_window_sizes` is about the network.
    return argument in RESERVED or (argument.startswith("pretrained") and argument != "pretrained_window_sizes")


def registry_name(name: str) -> str | None:
    """The model's name in timm's own registry, which mirrors the hub's `timm/` and needs no download to build."""
    import timm

    for prefix in (*HUB_PREFIXES, "timm/"):
        name = name.removeprefix(prefix)
    with suppress(RuntimeError):  # An unknown tag.
        if timm.is_model(name):
            timm.get_pretrained_cfg(name)
            return name
    return None


def needs_config(name: str) -> bool:
    return name.startswith((*HUB_PREFIXES, FOLDER_PREFIX)) and not registry_name(name)


def read_hub_config(name: str) -> dict[str, Any]:
    """The `architecture`, `model_args` and `METADATA` of a repository or a folder, as plain values."""
    from timm.models import PretrainedCfg, is_model
    from timm.models._hub import download_from_hf, load_model_config_from_path

    place, local = name.partition(":")[2], name.startswith(FOLDER_PREFIX)
    try:
        path = Path(place, "config.json") if local else Path(download_from_hf(place, "config.json"))
        config = json.loads(path.read_text(encoding="utf-8"))
    except Exception as error:  # The hub's errors have no common class.
        remedy = "folder" if local else "name and the connection. If it is gated, get access and run `hf auth login`"
        raise UserError(f"Cannot read the config.json of {name} ({cause(error)}). Check the {remedy}.") from error
    try:
        metadata, architecture, model_args = load_model_config_from_path(path.parent)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"{name} is not a timm model, going by its config.json ({cause(error)}). "
            "Name a repository in timm's format: those for transformers do not load."
        ) from error
    if not is_model(str(architecture)):
        raise UserError(f"{name} has the architecture {architecture}, which this timm lacks. Upgrade timm.")
    # timm writes the pooling beside `model_args`, and does not read it back.
    model_args = {"global_pool": config.get("global_pool")} | model_args
    metadata = PretrainedCfg().to_dict() | metadata | model_args
    return {
        "architecture": architecture,
        "model_args": {key: value for key, value in model_args.items() if value is not None and not is_reserved(key)},
        **{key: metadata[key] for key in METADATA},
    }


def cause(error: Exception) -> str:
    """Another library's error, short and on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:240]
