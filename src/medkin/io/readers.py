"""One fixed reader a format, chosen by content. Each is imported when first needed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

from medkin.errors import UserError
from medkin.io.formats import VOLUME_FORMATS, reading, sniff
from medkin.io.intensity import Stored, to_unit
from medkin.io.itk import read_itk
from medkin.io.raster import read_raster
from medkin.io.source import READER_VERSION
from medkin.io.volume import PLANES, Volume


def read(paths: Sequence[Path], by_position: bool = True, version: int = READER_VERSION) -> tuple[list[Stored], str]:
    """The stacks of slices or frames in one file or DICOM series, and its format. The rest is as for `read_dicom`."""
    path = paths[0]
    format = "dicom" if len(paths) > 1 else sniff(path)
    if format is None:
        problem = "it is not an image in a format that medkin reads" if path.stat().st_size else "it is empty"
        raise UserError(f"{problem}; replace or remove it")
    if format == "dicom":
        from medkin.io.dicom import read_dicom

        return read_dicom(paths, by_position, version), format
    if format in VOLUME_FORMATS:
        from medkin.io.nifti import read_nifti

        volumes = read_nifti(path, version) if format == "nifti" else read_itk(path, format)
        return list(map(_picture_if_flat, volumes)), format
    if format == "tiff":
        from medkin.io.tiff import read_tiff

        return [read_tiff(path)], format
    return [read_raster(path, format)], format


def _picture_if_flat(stored: Stored) -> Stored:
    """A volume of one slice is a picture. Coronal and sagittal ones have the head up, and sagittal ones face left."""
    if stored.affine is None or 1 not in stored.values.shape[:3]:
        return stored
    volume = Volume(stored.values, stored.affine).turned(("L", "P", "I"))
    flat = volume.values.shape.index(1)
    across, down = np.delete(volume.spacing, 2 - flat).tolist()
    return replace(stored, values=volume.values.squeeze(flat)[None], affine=None, spacing=(across, down))


def read_masks(
    paths: Sequence[Path], shape: tuple[int, ...], grid: Volume | None, version: int, phases: int = 1
) -> np.ndarray:
    """bool (phases × S, H, W, 1), true wherever any file is not black.

    Each must have its image's shape and, if any, grid. A file with a volume for each phase gives each its own.
    """
    return reduce(np.logical_or, (_read_mask(path, shape, grid, version, phases) for path in paths))


def _read_mask(path: Path, shape: tuple[int, ...], grid: Volume | None, version: int, phases: int) -> np.ndarray:
    with reading(path):
        stacks, format = read([path], version=version)
        masks = [_inside(stored, format, shape, grid) for stored in stacks]
        return np.concatenate(masks if len(masks) == phases else [reduce(np.logical_or, masks)] * phases)


def _inside(stored: Stored, format: str, shape: tuple[int, ...], grid: Volume | None) -> np.ndarray:
    shown = to_unit(replace(stored, white=stored.white or 1), "viewer").max(-1, keepdims=True)
    mask = shown > (shown.max() / 2 if format == "jpeg" else 0)  # JPEG rings around each edge.
    return on_grid(mask, stored.affine, shape, grid)


def on_grid(mask: np.ndarray, affine: np.ndarray | None, shape: tuple[int, ...], grid: Volume | None) -> np.ndarray:
    """A mask (S, H, W, 1), turned as its image is. It must have the image's shape and, if any, grid."""
    if affine is not None:
        volume = Volume(mask, affine).turned(grid.axes if grid else PLANES["axial"])
        mask = volume.values
        if grid:
            volume.check_grid(grid, "its image")
    if mask.shape[:3] != shape[:3]:
        ours, theirs = (" x ".join(map(str, sides[2::-1])).removesuffix(" x 1") for sides in (mask.shape, shape))
        raise UserError(f"the mask is {ours} and its image {theirs}; save it at the image's size")
    return mask
