"""A BraTS case, as axial slices of four modalities."""

import functools
import re
from pathlib import Path

import numpy as np
import torch

from medkin.errors import UserError
from medkin.imaging.formats import reading
from medkin.imaging.nifti import read_nifti, read_volumes
from medkin.imaging.source import MODALITIES, Decoded, Source
from medkin.imaging.volume import LEAST_FILLED, Volume, filled_slices, square_pixels

# Standard deviations below and above the brain's mean that span the scale. Enhancing tumour lies far above.
BELOW, ABOVE = 4, 8
DARKEST_BRAIN = 1 / 255


def read_case(source: Source) -> Decoded:
    volumes = _modalities(source)
    grid = volumes[0]
    brains = [volume.values[..., 0] != 0 for volume in volumes]
    brain = functools.reduce(np.logical_or, brains)
    for name, own in zip(MODALITIES, brains, strict=True):
        if not own.any():
            raise UserError(f"its {name} is blank; replace it or remove the case")
    kept = filled_slices(brain)
    if not len(kept):
        raise UserError(f"no slice is {LEAST_FILLED:.0%} brain; replace or remove the case")

    outline = brain.any(0)
    box = (slice(None), _extent(outline.any(1)), _extent(outline.any(0)))
    size, inside = _square(outline[box[1:]].shape, grid.spacing)
    pixels = np.zeros((len(kept), 4, *size), np.float32)
    for channel, (volume, own) in enumerate(zip(volumes, brains, strict=True)):
        pixels[:, channel][inside] = _standardise(volume.values[..., 0][box], own[box], kept)

    tumour = _tumour(source, _on_grid(source.segmentation, grid)[kept]) if source.segmentation else None
    mask = None
    if source.mask:
        region = np.zeros((len(kept), 1, *size), bool)
        region[:, 0][inside] = _on_grid(source.mask, grid)[box][kept] > 0
        mask = square_pixels(torch.from_numpy(region), grid.spacing)
    return Decoded(square_pixels(torch.from_numpy(pixels), grid.spacing), kept.tolist(), "nifti", 4, mask, tumour)


def _modalities(source: Source) -> list[Volume]:
    """T1, T1ce, T2 and FLAIR on one axial grid."""
    if len(source.files) == 1:
        flair, *others = [Volume(one.values, one.affine).axial() for one in read_volumes(source.files[0][0])]
        return [*others, flair]
    if missing := [name for name, files in zip(MODALITIES, source.files, strict=True) if not files]:
        raise UserError(f"case {source.id} has no {' or '.join(missing)}; add the file or remove the case")
    volumes = []
    for (path,) in source.files:
        with reading(path):
            stored = read_nifti(path)
            volumes.append(Volume(stored.values, stored.affine).axial())
    return volumes


def _on_grid(path: Path, grid: Volume) -> np.ndarray:
    with reading(path):
        stored = read_nifti(path)
        return Volume(stored.values, stored.affine).axial().values[..., 0]


def _extent(occupied: np.ndarray) -> slice:
    where = np.flatnonzero(occupied)
    return slice(where[0], where[-1] + 1)


def _square(shape: tuple[int, ...], spacing: np.ndarray) -> tuple[list[int], tuple[slice, ...]]:
    """The rows and columns of the least square, in millimetres, that holds a box, and the box's place in its middle."""
    steps = spacing[1::-1]
    size = [round(count) for count in max(shape * steps) / steps]
    inside = [slice((outer - inner) // 2, (outer + inner) // 2) for outer, inner in zip(size, shape, strict=True)]
    return size, (slice(None), *inside)


def _standardise(values: np.ndarray, brain: np.ndarray, kept: np.ndarray) -> np.ndarray:
    tissue = values[brain].astype(np.float32)
    mean, deviation = tissue.mean(), tissue.std() or np.float32(1)
    unit = values[kept].astype(np.float32)
    unit -= mean - BELOW * deviation
    unit /= (BELOW + ABOVE) * deviation
    unit.clip(DARKEST_BRAIN, 1, out=unit)
    unit *= brain[kept]
    return unit


def _tumour(source: Source, labels: np.ndarray) -> list[bool]:
    tumour = labels > 0
    if re.match(r"BraTS-", source.id):
        tumour &= labels != 4
    return tumour.any((1, 2)).tolist()
