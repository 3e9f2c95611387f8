"""BM3D, after Dabov et al., "Image Denoising by Sparse 3-D Transform-Domain Collaborative Filtering".

Each stage stacks a reference block with the blocks most like it, shrinks the stack's 3-D spectrum, and averages the
blocks back into place. The first stage shrinks by a hard threshold, the second by a Wiener filter made from the first.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from medkin.errors import UserError
from medkin.imaging.pixels import for_scattering
from medkin.precision import full_float32

BLOCK = 8
STEP = 4  # Between reference blocks.
REACH = 16  # The farthest that a match lies from its reference, along either axis.
GROUP = 16  # Blocks in a stack.
SHORTLIST = 64
THRESHOLD = 2.7  # In units of sigma.
KAISER_BETA = 2.0
# Reference blocks in one pass, at about 40 kB each. A CPU is quickest while they fit its cache.
CPU_PASS, GPU_PASS = 2048, 32768


@torch.no_grad()
def bm3d(images: Tensor, sigma: float) -> Tensor:
    """Remove white Gaussian noise from each channel of (B, C, H, W) images. The result is not clamped.

    Args:
        sigma: The noise's standard deviation, on the images' scale of 0 to 1.
    """
    if images.ndim != 4 or not images.is_floating_point():
        raise UserError(f"BM3D takes float images of shape (B, C, H, W), not {images.dtype} {tuple(images.shape)}.")
    if not 0 <= sigma <= 1:
        raise UserError(f"BM3D's sigma is {sigma}, but its scale is 0 to 1: divide a sigma in grey levels by 255.")
    if not images.isfinite().all():
        raise UserError("BM3D was given NaN or infinite pixels: replace them first.")
    if sigma == 0 or images.numel() == 0:
        return images.clone()

    height, width = images.shape[-2:]
    rows, columns = (max(math.ceil(side / STEP) * STEP, BLOCK + REACH) for side in (height, width))
    # A CPU takes one plane at a time: its convolutions round by batch size, and rounding can swap two close matches.
    on_cpu = images.device.type == "cpu"
    references, count = (CPU_PASS, 1) if on_cpu else (GPU_PASS, max(1, GPU_PASS * STEP**2 // (rows * columns)))
    planes = images.flatten(0, 1)
    result = torch.empty_like(planes)
    with full_float32(), torch.autocast(images.device.type, enabled=False):
        for source, target in zip(planes.split(count), result.split(count), strict=True):
            noisy = source.float()[:, _mirrored(height, rows)][:, :, _mirrored(width, columns)]
            basic = _stage(noisy, None, sigma, references)
            target.copy_(_stage(noisy, basic, sigma, references)[:, :height, :width])
    return result.reshape(images.shape)


def _mirrored(length: int, padded: int) -> Tensor:
    """Indices that lengthen an axis by reflection, as many times over as a tiny image needs."""
    place = torch.arange(padded) % (2 * length)
    return torch.minimum(place, 2 * length - 1 - place)


def _stage(noisy: Tensor, basic: Tensor | None, sigma: float, references: int) -> Tensor:
    """Filter (P, H, W) planes: by the threshold, or, given that stage's `basic` estimate, by the Wiener filter."""
    height, width = noisy.shape[1:]
    kaiser = torch.kaiser_window(BLOCK, periodic=False, beta=KAISER_BETA, device=noisy.device)
    window = kaiser.outer(kaiser)
    # The Wiener filter gains most from an estimate whose errors lie in another basis than its own.
    line = (_haar(BLOCK) if basic is None else _dct(BLOCK)).to(noisy)
    basis = torch.kron(line, line).view(-1, BLOCK, BLOCK)
    across_group = _haar(GROUP).to(noisy)
    total, weights = torch.zeros_like(noisy), torch.zeros_like(noisy)

    def spectra(planes: Tensor, matches: Tensor) -> Tensor:
        """(GROUP, references, BLOCK²)."""
        blocks = F.conv2d(planes[..., None].permute(0, 3, 1, 2), basis[..., None].permute(0, 3, 1, 2))
        stacks = blocks.permute(0, 2, 3, 1).reshape(-1, BLOCK**2).index_select(0, matches)
        return (across_group @ stacks.view(GROUP, -1)).view(GROUP, -1, BLOCK**2)

    band = STEP * max(1, references * STEP // width)
    for first in range(0, height - BLOCK + 1, band):
        last = min(first + band - STEP, height - BLOCK)
        top = max(first - REACH, 0)
        strip = slice(None), slice(top, last + BLOCK + REACH)
        matches = _match((noisy if basic is None else basic)[strip], first - top, last - top).flatten()

        spectrum = spectra(noisy[strip], matches)
        if basic is None:
            gain = spectrum.abs().gt_(THRESHOLD * sigma)
        else:
            power = spectra(basic[strip], matches).square_()
            gain = power.div_(power + sigma**2)
        spectrum *= gain
        # A stack counts in inverse proportion to the noise that it lets through.
        weight = 1 / gain.square_().sum(0).sum(1).clamp_min(1)
        stacks = across_group.T @ spectrum.mul_(weight[:, None]).view(GROUP, -1)

        _add_blocks(total[strip], matches, stacks.view(-1, BLOCK**2), basis * window)
        _add_blocks(weights[strip], matches, weight.repeat(GROUP)[:, None], window[None])
    return total / weights


def _match(planes: Tensor, first: int, last: int) -> Tensor:
    """The GROUP blocks nearest each reference block whose top row is from `first` to `last`, itself leading.

    Returns (GROUP, references) indices into the planes' blocks, which are numbered in (plane, row, column) order.
    """
    span = 2 * REACH + 1

    def around_references(maps: Tensor, size: int, outside: float) -> Tensor:
        padded = F.pad(maps, (REACH,) * 4, value=outside)[:, first : last + size]
        return padded.unfold(1, size, STEP).unfold(2, size, STEP).permute(3, 4, 0, 1, 2).reshape(size, size, -1)

    # ‖a − b‖² = ‖a‖² − 2 (a·b − ‖b‖²/2), and the products are one depthwise convolution with a channel a reference.
    areas = around_references(planes, BLOCK + 2 * REACH, 0)[None].permute(0, 3, 1, 2)
    own = areas[0, :, None, REACH:-REACH, REACH:-REACH]
    products = F.conv2d(areas, own, groups=len(own))[0].permute(1, 2, 0)
    energy = planes.square().unfold(1, BLOCK, 1).sum(-1).unfold(2, BLOCK, 1).sum(-1)
    closeness = products.sub_(around_references(energy, span, math.inf), alpha=0.5)
    closeness[REACH, REACH] = math.inf

    # Sorting every candidate would cost more than all the rest, so only the best of each interleaved bucket is kept.
    buckets = closeness.reshape(1, span**2, -1)[:, : span**2 // SHORTLIST * SHORTLIST]
    buckets = buckets.view(1, -1, SHORTLIST, len(own)).permute(0, 3, 1, 2)
    best, place = F.max_pool2d(buckets, (buckets.shape[2], 1), return_indices=True)
    nearest = place[0, :, 0].gather(1, best[0, :, 0].topk(GROUP).indices)

    numbers = torch.arange(energy.numel(), device=planes.device).view_as(energy)
    offsets = torch.arange(-REACH, REACH + 1, device=planes.device)
    offsets = (offsets[:, None] * energy.shape[2] + offsets).flatten()
    return numbers[:, first : last + 1 : STEP, ::STEP].flatten() + offsets[nearest.T]


def _add_blocks(planes: Tensor, places: Tensor, spectra: Tensor, basis: Tensor) -> None:
    """Add blocks, given as (N, K) spectra in a (K, BLOCK, BLOCK) basis, onto the planes at their `_match` numbers."""
    count, height, width = planes.shape
    spectra = for_scattering(spectra)
    sums = spectra.new_zeros(count, height - BLOCK + 1, width - BLOCK + 1, len(basis))
    sums.view(-1, len(basis)).index_add_(0, places, spectra)
    # A transposed convolution, taken an axis at a time because that is several times quicker.
    kernels = basis.flip(2).transpose(0, 1)[:, :, None]
    lines = F.conv2d(sums.float().permute(0, 3, 1, 2), kernels, padding=(0, BLOCK - 1))
    planes += F.fold(lines.flatten(2), (height, width), (BLOCK, 1))[:, 0]


def _dct(size: int) -> Tensor:
    """The orthonormal DCT-II, a basis vector a row."""
    index = torch.arange(size, dtype=torch.float64)
    return F.normalize(torch.cos(math.pi / size * index.outer(index + 0.5)))


def _haar(size: int) -> Tensor:
    """The orthonormal Haar transform, a basis vector a row."""
    if size == 1:
        return torch.ones(1, 1)
    sums = torch.kron(_haar(size // 2), torch.tensor([[1.0, 1.0]]))
    differences = torch.kron(torch.eye(size // 2), torch.tensor([[1.0, -1.0]]))
    return torch.cat([sums, differences]) / math.sqrt(2)
