"""`Tags` from a file or from a frame of a pydicom data set."""

import re
import warnings
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from struct import iter_unpack
from typing import Any

import pydicom
from pydicom import Dataset
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.filereader import data_element_generator
from pydicom.multival import MultiValue

from medkin.io.dicom_tags import Tags

# Hospitals' files break the standard in many small ways that leave the pixels whole.
warnings.filterwarnings("ignore", category=UserWarning, module=r"pydicom\b")

HEAD_BYTES = 16384
# Where an enhanced file keeps a frame's own value of a field of `Tags`.
_IN_GROUPS = {
    "ImagePositionPatient": ("PlanePositionSequence", "ImagePositionPatient"),
    "ImageOrientationPatient": ("PlaneOrientationSequence", "ImageOrientationPatient"),
    "PixelSpacing": ("PixelMeasuresSequence", "PixelSpacing"),
    "EchoTime": ("MREchoSequence", "EffectiveEchoTime"),
    "DiffusionBValue": ("MRDiffusionSequence", "DiffusionBValue"),
    "TemporalPositionIdentifier": ("FrameContentSequence", "TemporalPositionIndex"),
    "TriggerTime": ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
    "FrameType": ("MRImageFrameTypeSequence", "FrameType"),
    "RescaleIntercept": ("PixelValueTransformationSequence", "RescaleIntercept"),
}
_AT_TOP = Tags._fields[: Tags._fields.index("FrameType")]
_FIELDS = {keyword_dict[keyword]: (place, dictionary_VR(keyword)) for place, keyword in enumerate(_AT_TOP)}
_LAST = keyword_dict["BitsAllocated"]  # Every picture has it, and it follows all of those.
_PREAMBLE = re.compile(rb".{128}DICM\x02\0\0\0UL\x04\0(....)", re.S)
_PER_FRAME_GROUPS = b"\x00\x52\x30\x92"


def read_tags(path: Path) -> Tags:
    """All empty for a broken file, as decoding it says what is wrong."""
    with path.open("rb", buffering=0) as file:
        head = file.read(HEAD_BYTES)
    try:
        return _usual_tags(head) or frame_tags(pydicom.dcmread(path, force=True, stop_before_pixels=True))[0]
    except Exception as error:
        if getattr(error, "errno", None):  # The fault is not in the file's content.
            raise
        return Tags()


def frame_tags(dataset: Dataset, frames: int = 1) -> list[Tags]:
    """Each frame's."""
    tags = Tags(*(text(dataset, keyword) for keyword in _AT_TOP))
    tags = tags._replace(SOPClassUID=tags.SOPClassUID or text(dataset.file_meta, "MediaStorageSOPClassUID"))
    if "PerFrameFunctionalGroupsSequence" not in dataset and "SharedFunctionalGroupsSequence" not in dataset:
        return [tags] * frames
    return [
        tags._replace(
            **{name: text(holder(dataset, frame, group), keyword) for name, (group, keyword) in _IN_GROUPS.items()}
        )
        for frame in range(frames)
    ]


def holder(dataset: Dataset, frame: int, group: str) -> Dataset:
    """What holds a frame's tags of one functional group: its own item, the shared one, or else the file."""
    own = dataset.get("PerFrameFunctionalGroupsSequence") or ()
    for groups in (*own[frame : frame + 1], *(dataset.get("SharedFunctionalGroupsSequence") or ())):
        if groups.get(group):
            return groups.get(group)[0]
    return dataset


def text(dataset: Dataset, keyword: str) -> str:
    """A value as in `Tags`."""
    value = None
    with suppress(Exception):  # One malformed value leaves the rest of a file usable.
        value = dataset.get(keyword)
    values = value if isinstance(value, MultiValue | list) else [] if value is None else [value]
    return "\\".join(map(str, values)).strip()


def _usual_tags(head: bytes) -> Tags | None:
    """From raw elements, which is several times as quick as through a data set. None for any unusual file."""
    if not (preamble := _PREAMBLE.match(head)):
        return None
    start = preamble.end() + int.from_bytes(preamble[1], "little")
    if head[start : start + 2] != b"\x08\0":  # Big-endian or deflated.
        return None
    stream, values = BytesIO(head), [""] * len(Tags._fields)
    stream.seek(start)
    implicit = not head[start + 4 : start + 6].isalpha()
    elements: Any = data_element_generator(stream, implicit, True, specific_tags=[*_FIELDS, _LAST])
    with suppress(Exception):  # The head may end within a sequence.
        for tag, _, _, data, *_ in elements:
            if (tag := int(tag)) == _LAST:
                tags = Tags._make(values)
                return tags if _is_whole(tags, head) else None
            if data and tag in _FIELDS:
                place, vr = _FIELDS[tag]
                if vr == "US":
                    values[place] = str(int.from_bytes(data, "little"))
                elif vr == "FD":
                    values[place] = "\\".join(str(number) for (number,) in iter_unpack("<d", data))
                else:
                    values[place] = data.decode("latin-1").strip("\0 ")
    return None


def _is_whole(tags: Tags, head: bytes) -> bool:
    """Not if a name needs the file's character set, or if functional groups may place its only frame."""
    names = tags.PatientID + tags.AccessionNumber
    enhanced = not tags.ImagePositionPatient and (tags.NumberOfFrames or _PER_FRAME_GROUPS in head)
    plain = names.isascii() and names.isprintable()
    return bool(tags.SOPClassUID and tags.Rows and plain and (not enhanced or tags.is_multiframe))
