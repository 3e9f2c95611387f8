"""Gradients that share a network's output out among its tokens, rather than measure how it would change.

The true gradient through a layer norm is orthogonal to the features, so that for a confident prediction little but
noise is left, and a heat map can come out inverted. Attention saturates likewise.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

SOFTMAXES = (F.softmax, torch.softmax, Tensor.softmax)


class Linearised(TorchFunctionMode):
    """Holds attention weights and layer norms' scales constant. Every value stays as it is."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is F.scaled_dot_product_attention and len(args) >= 2:
            return function(args[0].detach(), args[1].detach(), *args[2:], **kwargs)
        result = function(*args, **kwargs)
        if function in SOFTMAXES:
            return result.detach()
        if function in (F.layer_norm, F.rms_norm):
            linear = with_fixed_scale(*args, **kwargs, centre=function is F.layer_norm)
            return result.detach() + (linear - linear.detach())
        return result


def with_fixed_scale(
    x: Tensor, shape: list[int], weight: Tensor | None = None, eps: float | None = None, *, centre: bool, **_: Any
) -> Tensor:
    axes = list(range(-len(shape), 0))
    x = x - x.mean(axes, keepdim=True) if centre else x
    scale = (x.detach().square().mean(axes, keepdim=True) + (eps or torch.finfo(x.dtype).eps)).rsqrt()
    return x * scale if weight is None else x * scale * weight
