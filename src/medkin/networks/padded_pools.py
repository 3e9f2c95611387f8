"""Keeps padded average pools away from CUDA's channels-last backward kernel.

Before torch 2.14 that kernel ignores the padding, and returns wrong gradients in silence. The kernel for the standard
layout is right, so a pool that will be differentiated on CUDA reads a copy in that layout.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

FUNCTIONS = (F.avg_pool1d, F.avg_pool2d)  # The first runs on the second's kernels.


def is_padded(padding: Any) -> bool:
    return any(padding) if isinstance(padding, tuple | list) else bool(padding)


def at_risk(x: Tensor) -> bool:
    if not (x.is_cuda and x.requires_grad and torch.is_grad_enabled()):
        return False
    # A map of one pixel or one channel is contiguous in both layouts, and its strides choose the kernel.
    return any(x.stride(axis) != math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))


def pool_safely(pool: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    if not at_risk(x):
        return pool(x)
    pooled = pool(x.clone(memory_format=torch.contiguous_format))
    return pooled.contiguous(memory_format=torch.channels_last) if x.ndim == 4 and x.stride(1) == 1 else pooled


def guard(pool: nn.Module) -> nn.Module:
    """Make a pooling module safe, in place. That holds in a checkpointed block's second pass too."""
    if "forward" not in vars(pool):
        pool.forward = partial(pool_safely, partial(type(pool).forward, pool))
    return pool


class PoolCalls(TorchFunctionMode):
    """Makes the pooling functions safe, at a small cost to every call of torch."""

    needed = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if function not in FUNCTIONS or not is_padded(args[3] if len(args) > 3 else kwargs.get("padding")):
            return function(*args, **kwargs)
        x = args[0] if args else kwargs.pop("input")
        self.needed |= at_risk(x)
        return pool_safely(lambda safe: function(safe, *args[1:], **kwargs), x)


@dataclass
class Survey:
    """Whether a network calls a pooling function itself, and the kinds of pass that it was seen to make without one."""

    calls_pools: bool
    harmless: set[tuple[Any, ...]] = field(default_factory=set)


_surveys: WeakKeyDictionary[nn.Module, Survey] = WeakKeyDictionary()


def run_safely(network: nn.Module, images: Tensor) -> Tensor:
    """`network(images)`. A network with no pooling function in its code is watched only on its first pass of a kind."""
    if not (images.is_cuda and torch.is_grad_enabled()):
        return network(images)
    if torch.compiler.is_compiling():
        with PoolCalls():
            return network(images)
    if network not in _surveys:
        for module in network.modules():
            if isinstance(module, nn.AvgPool1d | nn.AvgPool2d) and is_padded(module.padding):
                guard(module)
        _surveys[network] = Survey(any(map(mentions_pooling, {type(module) for module in network.modules()})))
    survey = _surveys[network]
    kind = (network.training, images.shape, images.stride(), images.requires_grad)
    if not survey.calls_pools and kind in survey.harmless:
        return network(images)
    with PoolCalls() as calls:
        output = network(images)
    if calls.needed:
        survey.calls_pools = True
    survey.harmless.add(kind)
    return output


def mentions_pooling(module: type) -> bool:
    """Whether a class's own methods name a pooling function, perhaps on a path that a first pass does not take."""
    own = [base for base in module.__mro__ if not base.__module__.startswith(("torch.nn.", "timm.layers."))]
    codes = [method.__code__ for base in own for method in vars(base).values() if hasattr(method, "__code__")]
    return any(function.__name__ in code.co_names for function in FUNCTIONS for code in codes)
