"""DICOM files and series: padding, then the rescale, the window and the inversion."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, pixels, uid
from xxhash import xxh3_64_hexdigest

from medkin.errors import UserError
from medkin.io.formats import reading
from medkin.io.intensity import Stored, white_level
from medkin.io.limits import check_size
from medkin.io.planes import Plane, stack
from medkin.io.source import READER_VERSION

# Hospitals' files break the standard in many small ways that leave the pixels whole.
warnings.filterwarnings("ignore", category=UserWarning, module=r"pydicom\b")

Frame = tuple[Dataset, int]


def read_dicom(paths: Sequence[Path], by_position: bool = True, version: int = READER_VERSION) -> list[Stored]:
    """The frames of one file, or the slices of a series: one stack for each contrast or phase.

    Args:
        paths: The files, in any order.
        by_position: Whether to order frames by their place in the patient, where they form a volume.
        version: As `--data.reader_version`.
    """
    frames: list[Frame] = []
    raws: list[np.ndarray] = []
    for path in paths:
        with reading(path):
            dataset: Dataset = pydicom.dcmread(path, force=True, defer_size="64 MB")
            raw = _stored_pixels(dataset, len(paths))
            if raws and raw.shape[1:] != raws[0].shape:
                raise UserError("its size differs from the rest of its series; move it elsewhere")
            raws += list(raw)
            frames += [(dataset, index) for index in range(len(raw))]

    affine = None
    if by_position and len(frames) > 1 and (volume := stack([plane(*frame) for frame in frames])):
        order, affine = volume
        check_size(raws[0].shape[0], raws[0].shape[1], len(order))
        frames, raws = [frames[index] for index in order], [raws[index] for index in order]
    elif len(paths) > 1:
        raise UserError("its files do not lie at distinct places along one axis; keep one series in the folder")

    # One window serves the whole volume, though scanners write one a slice.
    middle = frames[len(frames) // 2]
    dataset, raw = middle[0], np.ascontiguousarray(np.stack(raws))
    digests = [xxh3_64_hexdigest(frame.data) for frame in raw]
    photometric = dataset.get("PhotometricInterpretation")
    if photometric == "PALETTE COLOR":
        colour = pixels.apply_color_lut(raw[..., 0], dataset)[..., :3]
        return [Stored(colour, white_level(colour), 1, affine=affine, frames=digests)]
    if raw.shape[-1] == 3:
        return [Stored(raw, _white(dataset, raw), 3, affine=affine, frames=digests)]

    padding = _padding(dataset, raw)
    rescaled = [_rescale(*frame, values) for frame, values in zip(frames, raws, strict=True)]
    if all(after is before for after, before in zip(rescaled, raws, strict=True)):
        values, white = raw, _white(dataset, raw) if padding is None or raw.itemsize == 1 else None
    else:
        values, white = np.stack(rescaled), None
    inverted = photometric == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    modality = dataset.get("Modality") or None
    return [
        Stored(
            values,
            white,
            1,
            inverted,
            padding,
            affine,
            digests,
            header_window=partial(_window, *middle),
            modality=modality,
        )
    ]


def plane(dataset: Dataset, frame: int = 0) -> Plane | None:
    """Where a frame lies, if the header says."""
    position = _tag(dataset, frame, "PlanePositionSequence", "ImagePositionPatient")
    directions = _tag(dataset, frame, "PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = _tag(dataset, frame, "PixelMeasuresSequence", "PixelSpacing") or (1, 1)
    if not position or not directions:
        return None
    # PixelSpacing gives the step between rows first, and the orientation gives the direction along a row first.
    steps = np.array(directions, float).reshape(2, 3) * np.array(spacing, float)[::-1, None]
    return Plane(np.array(position, float), steps)


def _stored_pixels(dataset: Dataset, files: int) -> np.ndarray:
    """(frames, H, W, samples), with YBR turned to RGB."""
    if "Rows" not in dataset:
        raise UserError("it is DICOM with no picture, such as a report or a file cut short; replace or remove it")
    if not any(keyword in dataset for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise UserError("it is a DICOM header with no pixel data; copy it again or remove it")
    shape = (dataset.Rows, dataset.Columns, dataset.get("SamplesPerPixel", 1))
    check_size(dataset.Rows, dataset.Columns, int(dataset.get("NumberOfFrames") or 1) * files)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        raw = pixels.pixel_array(dataset)
    except RuntimeError as error:
        decoder = pixels.get_decoder(syntax)
        # Pillow offers itself for 12-bit JPEG, and then fails on it.
        if any(missing.startswith("gdcm") for missing in decoder.missing_dependencies) and (
            not decoder.is_available or (syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8)
        ):
            raise UserError(f"{syntax.name} needs a decoder; install medkin's dicom extra, python-gdcm") from error
        raise
    return raw.reshape(-1, *shape).astype(raw.dtype.newbyteorder("="), copy=False)


def _tag(dataset: Dataset, frame: int, group: str, keyword: str) -> Any:
    """A frame's value of a tag. Enhanced files keep it in a functional group, the frame's own or a shared one."""
    own = dataset.get("PerFrameFunctionalGroupsSequence") or ()
    for groups in (*own[frame : frame + 1], *(dataset.get("SharedFunctionalGroupsSequence") or ())):
        if groups.get(group):
            return groups.get(group)[0].get(keyword)
    return dataset.get(keyword)


def _white(dataset: Dataset, raw: np.ndarray) -> float | None:
    if raw.dtype.kind == "i":
        return None
    bits = dataset.get("BitsStored", 16)
    return 2**bits - 1 if bits < 16 else white_level(raw)


def _padding(dataset: Dataset, raw: np.ndarray) -> np.ndarray | None:
    ends = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # Writers often give a signed value in its unsigned form, or the reverse.
    ends = [np.array(end).astype(raw.dtype) for end in ends if isinstance(end, int)]
    if not ends:
        return None
    padding = (raw >= min(ends)) & (raw <= max(ends))
    return padding if padding.any() else None


def _rescale(dataset: Dataset, frame: int, raw: np.ndarray) -> np.ndarray:
    if tables := dataset.get("ModalityLUTSequence"):
        table, first, _ = _lookup_table(dataset, tables[0], signed=bool(dataset.get("PixelRepresentation")))
        return table.take(raw.astype(np.int32) - first, mode="clip").astype(np.float32)
    slope = float(_tag(dataset, frame, "PixelValueTransformationSequence", "RescaleSlope") or 1)
    intercept = float(_tag(dataset, frame, "PixelValueTransformationSequence", "RescaleIntercept") or 0)
    return raw if (slope, intercept) == (1, 0) else raw * np.float32(slope) + np.float32(intercept)


def _window(dataset: Dataset, frame: int, values: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Values through the first window or else the first look-up table, and their white (PS3.3, C.11.2)."""
    centre, width, function, tables = (
        _tag(dataset, frame, "FrameVOILUTSequence", keyword)
        for keyword in ("WindowCenter", "WindowWidth", "VOILUTFunction", "VOILUTSequence")
    )
    if centre is not None and width is not None and (width := float(np.ravel(width)[0])) > 0:
        shifted = values.astype(np.float32) - float(np.ravel(centre)[0])
        if function == "SIGMOID":
            return (1 + np.tanh(2 * shifted / width)) / 2, 1
        white = width if function == "LINEAR_EXACT" or width <= 1 else width - 1
        return np.clip(shifted + width / 2, 0, white), white
    if tables:
        # The standard makes the first value signed wherever the table's input can be negative.
        table, first, bits = _lookup_table(dataset, tables[0], signed=_lowest_input(dataset, frame) < 0)
        return table.take(np.rint(values).astype(np.int32) - first, mode="clip"), max(2**bits - 1, int(table.max()))
    return None


def _lowest_input(dataset: Dataset, frame: int) -> float:
    """The least value that the rescale can give."""
    span = 2 ** dataset.get("BitsStored", 16)
    ends = np.array([0, span - 1]) - (span // 2 if dataset.get("PixelRepresentation") else 0)
    return _rescale(dataset, frame, ends).min()


def _lookup_table(dataset: Dataset, item: Dataset, signed: bool) -> tuple[np.ndarray, int, int]:
    """A look-up table's entries, the value that the first one maps, and their bits (PS3.3, C.11.1.1 and C.11.2.1.1)."""
    count, first, bits = item.LUTDescriptor
    # Under implicit VR nothing says whether these are signed, and pydicom goes by the stored pixels.
    count, first = count % 2**16 or 2**16, first % 2**16
    if signed and first >= 2**15:
        first -= 2**16
    data, order = item.LUTData, ">" if dataset.original_encoding[1] is False else "<"
    words = np.frombuffer(data, f"{order}u2") if isinstance(data, bytes) else np.atleast_1d(data).astype(np.uint16)
    # Entries of 8 bits come two to a word, though some writers give each a word of its own.
    table = words.astype("<u2").view(np.uint8) if len(words) < count and bits <= 8 else words
    return table[:count], first, bits
