"""A BraTS case, as slices of four modalities."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from medkin.errors import UserError
from medkin.io.formats import DICOM_SUFFIXES, reading
from medkin.io.intensity import Stored
from medkin.io.readers import read, read_masks
from medkin.io.source import Decoded, Rules, Source
from medkin.io.volume import PLANES, Volume, filled_slices, square_pixels

MODALITIES = ("T1", "T1ce", "T2", "FLAIR")
TUMOUR_LABELS = ("no tumour", "tumour")
# Standard deviations below and above the brain's mean that span the scale. Enhancing tumour lies far above.
BELOW, ABOVE = 4, 8
DARKEST_BRAIN = 1 / 255
SPIKES = 0.001  # The share of voxels at each end that may not sway the mean and deviation.


def read_case(source: Source, rules: Rules) -> Decoded:
    volumes, format = read_modalities(source, rules.reader_version)
    plane = rules.plane if rules.plane in PLANES else "axial"
    volumes = [volume.turned(PLANES[plane]) for volume in volumes]
    grid = volumes[0]
    brains = [volume.values[..., 0] != 0 for volume in volumes]
    if blank := [name for name, own in zip(MODALITIES, brains, strict=True) if not own.any()]:
        raise UserError(f"case {source.id} has a blank {' and '.join(blank)}; replace it or remove the case")
    brain = functools.reduce(np.logical_or, brains)
    kept = filled_slices(brain)

    outline = brain.any(0)
    box = (slice(None), _extent(outline.any(1)), _extent(outline.any(0)))
    size, inside = _square(outline[box[1:]].shape, grid.spacing)
    pixels = np.zeros((len(kept), 4, *size), np.float32)
    for channel, (volume, own) in enumerate(zip(volumes, brains, strict=True)):
        _standardise(volume.values[..., 0][box], own[box], kept, out=pixels[:, channel][inside])

    labels = None
    if source.segmentation:
        labels = [TUMOUR_LABELS[shown] for shown in _tumour(source.segmentation, source, grid, rules)[kept].tolist()]
    mask = None
    if source.masks:
        region = np.zeros((len(kept), 1, *size), bool)
        whole = read_masks(source.masks, grid.values.shape, grid, rules.reader_version)
        region[:, 0][inside] = whole[..., 0][box][kept]
        mask = square_pixels(torch.from_numpy(region), grid.spacing)
    slices = square_pixels(torch.from_numpy(pixels), grid.spacing)
    return Decoded(
        slices, kept.tolist(), format, 4, mask, labels, channels=MODALITIES, plane=plane, spacing=grid.square_spacing
    )


def read_modalities(source: Source, version: int) -> tuple[list[Volume], str]:
    """T1, T1ce, T2 and FLAIR on one grid, and their format."""
    if len(source.files) == 1:
        stacked = _volumes(source.files[0][0], version)
        if len(stacked) != 4:
            raise UserError(f"it holds {len(stacked)} of the 4 volumes FLAIR, T1, T1ce and T2; replace or remove it")
        return [*stacked[1:], stacked[0]], "nifti"
    if missing := [name for name, files in zip(MODALITIES, source.files, strict=True) if not files]:
        raise UserError(f"case {source.id} has no {' or '.join(missing)}; add it or remove the case")
    if source.files[0][0].name.lower().endswith(DICOM_SUFFIXES):
        return _on_one_grid([_series(files) for files in source.files]), "dicom"
    t1 = _first_volume(source.files[0][0], version)
    return [t1, *(_first_volume(path, version, t1) for (path,) in source.files[1:])], "nifti"


def _volume(stored: Stored) -> Volume:
    if stored.affine is None or stored.values.shape[-1] != 1:
        raise UserError("it is not a grey volume of several slices; replace it or remove the case")
    values = stored.values
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        values = np.where(finite, values, 0)
    return Volume(values, stored.affine)


def _volumes(path: Path, version: int) -> list[Volume]:
    from medkin.io.nifti import read_nifti  # Every scan imports this module, and few need nibabel.

    return [_volume(stored) for stored in read_nifti(path, version)]


def _first_volume(path: Path, version: int, t1: Volume | None = None) -> Volume:
    with reading(path):
        volume = _volumes(path, version)[0].turned(t1.axes if t1 else PLANES["axial"])
        if t1:
            volume.check_grid(t1, "the case's T1")
        return volume


def _series(files: tuple[Path, ...]) -> Volume:
    with reading(files[0].parent):
        stored = read(files, version=1)[0][0]  # That version fills in for missing slices.
        if stored.padding is not None:
            stored = replace(stored, values=np.where(stored.padding, 0, stored.values))
        return _volume(stored)


def _on_one_grid(volumes: list[Volume]) -> list[Volume]:
    """Series of any plane and length on the axial 1 mm grid, as in the other editions, that covers them all."""
    corners = np.concatenate([volume.corners for volume in volumes])
    low, high = corners.min(0), corners.max(0)
    affine = np.diag([-1.0, -1.0, 1.0, 1.0])
    affine[:3, 3] = high[0], high[1], low[2]
    return [volume.resampled(affine, tuple(round(side) + 1 for side in high - low)) for volume in volumes]


def _extent(occupied: np.ndarray) -> slice:
    where = np.flatnonzero(occupied)
    return slice(where[0], where[-1] + 1)


def _square(shape: tuple[int, ...], spacing: np.ndarray) -> tuple[list[int], tuple[slice, ...]]:
    """The rows and columns of the least square, in millimetres, that holds a box, and the box's place in its middle."""
    steps = spacing[1::-1]
    size = [round(count) for count in max(shape * steps) / steps]
    inside = [slice((outer - inner) // 2, (outer + inner) // 2) for outer, inner in zip(size, shape, strict=True)]
    return size, (slice(None), *inside)


def _standardise(values: np.ndarray, brain: np.ndarray, kept: np.ndarray, out: np.ndarray) -> None:
    """The kept slices' z-scores within the brain, mapped into (0, 1], on a background of 0."""
    tissue = values[brain].astype(np.float32)
    sample = tissue[:: len(tissue) // 50_000 + 1]
    tissue.clip(*np.quantile(sample, (SPIKES, 1 - SPIKES)).tolist(), out=tissue)
    mean, deviation = tissue.mean(), tissue.std() or np.float32(1)
    for plane, index in zip(out, kept, strict=True):  # A slice at a time stays in the processor's cache.
        unit = values[index].astype(np.float32)
        unit -= mean - BELOW * deviation
        unit /= (BELOW + ABOVE) * deviation
        unit.clip(np.float32(DARKEST_BRAIN), np.float32(1), out=unit)
        np.copyto(plane, unit, where=brain[index])


def _tumour(segmentation: Path, source: Source, grid: Volume, rules: Rules) -> np.ndarray:
    """Whether each slice of the grid shows tumour."""
    labels = _first_volume(segmentation, rules.reader_version, grid).values
    tumour = labels > 0
    # Under the names of 2023 on, label 4 is the resection cavity, except in the paediatric set, where it is oedema.
    name = "/".join(source.files[0][0].parts[-2:]).lower()
    if "t1n.nii" in name and "brats-ped" not in name:
        tumour &= labels != 4
    return np.array([plane.any() for plane in tumour])
