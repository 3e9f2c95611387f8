"""When compiled loops take over the counting of pixels from torch, which gives the same counts in more passes."""

from functools import cache
from types import ModuleType

import torch
from torch import Tensor

from medkin.console import say

PLAIN_PIXELS = 1e8  # Torch serves a process until its work adds up to about what loading Numba costs.
_counted = 0


def compiled_loops(values: Tensor) -> ModuleType | None:
    """`medkin.imaging.loops`, if it should count these values."""
    global _counted
    if not values.is_cpu or values.dtype != torch.float32:
        return None
    _counted += values.numel()
    return _load() if _counted > PLAIN_PIXELS else None


@cache
def _load() -> ModuleType | None:
    try:
        from medkin.imaging import loops
    except ImportError as error:
        say(f"Numba does not work here ({error}), so plain torch counts grey levels, more slowly.")
        return None
    return loops
