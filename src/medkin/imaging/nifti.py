"""NIfTI-1 and NIfTI-2 files."""

import gzip
import io
import math
from pathlib import Path

import nibabel
import numpy as np

from medkin.errors import UserError
from medkin.imaging.formats import GZIP
from medkin.imaging.intensity import Stored
from medkin.imaging.limits import check_size


def read_nifti(path: Path) -> Stored:
    """One volume or one slice."""
    volumes = read_volumes(path)
    if len(volumes) > 1:
        raise UserError(f"it holds {len(volumes)} volumes, such as time points; save the one you want on its own")
    return volumes[0]


def read_volumes(path: Path) -> list[Stored]:
    """Each volume along the fourth axis, as it is stored."""
    with path.open("rb") as raw:
        file = gzip.open(raw) if raw.peek(2).startswith(GZIP) else raw
        header = _read_header(file)
        width, height, depth, *rest = (*header.get_data_shape(), 1, 1)
        frames = depth * math.prod(rest)
        check_size(height, width, frames)
        dtype = header.get_data_dtype()
        file.seek(max(header.get_data_offset(), header.single_vox_offset))
        size = width * height * frames * dtype.itemsize
        data = file.read(size)
        if len(data) < size:
            raise UserError("it is cut short; copy or download it again")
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
    white = 255 if values.dtype == np.uint8 else None
    return [Stored(volume, white, channels, affine=_affine(header)) for volume in values]


def _read_header(file: io.BufferedIOBase) -> nibabel.Nifti1Header:
    # nibabel.load trusts the extension, and logs each harmless flaw that it mends.
    block = file.read(348)
    if block[4:8] == b"n+2\0":
        return nibabel.Nifti2Header(block + file.read(192), check=False)
    if block[344:] != b"n+1\0":
        raise UserError("it is not a NIfTI file; replace or remove it")
    return nibabel.Nifti1Header(block, check=False)


def _affine(header: nibabel.Nifti1Header) -> np.ndarray:
    if header["sform_code"]:
        affine = header.get_sform()
    elif header["qform_code"]:
        header["pixdim"][0] = header["pixdim"][0] or 1
        affine = header.get_qform()
    else:  # The standard's first method: the voxel's size, and no turn.
        affine = np.diag([*(abs(side) or 1 for side in header["pixdim"][1:4]), 1]).astype(float)
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise UserError("its affine gives the voxels no size or direction; mend the header")
    return affine
