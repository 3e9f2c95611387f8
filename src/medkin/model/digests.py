"""Digests that tell whether two models, or two runs' splits, are the same."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from medkin.model.recipe import PREPROCESSING
from medkin.user import digest


def state_digest(state: Mapping[str, Tensor]) -> str:
    hashed = hashlib.sha256()
    for name, tensor in state.items():
        hashed.update(name.encode())
        hashed.update(tensor.cpu().contiguous().numpy().tobytes())
    return hashed.hexdigest()


def model_digest(recipe: dict[str, Any], state: Mapping[str, Tensor]) -> str:
    """Equal for models that give the same embeddings, predictions and ranking."""
    data = {name: recipe["data"][name] for name in PREPROCESSING if name in recipe["data"]}  # Format 1 has fewer.
    return digest(recipe | {"data": data}, state_digest(state))


def split_digest(train: Iterable[str], val: Iterable[str]) -> str:
    """Of all those splits' pixel digests together. Only someone who has every one of the pictures can test it."""
    return hashlib.sha256("/".join("".join(sorted(pictures)) for pictures in (train, val)).encode()).hexdigest()[:32]
