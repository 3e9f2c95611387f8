"""Train on medical images, score retrieval honestly, and find an image's nearest kin."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from medkin.errors import UserError

if TYPE_CHECKING:
    from medkin.index.index import Index
    from medkin.inference.predictor import load_model
    from medkin.io.decode import load_image

__all__ = ["Index", "UserError", "load_image", "load_model"]

# These import torch, which `--help` must not wait for.
HOMES = {"Index": "medkin.index.index", "load_image": "medkin.io.decode", "load_model": "medkin.inference.predictor"}


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module 'medkin' has no attribute {name!r}")
    return getattr(import_module(HOMES[name]), name)
