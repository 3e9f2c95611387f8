"""What a DICOM header says of its stored values: padding, the rescale, its units and the window."""

import re

import numpy as np
from pydicom import Dataset

from medkin.io.dicom_frames import Frame
from medkin.io.dicom_header import holder, text
from medkin.io.intensity import white_level

_RESCALE = "PixelValueTransformationSequence"
# Perfusion and spectral maps are CT too, and do not always name their units.
_MAPS = re.compile(r"\b(R?CB[FV]|MTT|TTP|TMAX|EFF_ATOMIC_NUM|ELECTRON_DENSITY|MAT_SPECIFIC|MAT_FRACTIONAL)\b")


def is_hounsfield(frame: Frame) -> bool | None:
    """None where the units are unspecified, as ITK writes them for any CT, or the picture is no scanner's slice."""
    dataset, tags = frame.dataset, frame.tags
    if tags.Modality != "CT" or tags.not_a_scan or _MAPS.search(tags.ImageType) or dataset.get("BitsStored", 16) <= 8:
        return False
    if frame.raw.dtype.kind == "u" and _lowest_input(dataset, frame.number) >= 0:
        return False
    units = text(holder(dataset, frame.number, _RESCALE), "RescaleType").upper()
    stated = units in ("", "HU") or units.startswith("HOUN")
    return None if units == "US" or (stated and not frame.plane) else stated


def stated_white(dataset: Dataset, raw: np.ndarray) -> float | None:
    if raw.dtype.kind == "i":
        return None
    bits = dataset.get("BitsStored", 16)
    return 2**bits - 1 if bits < 16 else white_level(raw)


def padding_of(dataset: Dataset, raw: np.ndarray) -> np.ndarray | None:
    ends = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # Writers often give a signed value in its unsigned form, or the reverse.
    ends = [np.array(end).astype(raw.dtype) for end in ends if isinstance(end, int)]
    if not ends:
        return None
    padding = (raw >= min(ends)) & (raw <= max(ends))
    return padding if padding.any() else None


def rescale(dataset: Dataset, frame: int, raw: np.ndarray) -> np.ndarray:
    if tables := dataset.get("ModalityLUTSequence"):
        table, first, _ = _lookup_table(dataset, tables[0], signed=bool(dataset.get("PixelRepresentation")))
        return table.take(raw.astype(np.int32) - first, mode="clip").astype(np.float32)
    group = holder(dataset, frame, _RESCALE)
    slope = float(group.get("RescaleSlope") or 1)
    intercept = float(group.get("RescaleIntercept") or 0)
    return raw if (slope, intercept) == (1, 0) else raw * np.float32(slope) + np.float32(intercept)


def window(dataset: Dataset, frame: int, values: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Values through the first window or else the first look-up table, and their white (PS3.3, C.11.2)."""
    centre, width, function, tables = (
        holder(dataset, frame, "FrameVOILUTSequence").get(keyword)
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
    return rescale(dataset, frame, ends).min()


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
