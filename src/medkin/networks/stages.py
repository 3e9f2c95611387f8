"""The early stages of a timm network, found by running it.

The order in which modules are registered does not tell: a class token belongs to no stage, and some networks register
every stage's patch embedding before their first block.
"""

from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from medkin.networks.eval_mode import eval_mode


class Reached(Exception):
    """Stops a forward pass."""


class ParametersRead(TorchFunctionMode):
    """Collects the parameters that new tensors are computed from."""

    def __init__(self) -> None:
        super().__init__()
        self.found: set[nn.Parameter] = set()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            for value in (*args, *(kwargs or {}).values()):
                values = value if isinstance(value, list | tuple) else [value]
                self.found.update(one for one in values if isinstance(one, nn.Parameter))
        return result


def up_to(network: nn.Module, stage: str, images: Tensor) -> tuple[list[str], set[nn.Parameter]] | None:
    """The names of the modules that have run when `stage` ends, and the parameters in use by then.

    None if the network has no such module, or never runs it.
    """
    names = {module: name for name, module in network.named_modules()}
    last = dict(network.named_modules(remove_duplicate=False)).get(stage)
    if last is None:
        return None
    # Some networks loop over a container's children, and never call the container.
    children = list(last.children()) if isinstance(last, nn.Sequential | nn.ModuleList) else []
    finished: dict[nn.Module, None] = {}

    def record(module: nn.Module, *_: Any) -> None:
        finished[module] = None
        if module is last or module in children[-1:]:
            raise Reached

    with ExitStack() as stack, eval_mode(network), torch.no_grad(), ParametersRead() as read:
        for module in names:
            stack.enter_context(module.register_forward_hook(record))
        with suppress(Reached):
            network(images)
    if network in finished:
        return None
    finished[last] = None
    return [names[module] for module in finished], read.found.union(*(module.parameters() for module in finished))
