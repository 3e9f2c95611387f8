"""The few DICOM tags that say what a picture is and where it lies."""

import re
from functools import lru_cache
from math import isfinite
from typing import NamedTuple

from medkin.io.planes import Plane

NO_PICTURE = "DICOM files with no picture"
PICTURES_BUT_NO_SCANS = ("DICOM segmentations", "dose maps", "screen saves", "localisers")
SEGMENTATIONS, DOSE_MAPS, SCREENS, LOCALISERS = PICTURES_BUT_NO_SCANS

_STORAGE = "1.2.840.10008.5.1.4.1.1."
# Label map and height map segmentations are newer than pydicom's list of classes.
_SEGMENTATIONS = {f"{_STORAGE}66.{number}" for number in (4, 7, 8)}
_DOSE, _SPECTROSCOPY = f"{_STORAGE}481.2", f"{_STORAGE}4.2"
_SCREEN_TYPE = re.compile(r"SCREEN ?(SAVE|SHOT)|DOSE.?(INFO|REPORT)|SOM\d PROT|CSA REPORT")
_SCREEN_NAME = re.compile(
    r"dose.?(report|info|record|summary)|patient.?(protocol|info)|screen.?(save|shot)|^(exam )?summary$", re.I
)
# MR scanners mark a localiser only by its name, which a functional run may share.
_LOCALISER_NAME = re.compile(r"locali[sz]er|scout|topogram|surview|scanogram|^survey|(?<![a-z])loc(?![a-z])", re.I)
_FUNCTIONAL_NAME = re.compile(r"bold|fmri|func|task", re.I)


class Tags(NamedTuple):
    """One file's or frame's values as DICOM writes them in text, with a backslash between several. Empty if absent."""

    SOPClassUID: str = ""
    Modality: str = ""
    ImageType: str = ""
    SeriesDescription: str = ""
    PatientID: str = ""
    SOPInstanceUID: str = ""
    SeriesInstanceUID: str = ""
    StudyInstanceUID: str = ""
    AccessionNumber: str = ""
    Rows: str = ""
    Columns: str = ""
    SamplesPerPixel: str = ""
    NumberOfFrames: str = ""
    ImagePositionPatient: str = ""
    ImageOrientationPatient: str = ""
    PixelSpacing: str = ""
    EchoNumbers: str = ""
    EchoTime: str = ""
    InversionTime: str = ""
    DiffusionBValue: str = ""
    DiffusionGradientOrientation: str = ""
    SequenceName: str = ""
    ConvolutionKernel: str = ""
    TemporalPositionIdentifier: str = ""
    AcquisitionNumber: str = ""
    AcquisitionTime: str = ""
    TriggerTime: str = ""
    InstanceNumber: str = ""
    # These two are taken only from enhanced files.
    FrameType: str = ""
    RescaleIntercept: str = ""

    @property
    def is_multiframe(self) -> bool:
        return max(numbers(self.NumberOfFrames), default=1) > 1

    @property
    def is_mosaic(self) -> bool:
        return "MOSAIC" in self.ImageType and not self.is_multiframe

    @property
    def plane(self) -> Plane | None:
        position, steps = numbers(self.ImagePositionPatient), _steps(self.ImageOrientationPatient, self.PixelSpacing)
        return Plane(position, steps) if len(position) == 3 and steps else None

    @property
    def not_a_scan(self) -> str | None:
        """What such files are counted as, unless this is a scan or may be one cut short."""
        return _not_a_scan(self.SOPClassUID, self.Modality, self.ImageType, self.SeriesDescription, bool(self.Rows))


def numbers(text: str) -> tuple[float, ...]:
    """Empty unless every value is a finite number."""
    try:
        values = tuple(map(float, text.split("\\"))) if text else ()
    except ValueError:
        return ()
    return values if isfinite(sum(values)) else ()


@lru_cache(1024)
def _steps(orientation: str, pixel_spacing: str) -> tuple[float, ...]:
    directions, spacing = numbers(orientation), numbers(pixel_spacing) or (1, 1)
    if (len(directions), len(spacing)) != (6, 2):
        return ()
    # PixelSpacing gives the step between rows first, and the orientation gives the direction along a row first.
    return tuple(cosine * spacing[axis < 3] for axis, cosine in enumerate(directions))


@lru_cache(1024)
def _not_a_scan(sop_class: str, modality: str, image_type: str, description: str, has_rows: bool) -> str | None:
    if not has_rows:
        return None if _may_be_image(sop_class) else NO_PICTURE
    if sop_class == _SPECTROSCOPY:
        return NO_PICTURE
    if sop_class in _SEGMENTATIONS or modality == "SEG":
        return SEGMENTATIONS
    if sop_class == _DOSE or modality == "RTDOSE":
        return DOSE_MAPS
    if modality == "DOC" or _SCREEN_TYPE.search(image_type.upper()) or _SCREEN_NAME.search(description):
        return SCREENS
    named = modality in ("CT", "MR") and _LOCALISER_NAME.search(description)
    if "LOCALIZER" in image_type.upper() or (named and not _FUNCTIONAL_NAME.search(description)):
        return LOCALISERS
    return None


def _may_be_image(sop_class: str) -> bool:
    """A file may be cut short before its class, or in the middle of it."""
    from pydicom.uid import UID_dictionary  # Every scan imports this module, and few need pydicom.

    images = re.compile("Image Storage|US Volume|Map Storage")
    return any(uid.startswith(sop_class) and images.search(entry[0]) for uid, entry in UID_dictionary.items())
