"""One fixed reader a format, chosen by content. Each is imported when first needed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

from medkin.errors import UserError
from medkin.io.formats import reading, sniff
from medkin.io.intensity import Stored, to_unit
from medkin.io.raster import read_raster
from medkin.io.source import Intensity
from medkin.io.volume import Volume


def read(paths: Sequence[Path], intensity: Intensity, by_position: bool = True) -> tuple[Stored, str]:
    """What one file or one DICOM series holds, and its format. `by_position` is as for `read_dicom`."""
    path = paths[0]
    format = "dicom" if len(paths) > 1 else sniff(path)
    if format is None:
        problem = "it is not an image in a format that medkin reads" if path.stat().st_size else "it is empty"
        raise UserError(f"{problem}; replace or remove it")
    if format == "dicom":
        from medkin.io.dicom import read_dicom

        stored = read_dicom(paths, by_position)[0]
        if intensity == "viewer" and stored.header_window and (shown := stored.header_window(stored.values)):
            stored = replace(stored, values=shown[0], white=shown[1])
        return stored, format
    if format == "nifti":
        from medkin.io.nifti import read_nifti

        return read_nifti(path), format
    if format == "tiff":
        from medkin.io.tiff import read_tiff

        return read_tiff(path), format
    return read_raster(path, format), format


def read_masks(paths: Sequence[Path], shape: tuple[int, ...], grid: Volume | None = None) -> np.ndarray:
    """bool (S, H, W, 1), true wherever any file is not black. Each must have its image's shape and, if any, grid."""
    return reduce(np.logical_or, (_read_mask(path, shape, grid) for path in paths))


def _read_mask(path: Path, shape: tuple[int, ...], grid: Volume | None) -> np.ndarray:
    with reading(path):
        stored, format = read([path], "minmax")
        shown = to_unit(replace(stored, white=stored.white or 1), "viewer").max(-1, keepdims=True)
        mask = shown > (shown.max() / 2 if format == "jpeg" else 0)  # JPEG rings around each edge.
        if stored.affine is not None:
            volume = Volume(mask, stored.affine).axial()
            mask = volume.values > 0
            if grid:
                volume.check_grid(grid, "its image")
        if mask.shape[:3] != shape[:3]:
            ours, theirs = (" x ".join(map(str, sides[2::-1])).removesuffix(" x 1") for sides in (mask.shape, shape))
            raise UserError(f"the mask is {ours} and its image {theirs}; save it at the image's size")
        return mask
