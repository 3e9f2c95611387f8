"""Inception-v4's modules (Szegedy et al. 2017), narrowed and pre-activated to sit in a dense network."""

import torch
from torch import Tensor, nn

from medkin.networks.padded_pools import guard

Kernel = int | tuple[int, int]


def convolution(inputs: int, outputs: int, kernel: Kernel, stride: int = 1) -> nn.Sequential:
    """BN, ReLU, convolution."""
    height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
    layer = nn.Conv2d(inputs, outputs, (height, width), stride, (height // 2, width // 2), bias=False)
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), layer)


def tower(width: int, *kernels: Kernel, stride: int = 1) -> nn.Sequential:
    """Convolutions of one width, the last with the given stride."""
    last = len(kernels) - 1
    return nn.Sequential(*(convolution(width, width, k, stride if i == last else 1) for i, k in enumerate(kernels)))


def average_pool() -> nn.Module:
    return guard(nn.AvgPool2d(3, 1, 1))


class Parallel(nn.ModuleList):
    """Branches that read one input, concatenated."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


class Inception(nn.Module):
    """Branches that each open with a 1×1 convolution to `width` channels.

    One convolution computes all the openings, so the wide input is normalised and read once. The pooling branch pools
    after its opening, which gives the same result as pooling before it.
    """

    def __init__(self, inputs: int, width: int, branches: list[nn.Module]) -> None:
        super().__init__()
        self.opening = convolution(inputs, width * len(branches), 1)
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        # A slice of channels is strided, which would send batch norm down its slow path.
        parts = [p.contiguous(memory_format=torch.channels_last) for p in self.opening(x).chunk(len(self.branches), 1)]
        return torch.cat([branch(part) for branch, part in zip(self.branches, parts, strict=True)], 1)


def inception_a(inputs: int, outputs: int) -> Inception:
    w = outputs // 4
    return Inception(inputs, w, [nn.Identity(), average_pool(), tower(w, 3), tower(w, 3, 3)])


def inception_b(inputs: int, outputs: int) -> Inception:
    w, row, column = outputs // 4, (1, 7), (7, 1)
    towers = [tower(w, row, column), tower(w, column, row, column, row)]
    return Inception(inputs, w, [nn.Identity(), average_pool(), *towers])


def inception_c(inputs: int, outputs: int) -> Inception:
    w, row, column = outputs // 6, (1, 3), (3, 1)
    forks = [Parallel([tower(w, row), tower(w, column)]) for _ in range(2)]
    long = nn.Sequential(tower(w, column, row), forks[1])
    return Inception(inputs, w, [nn.Identity(), average_pool(), forks[0], long])


def reduction_a(inputs: int, width: int) -> Parallel:
    """Halves the resolution and adds 2 × width channels."""
    long = nn.Sequential(convolution(inputs, width, 1), tower(width, 3, 3, stride=2))
    return Parallel([nn.MaxPool2d(3, 2, 1), convolution(inputs, width, 3, stride=2), long])


def reduction_b(inputs: int, width: int) -> Parallel:
    """Halves the resolution and adds 2 × width channels."""
    towers: list[nn.Module] = [tower(width, 3, stride=2), tower(width, (1, 7), (7, 1), 3, stride=2)]
    return Parallel([nn.MaxPool2d(3, 2, 1), Inception(inputs, width, towers)])
