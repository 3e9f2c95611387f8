"""NRRD and MetaImage files, through SimpleITK."""

import math
import os
import re
import threading
from pathlib import Path

import numpy as np

from medkin.errors import UserError
from medkin.io.intensity import Stored
from medkin.io.limits import check_size

DETACHED_SUFFIXES = (".nhdr", ".mhd")
_READERS = {"nrrd": "NrrdImageIO", "metaimage": "MetaImageIO"}
_DATA_FILE = re.compile(rb"^(?:ElementDataFile *=|data ?file:) *(.*?)\s*$", re.M)
# Both of ITK's parsers keep global state.
_ONE_AT_A_TIME = threading.Lock()


def data_file(path: Path) -> Path | None:
    """The file of pixels that a header names, if they are not in its own."""
    with path.open("rb") as file:
        named = _DATA_FILE.search(file.read(2**16))
    return path.parent / os.fsdecode(named[1]) if named and named[1].upper() != b"LOCAL" else None


def read_itk(path: Path, format: str) -> list[Stored]:
    """Each volume along a fourth axis or a vector, as it is stored. A file of two axes is a picture."""
    import SimpleITK as sitk

    if (data := data_file(path)) and not (data.parent == path.parent and data.is_file()):
        raise UserError(f"its pixels are not in one file beside it, {data.name}; add that file, or save them in one")
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_READERS[format])
    reader.SetFileName(str(path))
    with _ONE_AT_A_TIME:
        try:
            reader.ReadImageInformation()
            size: list[int] = [*reader.GetSize(), 1]
            width, height, depth, *rest = size
            channels = reader.GetNumberOfComponents()
            check_size(height, width, depth * math.prod(rest) * channels)
            image = reader.Execute()
        except RuntimeError as error:  # ITK's own message opens with its source files.
            raise UserError("its header is damaged or its pixels are cut short; copy or download it again") from error
    values = sitk.GetArrayFromImage(image)
    if values.dtype.kind == "c":
        raise UserError("it holds complex numbers; save their magnitude")
    values, white = values.reshape(-1, depth, height, width, channels), 255 if values.dtype == np.uint8 else None
    if white and channels in (3, 4):
        values = values[..., :3]
    else:
        values, channels = np.moveaxis(values, -1, 0).reshape(-1, depth, height, width, 1), 1
    axes = image.GetDimension()
    if axes == 2:
        return [Stored(picture, white, channels, spacing=image.GetSpacing()) for picture in values]
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing())[:3, :3]
    affine[:3, 3] = image.GetOrigin()[:3]
    return [Stored(volume, white, channels, affine=np.diag([-1, -1, 1, 1]) @ affine) for volume in values]
