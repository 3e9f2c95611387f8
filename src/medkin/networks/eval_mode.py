"""Eval mode for the length of a block, shared between threads."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

_lock = threading.Lock()
_inside: Counter[nn.Module] = Counter()
_were_training: dict[nn.Module, list[nn.Module]] = {}


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Each submodule gets its own mode back when the last thread leaves. A model in eval mode is never written to."""
    with _lock:
        if not _inside[model]:
            _were_training[model] = [module for module in model.modules() if module.training]
            if _were_training[model]:
                model.eval()
        _inside[model] += 1
    try:
        yield
    finally:
        with _lock:
            _inside[model] -= 1
            if not _inside[model]:
                del _inside[model]
                if training := set(_were_training.pop(model)):
                    # A module may do more in `train` than set its flag.
                    model.train(model in training)
                    for module in model.modules():
                        module.training = module in training
