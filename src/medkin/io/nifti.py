"""NIfTI-1 and NIfTI-2 files."""

import gzip
import io
import logging
import math
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np

from medkin.errors import UserError
from medkin.io.formats import CUT_SHORT, GZIP
from medkin.io.intensity import Stored
from medkin.io.limits import check_size
from medkin.io.source import READER_VERSION

_QUIET = logging.Logger(__name__, logging.CRITICAL + 1)


def read_nifti(path: Path, version: int = READER_VERSION) -> list[Stored]:
    """Each volume along the fourth axis, as it is stored."""
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP) else raw
        header = _read_header(file)
        if 3000 <= header["intent_code"] < 3100:
            raise UserError("it is CIFTI, which holds values on a surface and no picture; remove it")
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
    # Some writers leave the affine at 1 mm, and state the voxels' size only in pixdim.
    if version > 1 and np.allclose(np.linalg.norm(affine[:3, :3], axis=0), 1):
        affine[:3, :3] *= np.nan_to_num(header["pixdim"][1:4], nan=1, posinf=1)
    white = 255 if values.dtype == np.uint8 else None
    return [Stored(volume, white, channels, affine=affine) for volume in values]


def _first_bytes(raw: io.BufferedReader, count: int) -> memoryview:
    """Exactly `count` bytes from the file's start, inflated if it is compressed."""
    data: bytes | bytearray | memoryview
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
