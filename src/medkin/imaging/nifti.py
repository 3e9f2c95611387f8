"""NIfTI-1 and NIfTI-2 files."""

import io
import logging
import math
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
from isal import igzip

from medkin.errors import UserError
from medkin.imaging.formats import CUT_SHORT, GZIP
from medkin.imaging.intensity import Stored
from medkin.imaging.limits import check_size

_QUIET = logging.Logger(__name__, logging.CRITICAL + 1)


def read_nifti(path: Path) -> Stored:
    """One volume, or one slice. A slice comes turned for viewing, and with no affine."""
    volumes = read_volumes(path)
    if len(volumes) > 1:
        raise UserError(f"it holds {len(volumes)} volumes, such as time points; save the one you want on its own")
    (stored,) = volumes
    if 1 not in stored.values.shape[:3]:
        return stored
    return replace(stored, values=_as_viewed(stored)[None], affine=None)


def _as_viewed(stored: Stored) -> np.ndarray:
    """A lone slice (H, W, C). Coronal and sagittal ones have the head up, and sagittal ones face left."""
    turns = nibabel.orientations
    turn = turns.ornt_transform(turns.io_orientation(stored.affine), turns.axcodes2ornt("LPI"))
    values = turns.apply_orientation(stored.values.swapaxes(0, 2), turn).swapaxes(0, 2)
    return values.squeeze(values.shape.index(1))


def read_volumes(path: Path) -> list[Stored]:
    """Each volume along the fourth axis, as it is stored."""
    with path.open("rb") as raw:
        file = igzip.open(raw) if raw.peek(2).startswith(GZIP) else raw
        header = _read_header(file)
        width, height, depth, *rest = (*header.get_data_shape(), 1, 1)
        frames = depth * math.prod(rest)
        check_size(height, width, frames)
        dtype = header.get_data_dtype()
        file.seek(max(header.get_data_offset(), header.single_vox_offset))
        size = width * height * frames * dtype.itemsize
        data = file.read(size)
        if len(data) < size:
            raise UserError(CUT_SHORT)
        file.read(1)  # gzip checks its sum only on reaching the end.

    if dtype.kind == "c":
        raise UserError("it holds complex numbers; save their magnitude")
    channels = len(dtype.names or "L")
    values = np.frombuffer(data, np.uint8 if dtype.names else dtype).reshape(-1, depth, height, width, channels)[
        ..., :3
    ]
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        values = values * np.float32(slope) + np.float32(intercept)
    affine = header.get_best_affine()
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise UserError("its affine gives the voxels no size or direction; mend the header")
    white = 255 if values.dtype == np.uint8 else None
    return [Stored(volume, white, channels, affine=affine) for volume in values]


def _read_header(file: io.BufferedIOBase) -> nibabel.Nifti1Header:
    # nibabel.load trusts the extension, and prints each harmless flaw that it mends.
    block = file.read(348)
    header: nibabel.Nifti1Header
    if block[4:8] == b"n+2\0":
        header = nibabel.Nifti2Header(block + file.read(192), check=False)
    elif block[344:] == b"n+1\0":
        header = nibabel.Nifti1Header(block, check=False)
    else:
        raise UserError("it is not a NIfTI file; replace or remove it")
    header.check_fix(_QUIET)
    return header
