"""The frames of a DICOM file, each with its place in the patient."""

import math
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset, uid
from xxhash import xxh3_64_hexdigest

from medkin.errors import UserError
from medkin.io.dicom_codecs import stored_pixels
from medkin.io.dicom_header import frame_tags, text
from medkin.io.dicom_tags import NO_PICTURE, Tags, numbers
from medkin.io.formats import reading
from medkin.io.planes import Plane

# Of nibabel's DICOM readers, only the parser of Siemens' private header is used.
warnings.filterwarnings("ignore", "The DICOM readers are highly experimental")


class Frame(NamedTuple):
    """`raw` is its stored values (H, W, samples), and `number` the frame of `dataset` that holds them."""

    raw: np.ndarray
    dataset: Dataset
    number: int
    tags: Tags
    plane: Plane | None

    @property
    def digest(self) -> str:
        return xxh3_64_hexdigest(np.ascontiguousarray(self.raw).data)


def read_frames(path: Path, version: int, files: int = 1) -> list[Frame]:
    """In the order stored. Version 1 leaves a mosaic whole, and places only frames that each have a position."""
    with reading(path):
        dataset: Dataset = pydicom.dcmread(path, force=True, defer_size="64 MB")
        if "Rows" not in dataset or not any(f"{kind}PixelData" in dataset for kind in ("", "Float", "DoubleFloat")):
            raise UserError(_why_no_picture(frame_tags(dataset)[0]))
        raws = stored_pixels(dataset, files)
        tags = frame_tags(dataset, len(raws))
        frames = [Frame(raw, dataset, n, tags[n], tags[n].plane) for n, raw in enumerate(raws)]
        if version == 1:
            return frames
        if tags[0].is_mosaic:
            return _tiles(frames[0])
        if len(frames) > 1 and len({frame.plane for frame in frames}) == 1 and (planes := _spaced(frames)):
            return [frame._replace(plane=plane) for frame, plane in zip(frames, planes, strict=True)]
        return frames


def _why_no_picture(tags: Tags) -> str:
    if tags.not_a_scan == NO_PICTURE:
        return f"it is DICOM with no picture ({uid.UID(tags.SOPClassUID).name}); name an image instead"
    if tags.Rows:
        return "it is a DICOM header with no pixel data; copy it again or remove it"
    return "it is DICOM with no picture, such as a report or a file cut short; replace or remove it"


def _spaced(frames: list[Frame]) -> list[Plane] | None:
    """Where the header places only the first frame, the others lie at offsets along its normal."""
    dataset, tags, first = frames[0].dataset, frames[0].tags, frames[0].plane
    # Projections and gated or dynamic planar pictures name their detector's plane too.
    if tags.Modality == "NM" and "RECON" not in tags.ImageType:
        return None
    if not first and (detectors := dataset.get("DetectorInformationSequence")):
        position, orientation = (text(detectors[0], f"Image{name}Patient") for name in ("Position", "Orientation"))
        first = tags._replace(ImagePositionPatient=position or "0\\0\\0", ImageOrientationPatient=orientation).plane
    offsets = numbers(text(dataset, "GridFrameOffsetVector"))
    in_time = any(
        keyword in dataset for keyword in ("FrameTime", "FrameTimeVector", "PerFrameFunctionalGroupsSequence")
    )
    if not offsets and not in_time and (spacing := numbers(text(dataset, "SpacingBetweenSlices"))):
        # A gated reconstruction goes through its slices once for each phase.
        offsets = tuple(spacing[0] * n for n in numbers(text(dataset, "SliceVector")) or range(len(frames)))
    return [first.moved(offset - offsets[0]) for offset in offsets] if first and len(offsets) == len(frames) else None


def _tiles(mosaic: Frame) -> list[Frame]:
    """A Siemens mosaic's slices, which fill a square grid row by row."""
    from nibabel.nicom import csareader

    dataset, plane, count, normal = mosaic.dataset, mosaic.plane, None, None
    with suppress(Exception):  # Anonymisers remove or blank either private header.
        private = csareader.get_csa_header(dataset)
        count, normal = csareader.get_n_mosaic(private), csareader.get_slice_normal(private)
    with suppress(KeyError):
        count = count or dataset.get_private_item(0x19, 0x0A, "SIEMENS MR HEADER").value
    if not isinstance(count, int) or not 0 < count <= min(mosaic.raw.shape[:2]) ** 2:
        raise UserError("it is a Siemens mosaic that has lost its number of slices; export it with its private tags")

    side = math.ceil(math.sqrt(count))
    height, width = mosaic.raw.shape[:2]
    rows, columns = height // side, width // side
    gap = (*numbers(text(dataset, "SpacingBetweenSlices")), *numbers(text(dataset, "SliceThickness")), 0)[0]
    if plane and normal is not None and plane.normal @ normal < 0:
        gap = -gap
    tiles = []
    for n in range(count):
        top, left = n // side * rows, n % side * columns
        # The header gives the corner of the whole mosaic, as if it were centred on the first slice.
        own = plane and plane.moved(n * gap, (width - columns) / 2, (height - rows) / 2)
        tiles.append(mosaic._replace(raw=mosaic.raw[top : top + rows, left : left + columns], plane=own))
    return tiles
