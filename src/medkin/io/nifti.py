"""NIfTI-1 and NIfTI-2 files."""

import gzip
import io
import logging
import math
from dataclasses import replace
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np

from medkin.errors import UserError
from medkin.io.formats import CUT_SHORT, GZIP
from medkin.io.intensity import Stored
from medkin.io.limits import check_size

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
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP) else raw
        header = _read_header(file)
        shape: list[int] = [*header.get_data_shape(), 1, 1]
        width, height, depth, *rest = shape
        frames = depth * math.prod(rest)
        check_size(height, width, frames)
        dtype = header.get_data_dtype()
        start = max(header.get_data_offset(), header.single_vox_offset)
        data = _first_bytes(raw, start + width * height * frames * dtype.itemsize)[start:]

    if dtype.kind == "c":
        raise UserError("it holds complex numbers; save their magnitude")
    channels = len(dtype.names or "L")
    values = np.frombuffer(data, np.uint8 if dtype.names else dtype).reshape(-1, depth, height, width, channels)
    values = values[..., :3].astype(values.dtype.newbyteorder("="), copy=False)
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        values = values * np.float32(slope) + np.float32(intercept)
    affine = header.get_best_affine()
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise UserError("its affine gives the voxels no size or direction; mend the header")
    white = 255 if values.dtype == np.uint8 else None
    return [Stored(volume, white, channels, affine=affine) for volume in values]


def _first_bytes(raw: io.BufferedReader, count: int) -> memoryview:
    """Exactly `count` bytes from the file's start, inflated if it is compressed."""
    data: bytes | bytearray
    raw.seek(0)
    if not raw.peek(2).startswith(GZIP):
        data = raw.read(count)
    elif int.from_bytes((packed := raw.read())[-4:], "little") == count:
        # libdeflate is three times as fast as zlib, but needs one gzip member of a known size.
        data = imagecodecs.gzip_decode(packed, out=np.empty(count, np.uint8).data)
    else:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            try:
                data = file.read(count + 1)[:count]  # The sum is checked only on reaching the end.
            except EOFError as error:
                raise UserError(CUT_SHORT) from error
    if len(data) < count:
        raise UserError(CUT_SHORT)
    return memoryview(data)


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
