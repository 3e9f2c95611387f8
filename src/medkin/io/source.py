"""What is decoded in one go, and what comes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

from torch import Tensor

from medkin.io.channels import Channels

Intensity = Literal["viewer", "minmax"]
PlaneName = Literal["acquired", "axial", "coronal", "sagittal"]
Hounsfield = bool | Literal["likely"] | None
# Millimetres between columns, rows and, in a volume, slices.
Spacing = tuple[float, ...]
# Raise this when the same file would become other pictures, and keep the old rule for the checkpoints that knew it.
READER_VERSION = 2


class Rules(NamedTuple):
    """How files become pictures. Each field is the `--data.*` option of its name."""

    intensity: Intensity = "viewer"
    bit_depth: int | None = 0
    hounsfield: Hounsfield = None
    window: Sequence[str] = ()
    plane: PlaneName | None = None
    reader_version: int = READER_VERSION


class Units(IntEnum):
    """How sure it is that a file's values are Hounsfield units."""

    OTHER = 0
    MAYBE_HOUNSFIELD = 1
    HOUNSFIELD = 2


class Depth(NamedTuple):
    """The least bit depths that hold all of a file's values, and all but its hot pixels."""

    whole: int
    bulk: int


class Box(NamedTuple):
    """A rectangle in a file's own pixels, from its top left corner, on one slice or else on all."""

    x: float
    y: float
    width: float
    height: float
    slice: int | None = None


@dataclass(frozen=True, slots=True)
class Source:
    """One picture, volume, DICOM series or case, as the folder scan finds it.

    Attributes:
        id: Stable and unique under one root: a relative POSIX path, or a case's name.
        path: The absolute file or folder that, given alone as a query, reads as this source.
        files: Each channel's files, in order. Only a series has several files in one channel.
        segmentation: A case's ground truth. It gives labels and is never a region of interest.
        masks: The files whose union is the user's region of interest.
        label: The class that the folders give.
        split: `train`, `val` or `test`, where the folders give one.
        patient: From the case's name or DICOM's PatientID.
        aliases: Other names by which a table may know it: DICOM UIDs and accession number, a case's number.
        channels: Their names, unless it is a grey or colour picture.
        layout: The name of the layout that found a case.
        reader: What decodes it, where its channels need more than to be stacked.
        volumes: What then gives its channels' own values on one grid, and their format, from a `reader_version`.
        member: Its array's name and its row there, where one file holds many sources.
        slice_uids: The SOPInstanceUID of each of a series' files.
        boxes: In place of `masks`, the rectangles whose union is the region. With none, the region is empty.
    """

    id: str
    kind: Literal["picture", "volume", "series", "case"]
    path: Path
    files: tuple[tuple[Path, ...], ...]
    segmentation: Path | None = None
    masks: tuple[Path, ...] = ()
    label: str | None = None
    split: str | None = None
    patient: str | None = None
    aliases: tuple[str, ...] = ()
    channels: Channels = ()
    layout: str | None = None
    reader: Callable[[Source, Rules], Decoded] | None = None
    volumes: Callable[[Source, int], tuple[list[Any], str]] | None = None
    member: tuple[str, int] | None = None
    slice_uids: tuple[str, ...] = ()
    boxes: tuple[Box, ...] | None = None

    @property
    def is_masked(self) -> bool:
        return bool(self.masks) or self.boxes is not None

    @property
    def all_files(self) -> list[Path]:
        return [path for path in (*chain(*self.files), self.segmentation, *self.masks) if path]


@dataclass(frozen=True, slots=True)
class Decoded:
    """A source's items at their own resolution.

    Attributes:
        pixels: float32 (S, C, H, W) in [0, 1]. C is 1 for grey, 3 for colour, or the number of `channels`.
        slices: Each item's place in its volume, or None for a single picture.
        format: The file format, by content: `png`, `jpeg`, `dicom`, `nifti` and so on.
        stored_channels: The channels in the file, which is 3 for grey saved as RGB.
        mask: bool (S, 1, H, W), if the source has a mask.
        labels: Each item's class, if the source has a segmentation that gives it.
        depth: The bits that its values need, if the file states no scale.
        frames: For each item that is one DICOM frame, a digest of its stored values, alike in its series and alone.
        channels: Their names, unless it is a grey or colour picture.
        plane: The plane of a volume's slices.
        spacing: Of `pixels`, if the file states it.
        units: Each stored channel's.
        windowed: Whether a window of `--data.window` gave any channel its greys.
    """

    pixels: Tensor
    slices: list[int] | None
    format: str
    stored_channels: int
    mask: Tensor | None = None
    labels: list[str] | None = None
    depth: Depth | None = None
    frames: list[str] | None = None
    channels: Channels = ()
    plane: str | None = None
    spacing: Spacing | None = None
    units: tuple[Units, ...] = ()
    windowed: bool = False
