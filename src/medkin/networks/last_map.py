"""Finding a backbone's last map of the picture among the tensors of a forward pass, whatever their layout."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from medkin.networks.pretrained import Pretrained

# What these return is laid out as (B, C, H, W).
PLANAR = (nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.Upsample)

Steps = list[tuple[nn.Module, Tensor]]


class Map(NamedTuple):
    """A tensor of the pass, and what arranges it, or its gradient, as (B, C, H, W)."""

    tensor: Tensor
    arrange: Callable[[Tensor], Tensor]


@contextmanager
def recording(network: nn.Module) -> Iterator[Steps]:
    """Each module's outputs that are not yet pooled, in order."""
    steps: Steps = []

    def record(module: nn.Module, arguments: Any, output: Any) -> None:
        if isinstance(output, Tensor) and sum(size > 1 for size in output.shape[1:]) > 1:
            steps.append((module, output))

    with ExitStack() as stack:
        for module in network.modules():
            stack.enter_context(module.register_forward_hook(record))
        yield steps


@contextmanager
def watching(backbone: nn.Module) -> Iterator[list[Map]]:
    """Run the backbone once inside. Afterwards the list holds its last map, if one is found.

    In a network of tokens, each attention's input follows, since at the end only a class token may still count.
    """
    maps: list[Map] = []
    network: Any = backbone.network if isinstance(backbone, Pretrained) else None
    features, batches = [], []
    with recording(backbone) as steps, ExitStack() as stack:
        stack.enter_context(backbone.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0]))))
        if original := getattr(network, "forward_features", None):

            def forward_features(images: Tensor, *args: Any, **kwargs: Any) -> Any:
                features.append((images, original(images, *args, **kwargs)))
                return features[-1][1]

            network.forward_features = forward_features
            stack.callback(delattr, network, "forward_features")
        yield maps
    maps += timm_maps(network, *features[0], steps) if features else convolutional_map(steps, batches[0])


def timm_maps(network: Any, images: Tensor, features: Any, steps: Steps) -> list[Map]:
    """From the unpooled features, which timm gives as (B, C, H, W), (B, H, W, C) or tokens (B, N, C)."""
    if not isinstance(features, Tensor):
        return []
    if features.ndim == 4:
        order = (0, 3, 1, 2) if getattr(network, "output_fmt", "NCHW") == "NHWC" else (0, 1, 2, 3)
        if features.shape[order[2]] == 1:
            return convolutional_map(steps, len(images))
        return [Map(features, lambda x: x.permute(order))]
    if features.ndim != 3 or (side := token_grid(network, images[:1], features)) < 2:
        return []
    norms = {module for name, module in network.named_modules() if name.endswith(".norm1")}
    attended = [x for module, x in steps if module in norms and x.ndim == 3 and math.isqrt(x.shape[1]) == side]
    return [Map(tokens, lambda x: as_grid(x, side)) for tokens in (features, *attended) if len(tokens) == len(images)]


def as_grid(tokens: Tensor, side: int) -> Tensor:
    """(B, N, C) → (B, C, side, side), without the class and register tokens, which come first."""
    return tokens[:, -side * side :].mT.unflatten(2, (side, side))


@torch.no_grad()
def token_grid(network: Any, image: Tensor, features: Tensor) -> int:
    """The side of the tokens' grid, or 0 unless timm's own arrangement of them confirms that they run row by row."""
    if not hasattr(network, "forward_intermediates"):
        return 0
    with recording(network) as steps:
        timm_grid = network.forward_intermediates(image, indices=1, output_fmt="NCHW", intermediates_only=True)[0]
    side = math.isqrt(features.shape[1])
    tokens = [x for _, x in steps if x.ndim == 3 and x.shape[1] >= side * side]
    return side if any(as_grid(x, side).equal(timm_grid) for x in tokens) else 0


def convolutional_map(steps: Steps, batch: int) -> list[Map]:
    """The last output that has the height and width of a convolution's, unless most of the layers come after it."""
    sizes = {x.shape[2:] for module, x in steps if isinstance(module, PLANAR) and x.ndim == 4}
    # Attention may fold its heads or windows into the batch.
    maps = [i for i, (_, x) in enumerate(steps) if x.shape[2:] in sizes and min(x.shape[2:]) > 1 and len(x) == batch]
    if not maps:
        return []
    weighted = [next(module.parameters(recurse=False), None) is not None for module, _ in steps]
    if sum(weighted[maps[-1] + 1 :]) > sum(weighted[: maps[-1] + 1]):
        return []
    return [Map(steps[maps[-1]][1], lambda x: x)]
