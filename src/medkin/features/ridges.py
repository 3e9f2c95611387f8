"""The Frangi, Sato and Meijering ridge maps: images (B, 1 or 3, H, W) → (B, 1, H, W), the strongest of all scales."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from medkin.errors import UserError
from medkin.features.descriptor import check_images
from medkin.features.hessian import hessian_eigenvalues
from medkin.imaging.colour import luminance
from medkin.imaging.pixels import chunks, exceeds
from medkin.precision import full_float32

SIGMAS = (1, 3, 5, 7, 9)
MIN_RESPONSE = 1e-5  # the least response that may be scaled up to 1; far below it lies rounding error
LOG2_E = 1.4426950408889634  # exp2 is several times quicker than exp and expm1 on the CPU

Scales = list[tuple[Tensor, Tensor]]


def frangi(images: Tensor, sigmas: Sequence[float] = SIGMAS, dark: bool = True) -> Tensor:
    """Frangi's vesselness in [0, 1], from Hessians scaled by σ², with β = 0.5 and c half their greatest norm."""
    return _ridge_map("frangi", frangi_response, images, sigmas, dark)


def sato(images: Tensor, sigmas: Sequence[float] = SIGMAS, dark: bool = True) -> Tensor:
    """Sato's tubeness: σ² times the curvature across the ridge."""
    return _ridge_map("sato", sato_response, images, sigmas, dark)


def meijering(images: Tensor, sigmas: Sequence[float] = SIGMAS, dark: bool = True) -> Tensor:
    """Meijering's neuriteness, with each scale's strongest response in an image scaled to 1."""
    return _ridge_map("meijering", meijering_response, images, sigmas, dark)


def scale_space(grey: Tensor, sigmas: Sequence[float], dark: bool) -> Scales:
    """The eigenvalues at each scale, signed so that the greater is positive across a ridge."""
    return [hessian_eigenvalues(grey if dark else -grey, sigma) for sigma in sigmas]


def frangi_response(scales: Scales) -> Tensor:
    norms = [greater.square().addcmul_(lesser, lesser) for greater, lesser in scales]
    greatest = torch.stack([_peak(norm) for norm in norms]).amax(0).clamp(min=MIN_RESPONSE**2)
    best = torch.zeros_like(norms[0])
    for (greater, lesser), norm in zip(scales, norms, strict=True):
        ratio = (lesser / greater.clamp(min=1e-10)).clamp_(-1, 1)
        line = ratio.square_().mul_(-2 * LOG2_E).exp2_().mul_(_is_ridge(greater, lesser))
        structure = 1 - norm.mul_(-2 * LOG2_E / greatest).exp2_()
        best.clamp_(min=line.mul_(structure))
    return best


def sato_response(scales: Scales) -> Tensor:
    best = torch.zeros_like(scales[0][0])
    for greater, _ in scales:
        best.clamp_(min=greater)
    return best


def meijering_response(scales: Scales) -> Tensor:
    best = torch.zeros_like(scales[0][0])
    for greater, lesser in scales:
        response = greater.add(lesser, alpha=1 / 3).mul_(_is_ridge(greater, lesser))
        best.clamp_(min=response.div_(_peak(response).clamp(min=MIN_RESPONSE)))
    return best


def check_sigmas(name: str, sigmas: Sequence[float]) -> None:
    if not len(sigmas) or not all(0.5 <= sigma <= 100 for sigma in sigmas):
        raise UserError(f"{name} got sigmas={list(sigmas)}: give one or more scales from 0.5 to 100 pixels.")


def _is_ridge(greater: Tensor, lesser: Tensor) -> Tensor:
    """1 where the eigenvalue of larger magnitude is positive."""
    return exceeds(greater, -lesser)


def _peak(maps: Tensor) -> Tensor:
    return maps.amax((2, 3), keepdim=True)


def _ridge_map(
    name: str, response: Callable[[Scales], Tensor], images: Tensor, sigmas: Sequence[float], dark: bool
) -> Tensor:
    check_images(name, images)
    check_sigmas(name, sigmas)
    maps = images.new_empty(len(images), 1, *images.shape[2:], dtype=torch.float32)
    with torch.no_grad(), full_float32(), torch.autocast(images.device.type, enabled=False):
        for rows in chunks(images):
            maps[rows] = response(scale_space(luminance(images[rows].float()), sigmas, dark))
    return maps
